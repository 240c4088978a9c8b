// RUN: attn-opt %s --attn-prefetch --cse | FileCheck %s

!matrix = memref<?x64xf16>
!list = memref<?xi32>
!ring = !attn_gpu.ring<2 of <16x64xf16>>

// Only prefetches depend on what is fetched before the join.
// CHECK-LABEL: @two_steps
// CHECK: scf.if
// CHECK: %[[GUESS:.*]] = attn_tile.fetch stale %arg2
// CHECK: attn_gpu.prefetch %arg0[%[[GUESS]], {{.*}} warps 1 : {{.*}} -> tensor<16x64xf16>
// CHECK: scf.if
// CHECK-NEXT: attn_gpu.prefetch %arg1[%[[GUESS]],
// CHECK: scf.if
// CHECK-NEXT: attn_gpu.prefetch %arg0
// CHECK-NEXT: attn_gpu.prefetch %arg1
// CHECK-NOT: attn_gpu.prefetch
// CHECK: attn_tile.join
// CHECK-NEXT: attn_tile.for_work
// CHECK: %[[FIRST:.*]] = attn_tile.fetch %arg2
// CHECK: scf.for %{{.*}} = %[[FIRST]]
attn_tile.kernel @two_steps(%a: !matrix, %b: !matrix, %starts: !list, %n: i32)
    attributes {schedule = #attn.schedule<tile = [16, 16], prefetch = 2>} {
  %c0 = arith.constant 0 : i32
  %c16 = arith.constant 16 : i32
  %left = attn_gpu.ring "a" : !ring
  %right = attn_gpu.ring "b" : !ring
  attn_tile.for_work %item in %n {
    %first = attn_tile.fetch %starts[%item] : !list
    scf.for %j = %first to %n step %c16 : i32 {
      attn_gpu.fill %left, %a[%j, %c0] box [16, 64] rows %c0 to %c16 : !matrix -> !ring
      attn_gpu.fill %right, %b[%j, %c0] box [16, 64] rows %c0 to %c16 : !matrix -> !ring
    }
  }
}

// CHECK-LABEL: @address_from_the_last_iteration
// CHECK-NOT: attn_gpu.prefetch
// CHECK: attn_tile.for_work
attn_tile.kernel @address_from_the_last_iteration(%a: !matrix, %i: i32, %n: i32)
    attributes {schedule = #attn.schedule<tile = [16, 16], prefetch = 1>} {
  %ring = attn_gpu.ring "a" : !ring
  attn_tile.for_work %item in %n {
    %last = scf.for %j = %item to %n step %i iter_args(%row = %i) -> i32 : i32 {
      attn_gpu.fill %ring, %a[%row, %i] box [16, 64] rows %i to %n : !matrix -> !ring
      %next = arith.muli %row, %j : i32
      scf.yield %next : i32
    }
  }
}

// CHECK-LABEL: @not_asked_for
// CHECK-NOT: attn_gpu.prefetch
// CHECK-NOT: attn_tile.join
attn_tile.kernel @not_asked_for(%a: !matrix, %n: i32)
    attributes {schedule = #attn.schedule<tile = [16, 16]>} {
  %ring = attn_gpu.ring "a" : !ring
  attn_tile.for_work %item in %n {
    attn_gpu.fill %ring, %a[%item, %n] box [16, 64] rows %n to %n : !matrix -> !ring
  }
}
