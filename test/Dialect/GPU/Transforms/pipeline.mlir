// RUN: attn-opt %s --attn-pipeline --cse | FileCheck %s

!matrix = memref<?x64xf16>
!ring = !attn_gpu.ring<2 of <16x64xf16>>
!pages = tensor<16x1xi32, #attn_gpu.layout<lanes>>

// A lone warp refills a buffer as soon as it has released it.
// CHECK-LABEL: @one_warp
// CHECK: attn_gpu.fill %{{.*}}, %arg0[%c0_i32, %c0_i32] {{.*}} if
// CHECK: attn_gpu.fill %{{.*}}, %arg0[%c16_i32, %c0_i32] {{.*}} if
// CHECK-NEXT: scf.for %[[J:.*]] = %c0
// CHECK-NEXT: attn_gpu.acquire
// CHECK-NEXT: attn_gpu.release
// CHECK: %[[AHEAD:.*]] = arith.addi %[[J]], %c32_i32
// CHECK: %[[EXISTS:.*]] = arith.cmpi slt, %[[AHEAD]], %arg1
// CHECK: attn_gpu.fill %{{.*}}, %arg0[%[[AHEAD]], %c0_i32] {{.*}} if %[[EXISTS]]
attn_tile.kernel @one_warp(%a: !matrix, %n: i32)
    attributes {schedule = #attn.schedule<tile = [16, 16]>} {
  %c0 = arith.constant 0 : i32
  %c16 = arith.constant 16 : i32
  %ring = attn_gpu.ring "a" : !ring
  scf.for %j = %c0 to %n step %c16 : i32 {
    attn_gpu.fill %ring, %a[%j, %c0] box [16, 64] rows %c0 to %c16 : !matrix -> !ring
    %tile = attn_gpu.acquire %ring : !ring
    attn_gpu.release %ring : !ring
  }
}

// Several warps refill after the next acquire's barrier, with indices from the iteration before.
// CHECK-LABEL: @gather
// CHECK: attn_gpu.fill
// CHECK-NOT: attn_gpu.fill
// CHECK: scf.for %[[J:.*]] = %c0{{.*}} iter_args(%[[PAGES:.*]] = %
// CHECK-NEXT: attn_gpu.acquire
// CHECK: attn_gpu.fill {{.*}} gather(%[[PAGES]] :
// CHECK: %[[FURTHER:.*]] = arith.addi %[[J]], %c2_i32
// CHECK: %[[NEXT:.*]] = attn_tile.splat %[[FURTHER]]
// CHECK: attn_gpu.release
// CHECK: scf.yield %[[NEXT]]
attn_tile.kernel @gather(%a: !matrix, %n: i32)
    attributes {schedule = #attn.schedule<tile = [64, 16], row_warps = 4>} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %ring = attn_gpu.ring "a" : !ring
  scf.for %j = %c0 to %n step %c1 : i32 {
    %pages = attn_tile.splat %j : !pages
    attn_gpu.fill %ring, %a[%c0, %c0] gather(%pages : !pages) box [1, 64] rows %c0 to %n
        : !matrix -> !ring
    %tile = attn_gpu.acquire %ring : !ring
    attn_gpu.release %ring : !ring
  }
}

// A flag on the indices is set when their fill starts, so they are read once.
// CHECK-LABEL: @test_of_the_gather
// CHECK: attn_tile.any
// CHECK: scf.for {{.*}} iter_args(%[[FLAG:.*]] = %{{.*}}, %[[PAGES:.*]] = %
// CHECK: attn_gpu.fill {{.*}} gather(%[[PAGES]] :
// CHECK: %[[BAD:.*]] = attn_tile.map %[[PAGES]]
// CHECK: attn_tile.any %[[BAD]]
// CHECK: arith.ori %[[FLAG]]
attn_tile.kernel @test_of_the_gather(%a: !matrix, %n: i32)
    attributes {schedule = #attn.schedule<tile = [64, 16], row_warps = 4>} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %false = arith.constant false
  %ring = attn_gpu.ring "a" : !ring
  %found = scf.for %j = %c0 to %n step %c1 iter_args(%flag = %false) -> i1 : i32 {
    %pages = attn_tile.splat %j : !pages
    attn_gpu.fill %ring, %a[%c0, %c0] gather(%pages : !pages) box [1, 64] rows %c0 to %n
        : !matrix -> !ring
    %tile = attn_gpu.acquire %ring : !ring
    attn_gpu.release %ring : !ring
    %bad = attn_tile.map %pages : !pages -> tensor<16x1xi1, #attn_gpu.layout<lanes>> {
    ^bb0(%page: i32, %row: i32, %column: i32):
      %beyond = arith.cmpi uge, %page, %n : i32
      attn_tile.yield %beyond : i1
    }
    %any = attn_tile.any %bad : tensor<16x1xi1, #attn_gpu.layout<lanes>>
    %next = arith.ori %flag, %any : i1
    scf.yield %next : i1
  }
}

// CHECK-LABEL: @address_from_the_last_iteration
// CHECK-NOT: attn_gpu.fill
// CHECK: scf.for
// CHECK-NEXT: attn_gpu.fill
attn_tile.kernel @address_from_the_last_iteration(%a: !matrix, %i: i32, %n: i32)
    attributes {schedule = #attn.schedule<tile = [16, 16]>} {
  %ring = attn_gpu.ring "a" : !ring
  %last = scf.for %j = %i to %n step %i iter_args(%row = %i) -> i32 : i32 {
    attn_gpu.fill %ring, %a[%row, %i] box [16, 64] rows %i to %n : !matrix -> !ring
    %tile = attn_gpu.acquire %ring : !ring
    attn_gpu.release %ring : !ring
    %next = arith.muli %row, %row : i32
    scf.yield %next : i32
  }
}
