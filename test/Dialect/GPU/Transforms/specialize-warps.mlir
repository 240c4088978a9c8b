// RUN: attn-opt %s --attn-specialize-warps --split-input-file --verify-diagnostics | FileCheck %s

!matrix = memref<?x64xf16>
!ring = !attn_gpu.ring<2 of <16x64xf16>>

// CHECK-LABEL: @roles
// CHECK: %[[RING:.*]] = attn_gpu.ring "a" barriers(%{{.*}} : !attn_gpu.stack<4 of <1x1xi64>>)
// CHECK: %[[ITEMS:.*]] = attn_gpu.ring "work items" barriers
// CHECK: attn_gpu.roles {
// CHECK-NOT: attn_gpu.fill
// CHECK: scf.for
// CHECK-NEXT: attn_gpu.acquire %[[RING]]
// CHECK-NEXT: attn_gpu.release %[[RING]]
// CHECK: } helpers {
// CHECK: attn_gpu.acquire %[[ITEMS]]
// CHECK: %[[LENGTH:.*]] = attn_gpu.get %{{.*}}[1]
// CHECK: scf.for %{{.*}} to %[[LENGTH]]
// CHECK-NEXT: attn_gpu.fill %[[RING]]
// CHECK-NEXT: }
// Only the scheduler reads the lengths.
// CHECK: attn_gpu.reserve %[[ITEMS]]
// CHECK: attn_gpu.claim %arg3
// CHECK: %[[FETCHED:.*]] = attn_tile.fetch %arg1
// CHECK: attn_gpu.put %[[FETCHED]], %{{.*}}[1]
// CHECK: attn_gpu.publish %[[ITEMS]]
attn_tile.kernel @roles(%a: !matrix, %lengths: memref<?xi32>, %items: i32, %counter: memref<1xi32>)
    attributes {schedule = #attn.schedule<tile = [64, 16], row_warps = 4, mma = wgmma, load = tma>} {
  %c0 = arith.constant 0 : i32
  %c16 = arith.constant 16 : i32
  %ring = attn_gpu.ring "a" : !ring
  attn_tile.for_work %item in %items counter(%counter : memref<1xi32>) {
    %length = attn_tile.fetch %lengths[%item] : memref<?xi32>
    scf.for %j = %c0 to %length step %c16 : i32 {
      attn_gpu.fill %ring, %a[%j, %c0] box [16, 64] rows %c0 to %c16 : !matrix -> !ring
      %tile = attn_gpu.acquire %ring : !ring
      attn_gpu.release %ring : !ring
    }
  }
}

// The scheduler runs a loop on scalars only after it has sent the item.
// CHECK-LABEL: @postscript
// CHECK: %[[ITEMS:.*]] = attn_gpu.ring "work items"
// CHECK: %[[POSTSCRIPTS:.*]] = attn_gpu.ring "postscripts"
// CHECK: attn_gpu.acquire %[[POSTSCRIPTS]]
// CHECK: } helpers {
// CHECK: attn_gpu.publish %[[ITEMS]]
// CHECK: %[[TOTAL:.*]] = scf.for
// CHECK: attn_gpu.put %[[TOTAL]]
// CHECK-NEXT: attn_gpu.publish %[[POSTSCRIPTS]]
attn_tile.kernel @postscript(%a: !matrix, %table: memref<?xi32>, %items: i32)
    attributes {schedule = #attn.schedule<tile = [64, 16], row_warps = 4, mma = wgmma, load = tma>} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %ring = attn_gpu.ring "a" : !ring
  attn_tile.for_work %item in %items {
    attn_gpu.fill %ring, %a[%item, %c0] box [16, 64] rows %c0 to %c1 : !matrix -> !ring
    %total = scf.for %j = %c0 to %item step %c1 iter_args(%sum = %c0) -> i32 : i32 {
      %entry = attn_tile.fetch %table[%j] : memref<?xi32>
      %next = arith.addi %sum, %entry : i32
      scf.yield %next : i32
    }
    scf.for %j = %c0 to %total step %c1 : i32 {
      %tile = attn_gpu.acquire %ring : !ring
      attn_gpu.release %ring : !ring
    }
  }
}

// The scheduler keeps an item for as long as it asks for another round.
// CHECK-LABEL: @rounds
// CHECK: } helpers {
// CHECK: scf.while (%[[ITEM:.*]] = %c-1_i32{{.*}}, %[[ROUND:.*]] = %c0_i32
// CHECK: %[[STAYS:.*]] = arith.cmpi sgt, %[[ROUND]]
// CHECK: scf.if %[[STAYS]]
// CHECK-NEXT: scf.yield %[[ITEM]]
attn_tile.kernel @rounds(%a: !matrix, %items: i32, %last: i32)
    attributes {schedule = #attn.schedule<tile = [64, 16], row_warps = 4, mma = wgmma, load = tma>} {
  %ring = attn_gpu.ring "a" : !ring
  attn_tile.for_work %item, %round in %items {
    attn_gpu.fill %ring, %a[%item, %round] box [16, 64] rows %item to %last : !matrix -> !ring
    %tile = attn_gpu.acquire %ring : !ring
    attn_gpu.release %ring : !ring
    %again = arith.cmpi slt, %round, %last : i32
    attn_tile.yield %again : i1
  }
}

// CHECK-LABEL: @no_tensor_copies
// CHECK-NEXT: attn_tile.for_work
attn_tile.kernel @no_tensor_copies(%items: i32)
    attributes {schedule = #attn.schedule<tile = [16, 16]>} {
  attn_tile.for_work %item in %items {}
}

// -----

// expected-error @below {{needs exactly one for_work to have roles}}
attn_tile.kernel @no_work()
    attributes {schedule = #attn.schedule<tile = [64, 16], row_warps = 4, mma = wgmma, load = tma>} {
  attn_tile.yield
}

// -----

!ring = !attn_gpu.ring<2 of <16x64xf16>>
attn_tile.kernel @computed_address(%a: memref<?x64xf16>, %n: i32)
    attributes {schedule = #attn.schedule<tile = [64, 16], row_warps = 4, mma = wgmma, load = tma>} {
  %ring = attn_gpu.ring "a" : !ring
  attn_tile.for_work %item in %n {
    // expected-error @below {{a fill depends on this, which only the computing warps know}}
    %last = scf.for %j = %item to %n step %n iter_args(%row = %item) -> i32 : i32 {
      attn_gpu.fill %ring, %a[%row, %j] box [16, 64] rows %j to %n : memref<?x64xf16> -> !ring
      scf.yield %j : i32
    }
  }
}
