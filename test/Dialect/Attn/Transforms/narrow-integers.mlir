// RUN: attn-opt %s --attn-narrow-integers | FileCheck %s

!q = memref<?x8x64xf16>
!keys = memref<?x2x64xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16>

// The distance fits 32 bits, and so does a quotient by anything. Its square does not.
// CHECK-LABEL: @distance
// CHECK: mask(%{{.*}}: i32, %{{.*}}: i32, %[[Q:.*]]: i32, %[[K:.*]]: i32)
// CHECK: %[[DISTANCE:.*]] = arith.subi %[[Q]], %[[K]] : i32
// CHECK: arith.floordivsi %[[DISTANCE]], %arg4 : i32
// CHECK: arith.muli {{.*}} : i64
// CHECK: arith.cmpi slt, {{.*}} : i64
func.func @distance(%q: !q, %keys: !keys, %starts: memref<?xi32>, %s: f32, %n: i32, %out: !q) {
  %kv = attn.ragged_kv %keys starts(%starts) : !keys -> !kv
  attn.decode %q, %kv, %kv scale(%s) into %out : !q, !kv, !kv -> !q
  mask(%seq: i32, %head: i32, %qpos: i32, %kpos: i32) {
    %i = arith.extsi %qpos : i32 to i64
    %j = arith.extsi %kpos : i32 to i64
    %size = arith.extsi %n : i32 to i64
    %distance = arith.subi %i, %j : i64
    %quotient = arith.floordivsi %distance, %size : i64
    %square = arith.muli %distance, %distance : i64
    %visible = arith.cmpi slt, %square, %quotient : i64
    attn.yield %visible : i1
  }
  return
}

// A shift by 32 or more would be undefined in 32 bits. There are only 8 heads.
// CHECK-LABEL: @shift
// CHECK: arith.shrsi {{.*}} : i64
// CHECK: %[[VISIBLE:.*]] = arith.cmpi sgt, {{.*}} : i32
// CHECK-NEXT: attn.yield %[[VISIBLE]]
func.func @shift(%q: !q, %keys: !keys, %starts: memref<?xi32>, %s: f32, %out: !q) {
  %kv = attn.ragged_kv %keys starts(%starts) : !keys -> !kv
  attn.decode %q, %kv, %kv scale(%s) into %out : !q, !kv, !kv -> !q
  mask(%seq: i32, %head: i32, %qpos: i32, %kpos: i32) {
    %c8 = arith.constant 8 : i64
    %h = arith.extsi %head : i32 to i64
    %j = arith.extsi %kpos : i32 to i64
    %count = arith.muli %h, %c8 : i64
    %shifted = arith.shrsi %j, %count : i64
    %far = arith.cmpi sgt, %shifted, %c8 : i64
    %always = arith.cmpi slt, %h, %c8 : i64
    %visible = arith.andi %far, %always : i1
    attn.yield %visible : i1
  }
  return
}
