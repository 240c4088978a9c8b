// RUN: attn-opt %s --verify-roundtrip | attn-opt | FileCheck %s

!pool = memref<?x16x64xf16>
!out = memref<?x64xf32>
!scores = tensor<16x32xf32>
!column = tensor<16x1xf32>

// CHECK-LABEL: attn_tile.kernel @structure(
// CHECK-SAME: attributes {schedule = #attn.schedule<tile = [16, 32]>}
// CHECK: attn_tile.for_work %{{.*}} in %arg0 counter(%arg2 : memref<1xi32>) {
// CHECK: attn_tile.fork 4 -> tensor<16x1xf32> {
// CHECK: } combine {
attn_tile.kernel @structure(%items: i32, %x: f32, %counter: memref<1xi32>)
    attributes {schedule = #attn.schedule<tile = [16, 32]>} {
  attn_tile.for_work %item in %items counter(%counter : memref<1xi32>) {
    %first = attn_tile.fork 4 -> !column {
    ^bb0(%slice: i32):
      %tile = attn_tile.splat %x : !column
      attn_tile.yield %tile : !column
    } combine {
    ^bb0(%a: !column, %b: !column):
      attn_tile.yield %a : !column
    }
  }
}

// CHECK-LABEL: @host
// CHECK: attn_tile.require %arg0, "{0} is too many" (%arg1)
// CHECK: attn_tile.launch @structure blocks(%arg1) ins(%arg2, %arg3 : i32, f32) outs(%arg4 : memref<1xi32>)
func.func @host(%fits: i1, %blocks: index, %items: i32, %x: f32, %counter: memref<1xi32>) {
  attn_tile.require %fits, "{0} is too many" (%blocks)
  attn_tile.launch @structure blocks(%blocks) ins(%items, %x : i32, f32)
      outs(%counter : memref<1xi32>)
  return
}

// CHECK-LABEL: @memory
// CHECK: attn_tile.fetch %arg1[%arg3] : memref<?xi32>
// CHECK: attn_tile.load %arg0[%arg3, %arg3, %arg3] gather(%arg2 : tensor<2x1xi32>) box [1, 16, 64] rows %arg3 to %0
// CHECK: attn_tile.convert %1 : tensor<32x64xf16> -> tensor<32x64xf32>
// CHECK: attn_tile.store %2, %arg4[%arg3, %arg3] box [32, 64] rows %arg3 to %0
func.func @memory(%pool: !pool, %lengths: memref<?xi32>, %pages: tensor<2x1xi32>, %i: i32,
                  %out: !out) {
  %length = attn_tile.fetch %lengths[%i] : memref<?xi32>
  %x = attn_tile.load %pool[%i, %i, %i] gather(%pages : tensor<2x1xi32>) box [1, 16, 64]
      rows %i to %length : !pool -> tensor<32x64xf16>
  %y = attn_tile.convert %x : tensor<32x64xf16> -> tensor<32x64xf32>
  attn_tile.store %y, %out[%i, %i] box [32, 64] rows %i to %length : tensor<32x64xf32> -> !out
  return
}

// CHECK-LABEL: @arithmetic
// CHECK: attn_tile.dot %arg0, transposed %arg1, %arg2
// CHECK: attn_tile.mask %0 at %arg3 unless_in %arg3 to %arg3
// CHECK: attn_tile.reduce max %1 : tensor<16x32xf32> -> tensor<16x1xf32>
// CHECK: attn_tile.map %1, %2 : tensor<16x32xf32>, tensor<16x1xf32> -> tensor<16x32xi1> {
// CHECK: attn_tile.any %3
// CHECK: attn_tile.slice %1[16]
// CHECK: attn_tile.concat %5, %5
// CHECK: attn_tile.softmax_step %6 scale(%arg4), %arg2, %2, %2
func.func @arithmetic(%q: tensor<16x64xf16>, %k: tensor<32x64xf16>, %acc: !scores, %i: i32,
                      %scale: f32) {
  %s = attn_tile.dot %q, transposed %k, %acc : tensor<16x64xf16>, tensor<32x64xf16> -> !scores
  %masked = attn_tile.mask %s at %i unless_in %i to %i : !scores {
  ^bb0(%x: f32, %row: i32, %column: i32):
    attn_tile.yield %scale : f32
  }
  %top = attn_tile.reduce max %masked : !scores -> !column
  %ties = attn_tile.map %masked, %top : !scores, !column -> tensor<16x32xi1> {
  ^bb0(%x: f32, %y: f32, %row: i32, %column: i32):
    %equal = arith.cmpf oeq, %x, %y : f32
    attn_tile.yield %equal : i1
  }
  %any = attn_tile.any %ties : tensor<16x32xi1>
  %half = attn_tile.slice %masked[16] : !scores -> tensor<16x16xf32>
  %twice = attn_tile.concat %half, %half : tensor<16x16xf32>, tensor<16x16xf32> -> !scores
  %step:4 = attn_tile.softmax_step %twice scale(%scale), %acc, %top, %top
      : !scores, !scores, !column, !column
  return
}
