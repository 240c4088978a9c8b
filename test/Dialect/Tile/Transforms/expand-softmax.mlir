// RUN: attn-opt %s --attn-expand-softmax | FileCheck %s --implicit-check-not=softmax_step

!tile = tensor<64x32xf32>
!column = tensor<64x1xf32>
!sums = tensor<64x8xf32>

// CHECK-LABEL: @always
// CHECK: attn_tile.reduce max %arg0 : tensor<64x32xf32> -> tensor<64x1xf32>
// CHECK-NOT: scf.if
// The scaled maximum is rounded just as the base was.
// CHECK: arith.mulf %arg5, %arg1
// CHECK: %[[SCALED:.*]] = arith.mulf %arg5, %arg1
// CHECK-NEXT: arith.subf %[[SCALED]], %arg6
// A score is scaled only as its distance to that maximum.
// CHECK: attn_tile.map %arg0,
// CHECK: %[[DISTANCE:.*]] = arith.subf %arg5, %arg6
// CHECK-NEXT: math.fma %[[DISTANCE]]
// CHECK-NEXT: math.exp2
// CHECK: attn_tile.reduce add %{{.*}} -> tensor<64x8xf32>
attn_tile.kernel @always(%s: !tile, %c: f32, %acc: !tile, %base: !column, %sums: !sums)
    attributes {schedule = #attn.schedule<tile = [64, 32]>} {
  %r:4 = attn_tile.softmax_step %s scale(%c), %acc, %base, %sums : !tile, !tile, !column, !sums
}

// The maximum stays within each thread unless a score outgrows the base.
// CHECK-LABEL: @lazy
// CHECK: %[[TOPS:.*]] = attn_tile.reduce max %arg0 : tensor<64x32xf32> -> tensor<64x8xf32>
// CHECK: %[[OUTGROWN:.*]] = attn_tile.any
// CHECK: scf.if %[[OUTGROWN]]
// CHECK-NEXT: attn_tile.reduce max %[[TOPS]] : tensor<64x8xf32> -> tensor<64x1xf32>
// CHECK: } else {
// CHECK-NEXT: scf.yield %arg2, %arg3, %arg4
// A large base is subtracted before the short form.
// CHECK: %[[LARGE:.*]] = attn_tile.any
// CHECK: scf.if %[[LARGE]] -> (tensor<64x32xf32>)
// CHECK: math.fma
// CHECK-NEXT: math.exp2
attn_tile.kernel @lazy(%s: !tile, %c: f32, %acc: !tile, %base: !column, %sums: !sums)
    attributes {schedule = #attn.schedule<tile = [64, 32], rescale = lazy>} {
  %r:4 = attn_tile.softmax_step %s scale(%c), %acc, %base, %sums : !tile, !tile, !column, !sums
}

// CHECK-LABEL: @speculative
// CHECK-NOT: attn_tile.reduce max
// CHECK: attn_tile.slice %arg0[0] : tensor<64x32xf32> -> tensor<64x8xf32>
// CHECK: attn_tile.slice %arg0[8] : tensor<64x32xf32> -> tensor<64x24xf32>
// CHECK-NOT: attn_tile.reduce max
// CHECK: scf.if
// CHECK-NEXT: attn_tile.reduce max %arg0
attn_tile.kernel @speculative(%s: !tile, %c: f32, %acc: !tile, %base: !column, %sums: !sums)
    attributes {schedule = #attn.schedule<tile = [64, 32], row_warps = 4, mma = wgmma, load = tma,
                                          rescale = speculative, overlap = true, early = 8>} {
  %r:4 = attn_tile.softmax_step %s scale(%c), %acc, %base, %sums : !tile, !tile, !column, !sums
}

// A first step has no base worth keeping.
// CHECK-LABEL: @first_step
// CHECK-NOT: scf.if
// CHECK: attn_tile.reduce max %arg0 : tensor<64x32xf32> -> tensor<64x1xf32>
attn_tile.kernel @first_step(%s: !tile, %c: f32, %acc: !tile, %base: !column)
    attributes {schedule = #attn.schedule<tile = [64, 32], rescale = lazy>} {
  %zero = arith.constant 0.0 : f32
  %sums = attn_tile.splat %zero : !sums
  %r:4 = attn_tile.softmax_step %s scale(%c), %acc, %base, %sums : !tile, !tile, !column, !sums
}
