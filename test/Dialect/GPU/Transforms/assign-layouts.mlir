// RUN: attn-opt %s --attn-assign-layouts --split-input-file --verify-diagnostics \
// RUN:   --mlir-print-local-scope | FileCheck %s

!pool = memref<?x16x32xf16>

// The right operand stays out of registers, and the dot's layout reaches the store.
// CHECK-LABEL: @fragment
// CHECK: attn_tile.load %arg0{{.*}} -> tensor<64x32xf16, #attn_gpu.layout<fragment, warps = 4>>
// CHECK: attn_tile.load %arg0{{.*}} : tensor<2x1xi32, #attn_gpu.layout<lanes>>) {{.*}} -> tensor<32x32xf16>{{$}}
// CHECK: attn_tile.dot {{.*}} -> tensor<64x32xf32, #attn_gpu.layout<fragment, warps = 4>>
// CHECK: attn_tile.reduce {{.*}} -> tensor<64x1xf32, #attn_gpu.layout<fragment, warps = 4>>
attn_tile.kernel @fragment(%pool: !pool, %i: i32, %x: f32)
    attributes {schedule = #attn.schedule<tile = [64, 32], row_warps = 4>} {
  %a = attn_tile.load %pool[%i, %i, %i] box [4, 16, 32] rows %i to %i : !pool -> tensor<64x32xf16>
  %pages = attn_tile.splat %i : tensor<2x1xi32>
  %b = attn_tile.load %pool[%i, %i, %i] gather(%pages : tensor<2x1xi32>) box [1, 16, 32]
      rows %i to %i : !pool -> tensor<32x32xf16>
  %acc = attn_tile.splat %x : tensor<64x32xf32>
  %c = attn_tile.dot %a, %b, %acc : tensor<64x32xf16>, tensor<32x32xf16> -> tensor<64x32xf32>
  %top = attn_tile.reduce max %c : tensor<64x32xf32> -> tensor<64x1xf32>
}

// CHECK-LABEL: @swapped
// CHECK: attn_tile.dot {{.*}} : tensor<8x32xf16, #attn_gpu.layout<fragment>>, tensor<16x32xf16>
// CHECK-SAME: -> tensor<8x16xf32, #attn_gpu.layout<transposed>>
attn_tile.kernel @swapped(%pool: !pool, %i: i32, %x: f32)
    attributes {schedule = #attn.schedule<tile = [8, 16], mma = swapped>} {
  %a = attn_tile.load %pool[%i, %i, %i] box [1, 8, 32] rows %i to %i : !pool -> tensor<8x32xf16>
  %b = attn_tile.load %pool[%i, %i, %i] box [1, 16, 32] rows %i to %i : !pool -> tensor<16x32xf16>
  %acc = attn_tile.splat %x : tensor<8x16xf32>
  %c = attn_tile.dot %a, transposed %b, %acc
      : tensor<8x32xf16>, tensor<16x32xf16> -> tensor<8x16xf32>
}

// CHECK-LABEL: @no_dot
// CHECK: attn_tile.load {{.*}} -> tensor<16x32xf16, #attn_gpu.layout<linear, warps = 2, lanes = 8>>
attn_tile.kernel @no_dot(%pool: !pool, %i: i32)
    attributes {schedule = #attn.schedule<tile = [16, 32], row_warps = 2>} {
  %a = attn_tile.load %pool[%i, %i, %i] box [1, 16, 32] rows %i to %i : !pool -> tensor<16x32xf16>
}

// -----

!tile = tensor<16x16xf16>
attn_tile.kernel @conflict(%a: !tile, %acc: tensor<16x16xf32>)
    attributes {schedule = #attn.schedule<tile = [16, 16]>} {
  // expected-error @below {{needs a layout that conflicts with another use of the same tile}}
  %c = attn_tile.dot %a, %a, %acc : !tile, !tile -> tensor<16x16xf32>
}

// -----

!tile = tensor<16x16xf16>
attn_tile.kernel @too_few_rows(%a: !tile, %b: !tile, %acc: tensor<16x16xf32>)
    attributes {schedule = #attn.schedule<tile = [16, 16], row_warps = 2>} {
  // expected-error @below {{needs a multiple of 32 rows}}
  %c = attn_tile.dot %a, %b, %acc : !tile, !tile -> tensor<16x16xf32>
}

// -----

!tile = tensor<16x16xf16>
attn_tile.kernel @swapped_by_two(%a: !tile, %b: !tile, %acc: tensor<16x16xf32>)
    attributes {schedule = #attn.schedule<tile = [16, 16], kv_warps = 2, mma = swapped>} {
  // expected-error @below {{can be swapped only by a single warp}}
  %c = attn_tile.dot %a, %b, %acc : !tile, !tile -> tensor<16x16xf32>
}

// -----

attn_tile.kernel @slices() attributes {schedule = #attn.schedule<tile = [16, 16], kv_warps = 2>} {
  // expected-error @below {{needs one warp for each slice}}
  attn_tile.fork 3 {
  ^bb0(%slice: i32):
    attn_tile.yield
  }
}
