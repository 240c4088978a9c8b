// RUN: attn-compile %s --target=sm_80 --stop-after=attn-fold-scales -o - 2>/dev/null | FileCheck %s

!tokens = memref<?x1x64xf16>
!kv = !attn.kv<heads = 1, dim = 64, f16>

// The cap is inverted once, and multiplies the result only in the softmax's exponent.
// CHECK-LABEL: attn_tile.kernel @attn_capped
// CHECK: arith.divf
// CHECK: scf.for
// CHECK: %[[PRODUCTS:.*]] = attn_tile.dot
// CHECK: %[[LARGE:.*]] = attn_tile.any
// CHECK-NEXT: %[[TANH:.*]] = scf.if %[[LARGE]]
// CHECK-NEXT: attn_tile.map %[[PRODUCTS]]
// CHECK-NOT: arith.divf
// CHECK: math.tanh
// CHECK: } else {
// CHECK-NEXT: attn_tile.map %[[PRODUCTS]]
// CHECK-COUNT-3: math.fma
// CHECK-NOT: attn_tile.map
// CHECK: attn_tile.mask %[[TANH]]
func.func @capped(%q: !tokens, %keys: !tokens, %starts: memref<?xi32>, %scale: f32, %cap: f32,
                  %out: !tokens) {
  %k = attn.ragged_kv %keys starts(%starts) : !tokens -> !kv
  attn.prefill %q starts(%starts), %k, %k scale(%scale) into %out : !tokens, !kv, !kv -> !tokens
  score(%s: f32, %seq: i32, %head: i32, %qpos: i32, %kpos: i32) {
    %x = arith.divf %s, %cap : f32
    %t = math.tanh %x : f32
    %capped = arith.mulf %cap, %t : f32
    attn.yield %capped : f32
  }
  return
}

// CHECK-LABEL: attn_tile.kernel @attn_precise
// CHECK-NOT: attn_tile.any
// CHECK: math.tanh
!wide = memref<?x1x64xf32>
!wide_kv = !attn.kv<heads = 1, dim = 64, f32>
func.func @precise(%q: !wide, %keys: !wide, %starts: memref<?xi32>, %scale: f32, %out: !wide) {
  %k = attn.ragged_kv %keys starts(%starts) : !wide -> !wide_kv
  attn.prefill %q starts(%starts), %k, %k scale(%scale) into %out
      : !wide, !wide_kv, !wide_kv -> !wide
  score(%s: f32, %seq: i32, %head: i32, %qpos: i32, %kpos: i32) {
    %t = math.tanh %s : f32
    attn.yield %t : f32
  }
  return
}
