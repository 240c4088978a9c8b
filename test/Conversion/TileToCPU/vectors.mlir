// RUN: attn-opt %s --convert-attn-tile-to-cpu=keep-vectors | FileCheck %s

#schedule = #attn.schedule<tile = [16, 16]>

// What depends on the row alone stays scalar; the rest takes 8 columns at once.
// CHECK-LABEL: llvm.func @map
// CHECK:     scf.for
// CHECK:       scf.for
// CHECK:         %[[SLOPE:.*]] = arith.select {{.*}} : f32
// CHECK:         %[[COLUMN:.*]] = arith.sitofp {{.*}} to vector<8xf32>
// CHECK:         %[[SLOPES:.*]] = vector.broadcast %[[SLOPE]]
// CHECK:         arith.mulf %[[SLOPES]], %[[COLUMN]] : vector<8xf32>
// CHECK-NOT:     math.{{exp2|tanh}}
// CHECK:     llvm.return
attn_tile.kernel @map(%slopes: memref<?xf32>, %n: i32, %out: memref<4x16xf32>)
    attributes {schedule = #schedule} {
  %c0 = arith.constant 0 : i32
  %tile = attn_tile.map -> tensor<4x16xf32> {
  ^bb0(%row: i32, %column: i32):
    %slope = attn_tile.fetch %slopes[%row] : memref<?xf32>
    %x = arith.sitofp %column : i32 to f32
    %y = arith.mulf %slope, %x : f32
    %z = math.exp2 %y : f32
    %w = math.tanh %z : f32
    attn_tile.yield %w : f32
  }
  attn_tile.store %tile, %out[%c0, %c0] box [4, 16] rows %c0 to %n
      : tensor<4x16xf32> -> memref<4x16xf32>
}

// A block of 6 rows and 2 vectors stays in registers; no bf16 is computed on.
// CHECK-LABEL: llvm.func @dot
// CHECK-NOT:      bf16
// CHECK:          %{{.*}}:12 = scf.for
// CHECK-COUNT-12:   math.fma {{.*}} : vector<8xf32>
// CHECK-NEXT:       scf.yield
attn_tile.kernel @dot(%a: memref<32x32xbf16>, %n: i32, %out: memref<12x32xf32>)
    attributes {schedule = #schedule} {
  %c0 = arith.constant 0 : i32
  %zero = arith.constant 0.0 : f32
  %x = attn_tile.load %a[%c0, %c0] box [12, 32] rows %c0 to %n
      : memref<32x32xbf16> -> tensor<12x32xbf16>
  %y = attn_tile.load %a[%c0, %c0] box [32, 32] rows %c0 to %n
      : memref<32x32xbf16> -> tensor<32x32xbf16>
  %acc = attn_tile.splat %zero : tensor<12x32xf32>
  %z = attn_tile.dot %x, %y, %acc
      : tensor<12x32xbf16>, tensor<32x32xbf16> -> tensor<12x32xf32>
  attn_tile.store %z, %out[%c0, %c0] box [12, 32] rows %c0 to %n
      : tensor<12x32xf32> -> memref<12x32xf32>
}
