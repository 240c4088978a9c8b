// RUN: attn-opt %s --attn-rotate-loop | FileCheck %s
// RUN: sed 's/overlap = true/overlap = false/' %s | attn-opt --attn-rotate-loop \
// RUN:   | FileCheck %s --check-prefix=OFF

!matrix = memref<?x64xf16>
!narrow = tensor<64x64xf16>
!wide = tensor<64x64xf32>

// OFF-NOT: scf.if

// The first iteration runs before the loop, without its last dot.
// CHECK: scf.if
// CHECK: attn_tile.load %arg0[%arg4,
// CHECK: attn_tile.dot %arg2, transposed
// CHECK-NEXT: %[[FIRST:.*]] = attn_tile.convert

// Each later one does the dot of the one before, right after its own first.
// CHECK: %[[LOOP:.*]]:2 = scf.for %[[J:.*]] = {{.*}} iter_args(%[[ACC:.*]] = %arg3, %[[P:.*]] = %[[FIRST]])
// CHECK: attn_tile.load %arg0[%[[J]],
// CHECK: attn_tile.dot %arg2, transposed
// CHECK: %[[BEFORE:.*]] = arith.subi %[[J]], %c64
// CHECK: %[[V:.*]] = attn_tile.load %arg1[%[[BEFORE]],
// CHECK: attn_tile.dot %[[P]], %[[V]], %[[ACC]]
// CHECK: attn_tile.convert
// CHECK: scf.yield

// CHECK: attn_tile.dot %[[LOOP]]#1, %{{.*}}, %[[LOOP]]#0
// CHECK: } else {
// CHECK-NEXT: scf.yield %arg3
attn_tile.kernel @two_dots(%k: !matrix, %v: !matrix, %q: !narrow, %zero: !wide, %first: i32,
                           %end: i32, %out: memref<?x64xf32>)
    attributes {schedule = #attn.schedule<tile = [64, 64], row_warps = 4, mma = wgmma, load = tma,
                                          overlap = true>} {
  %c0 = arith.constant 0 : i32
  %c64 = arith.constant 64 : i32
  %sum = scf.for %j = %first to %end step %c64 iter_args(%acc = %zero) -> !wide : i32 {
    %keys = attn_tile.load %k[%j, %c0] box [64, 64] rows %c0 to %c64 : !matrix -> !narrow
    %s = attn_tile.dot %q, transposed %keys, %zero : !narrow, !narrow -> !wide
    %values = attn_tile.load %v[%j, %c0] box [64, 64] rows %c0 to %c64 : !matrix -> !narrow
    %p = attn_tile.convert %s : !wide -> !narrow
    %next = attn_tile.dot %p, %values, %acc : !narrow, !narrow -> !wide
    scf.yield %next : !wide
  }
  attn_tile.store %sum, %out[%c0, %c0] box [64, 64] rows %c0 to %c64 : !wide -> memref<?x64xf32>
}
