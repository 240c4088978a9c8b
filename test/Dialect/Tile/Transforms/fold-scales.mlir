// RUN: attn-opt %s --attn-fold-scales | FileCheck %s

#schedule = #attn.schedule<tile = [16, 16]>
!tile = tensor<16x16xf32>
!column = tensor<16x1xf32>

// CHECK-LABEL: @positive
// CHECK-NOT: attn_tile.map
// CHECK: %[[SCALE:.*]] = arith.constant 6.0
// CHECK: attn_tile.softmax_step %arg0 scale(%[[SCALE]])
attn_tile.kernel @positive(%s: !tile, %base: !column) attributes {schedule = #schedule} {
  %two = arith.constant 2.0 : f32
  %three = arith.constant 3.0 : f32
  %scaled = attn_tile.map %s : !tile -> !tile {
  ^bb0(%x: f32, %row: i32, %column: i32):
    %y = arith.mulf %x, %three : f32
    attn_tile.yield %y : f32
  }
  %r:4 = attn_tile.softmax_step %scaled scale(%two), %s, %base, %s : !tile, !tile, !column, !tile
}

// A second mask takes a factor that is negative, tiny or huge. It applies to every tile, or to none.
// CHECK-LABEL: @any_sign
// CHECK-NOT: attn_tile.map
// CHECK: %[[USUAL:.*]] = arith.andi
// CHECK: %[[END:.*]] = arith.select %[[USUAL]], %c2147483647_i32, %c-2147483648_i32
// CHECK: %[[SCALED:.*]] = attn_tile.mask %arg0 at %arg3 unless_in %c-2147483648_i32 to %[[END]]
// CHECK: arith.mulf %{{.*}}, %arg2
// CHECK: %[[SCALE:.*]] = arith.select %[[USUAL]], %arg2, %cst
// CHECK: %[[MASKED:.*]] = attn_tile.mask %[[SCALED]] at %arg3 unless_in %arg3 to %arg3
// CHECK: attn_tile.softmax_step %[[MASKED]] scale(%[[SCALE]])
attn_tile.kernel @any_sign(%s: !tile, %base: !column, %factor: f32, %i: i32, %visible: i1)
    attributes {schedule = #schedule} {
  %one = arith.constant 1.0 : f32
  %hidden = arith.constant 0xFF800000 : f32
  %scaled = attn_tile.map %s : !tile -> !tile {
  ^bb0(%x: f32, %row: i32, %column: i32):
    %y = arith.mulf %x, %factor : f32
    attn_tile.yield %y : f32
  }
  %masked = attn_tile.mask %scaled at %i unless_in %i to %i : !tile {
  ^bb0(%x: f32, %row: i32, %column: i32):
    %y = arith.select %visible, %x, %hidden : f32
    attn_tile.yield %y : f32
  }
  %r:4 = attn_tile.softmax_step %masked scale(%one), %s, %base, %s : !tile, !tile, !column, !tile
}

// CHECK-LABEL: @no_mask_for_the_sign
// CHECK: %[[SCALED:.*]] = attn_tile.map
// CHECK: attn_tile.softmax_step %[[SCALED]] scale(%arg3)
attn_tile.kernel @no_mask_for_the_sign(%s: !tile, %base: !column, %factor: f32, %c: f32)
    attributes {schedule = #schedule} {
  %scaled = attn_tile.map %s : !tile -> !tile {
  ^bb0(%x: f32, %row: i32, %column: i32):
    %y = arith.mulf %x, %factor : f32
    attn_tile.yield %y : f32
  }
  %r:4 = attn_tile.softmax_step %scaled scale(%c), %s, %base, %s : !tile, !tile, !column, !tile
}
