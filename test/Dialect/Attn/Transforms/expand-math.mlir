// RUN: attn-opt %s --attn-expand-math | FileCheck %s \
// RUN:   --implicit-check-not='math.{{acos|asin|atan|erf|expm1|ipowi|log}}'
// RUN: attn-compile %s --target=cpu -o %t && attn-run %t --check

!q = memref<?x4x64xf32>
!kv = !attn.kv<heads = 4, dim = 64, f32>

// The exponent is one of four heads, so only two of its bits are looked at.
// CHECK-LABEL: @functions
// CHECK-COUNT-2: arith.andi %[[HEAD:[a-z0-9]+]], %c{{[12]}}_i32
// CHECK-NOT: arith.andi %[[HEAD]],
// CHECK: attn.yield
func.func @functions(%q: !q, %keys: !q, %starts: memref<?xi32>, %scale: f32, %out: !q) {
  %kv = attn.ragged_kv %keys starts(%starts) : !q -> !kv
  attn.decode %q, %kv, %kv scale(%scale) into %out : !q, !kv, !kv -> !q
  score(%s: f32, %seq: i32, %head: i32, %qpos: i32, %kpos: i32) {
    %base = arith.constant -2 : i32
    %power = math.ipowi %base, %head : i32
    %factor = arith.sitofp %power : i32 to f32
    %half = arith.constant 0.5 : f32
    %0 = math.erf %s : f32
    %1 = arith.mulf %0, %half : f32
    %2 = math.asin %1 : f32
    %3 = math.acos %2 : f32
    %4 = math.log1p %3 : f32
    %5 = math.log %4 : f32
    %6 = math.erfc %5 : f32
    %7 = math.log2 %6 : f32
    %8 = math.expm1 %7 : f32
    %9 = math.atan %8 : f32
    %result = arith.mulf %9, %factor : f32
    attn.yield %result : f32
  }
  return
}
