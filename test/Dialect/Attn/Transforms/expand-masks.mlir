// RUN: attn-opt %s --attn-expand-masks | FileCheck %s

!q = memref<?x8x64xf16>
!keys = memref<?x2x64xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16>

// CHECK-LABEL: @causal
// CHECK: attn.decode %arg0,
// CHECK-NEXT: mask(%{{.*}}: i32, %{{.*}}: i32, %[[Q:.*]]: i32, %[[K:.*]]: i32)
// CHECK: %[[VISIBLE:.*]] = arith.cmpi sle, %[[K]], %[[Q]]
// CHECK: attn.yield %[[VISIBLE]]
func.func @causal(%q: !q, %keys: !keys, %starts: memref<?xi32>, %s: f32, %out: !q) {
  %kv = attn.ragged_kv %keys starts(%starts) : !keys -> !kv
  attn.decode causal %q, %kv, %kv scale(%s) into %out : !q, !kv, !kv -> !q
  return
}

// A window joins the mask that is there. Its bounds are inclusive, and a negative one is none.
// CHECK-LABEL: @window
// CHECK-NOT: window(
// CHECK: mask(%{{.*}}: i32, %{{.*}}: i32, %[[Q:.*]]: i32, %[[K:.*]]: i32)
// CHECK-DAG: %[[OWN:.*]] = arith.cmpi ne
// CHECK-DAG: %[[BACK:.*]] = arith.subi %[[Q]], %[[K]]
// CHECK-DAG: %[[LEFT:.*]] = arith.minui %arg5, %c2147483647
// CHECK-DAG: %[[NEAR:.*]] = arith.cmpi sle, %[[BACK]], %[[LEFT]]
// CHECK-DAG: arith.andi %[[NEAR]], %[[OWN]]
// CHECK-DAG: %[[AHEAD:.*]] = arith.subi %[[K]], %[[Q]]
// CHECK-DAG: %[[RIGHT:.*]] = arith.minui %arg6, %c2147483647
// CHECK-DAG: arith.cmpi sle, %[[AHEAD]], %[[RIGHT]]
func.func @window(%q: !q, %keys: !keys, %starts: memref<?xi32>, %s: f32, %out: !q,
                  %left: i32, %right: i32) {
  %kv = attn.ragged_kv %keys starts(%starts) : !keys -> !kv
  attn.decode %q, %kv, %kv scale(%s) window(%left, %right) into %out : !q, !kv, !kv -> !q
  mask(%seq: i32, %head: i32, %qpos: i32, %kpos: i32) {
    %other = arith.cmpi ne, %qpos, %kpos : i32
    attn.yield %other : i1
  }
  return
}

// CHECK-LABEL: @neither
// CHECK-NOT: mask(
func.func @neither(%q: !q, %keys: !keys, %starts: memref<?xi32>, %s: f32, %out: !q) {
  %kv = attn.ragged_kv %keys starts(%starts) : !keys -> !kv
  attn.decode %q, %kv, %kv scale(%s) into %out : !q, !kv, !kv -> !q
  return
}
