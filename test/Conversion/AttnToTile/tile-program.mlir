// RUN: attn-opt %s --attn-tile --split-input-file --verify-diagnostics | FileCheck %s

!q = memref<?x8x64xf16>
!pool = memref<?x16x2x64xf16>
!table = memref<?x?xi32>
!list = memref<?xi32>
!kv = !attn.kv<heads = 2, dim = 64, f16, page = 16>

module attributes {attn.target = #attn.target<"sm_80", smem_budget = 49152>} {

// A tile's rows are 4 tokens of a group of 4 heads, and its keys two pages.
// CHECK-LABEL: attn_tile.kernel @attn_prefill(
// CHECK: attn_tile.for_work
// CHECK: %[[Q:.*]] = attn_tile.load {{.*}} box [4, 4, 64] {{.*}} -> tensor<16x64xf16>
// CHECK: scf.for
// CHECK: %[[K:.*]] = attn_tile.load {{.*}} gather(%{{.*}} : tensor<2x1xi32>) box [1, 16, 1, 64]
// CHECK: attn_tile.dot %[[Q]], transposed %[[K]], {{.*}} -> tensor<16x32xf32>
// CHECK: math.tanh
// CHECK: attn_tile.mask
// CHECK: attn_tile.softmax_step
// CHECK: attn_tile.dot {{.*}} -> tensor<16x64xf32>
// CHECK: attn_tile.store {{.*}} box [4, 4, 64]
// CHECK-LABEL: func.func @prefill
// CHECK: attn_tile.require {{.*}}dimension 0 of 'arg5'
// CHECK: attn_tile.launch @attn_prefill {{.*}} outs(%arg5, {{.*}} : {{.*}}, memref<1xi32>)
func.func @prefill(%q: !q, %pool: !pool, %table: !table, %list: !list, %s: f32, %out: !q) {
  %kv = attn.paged_kv %pool[%table] lengths(%list) : !pool, !table -> !kv
  attn.prefill %q starts(%list), %kv, %kv scale(%s) into %out
      {schedule = #attn.schedule<tile = [16, 32]>} : !q, !kv, !kv -> !q
  score(%x: f32, %seq: i32, %head: i32, %qpos: i32, %kpos: i32) {
    %t = math.tanh %x : f32
    attn.yield %t : f32
  }
  return
}

// CHECK-LABEL: attn_tile.kernel @attn_slices(
// CHECK: attn_tile.fork 4
// CHECK: scf.for
// CHECK: } combine {
// CHECK: attn_tile.store
func.func @slices(%q: !q, %pool: !pool, %table: !table, %list: !list, %s: f32, %out: !q) {
  %kv = attn.paged_kv %pool[%table] lengths(%list) : !pool, !table -> !kv
  attn.decode %q, %kv, %kv scale(%s) into %out
      {schedule = #attn.schedule<tile = [8, 16], kv_warps = 4, mma = swapped>} : !q, !kv, !kv -> !q
  return
}

// CHECK-LABEL: attn_tile.kernel @attn_merge_merge(
// CHECK-NOT: attn_tile.dot
// CHECK: attn_tile.store {{.*}} -> memref<?x8x64xf16>
// CHECK-LABEL: func.func @merge
// CHECK: attn_tile.launch @attn_merge_merge
func.func @merge(%parts: memref<?x8x?x64xf32>, %lse: memref<?x8x?xf32>, %out: !q) {
  attn.merge %parts lse(%lse : memref<?x8x?xf32>) into %out : memref<?x8x?x64xf32> -> !q
  return
}

// Linear and chunked bounds on the key's position skip tiles; other conditions get a remark.
func.func @bounds(%q: !q, %pool: !pool, %table: !table, %list: !list, %s: f32, %out: !q, %n: i32) {
  %kv = attn.paged_kv %pool[%table] lengths(%list) : !pool, !table -> !kv
  attn.prefill %q starts(%list), %kv, %kv scale(%s) into %out
      {schedule = #attn.schedule<tile = [16, 32]>} : !q, !kv, !kv -> !q
  mask(%seq: i32, %head: i32, %qpos: i32, %kpos: i32) {
    %reach = arith.addi %qpos, %n : i32
    %linear = arith.cmpi slt, %kpos, %reach : i32
    %c128 = arith.constant 128 : i32
    %chunk = arith.divui %qpos, %c128 : i32
    %first = arith.muli %chunk, %c128 : i32
    %chunked = arith.cmpi sge, %kpos, %first : i32
    // expected-remark @below {{is no linear bound on the key position}}
    %by_head = arith.cmpi sge, %kpos, %head : i32
    // expected-remark @below {{is no linear bound on the key position}}
    %hole = arith.cmpi ne, %kpos, %qpos : i32
    %readable = arith.andi %linear, %chunked : i1
    %unreadable = arith.andi %by_head, %hole : i1
    %all = arith.andi %readable, %unreadable : i1
    attn.yield %all : i1
  }
  return
}

}

// -----

!q = memref<?x8x64xf16>
!pool = memref<?x16x2x64xf16>
!table = memref<?x?xi32>
!list = memref<?xi32>
!kv = !attn.kv<heads = 2, dim = 64, f16, page = 16>
module attributes {attn.target = #attn.target<"sm_80", smem_budget = 49152>} {
func.func @unscheduled(%q: !q, %pool: !pool, %table: !table, %list: !list, %s: f32, %out: !q) {
  %kv = attn.paged_kv %pool[%table] lengths(%list) : !pool, !table -> !kv
  // expected-error @below {{has no schedule; run attn-select-schedule first}}
  attn.decode %q, %kv, %kv scale(%s) into %out : !q, !kv, !kv -> !q
  return
}
}

// -----

!q = memref<?x8x64xf16>
!pool = memref<?x16x2x64xf16>
!table = memref<?x?xi32>
!list = memref<?xi32>
!kv = !attn.kv<heads = 2, dim = 64, f16, page = 16>
module attributes {attn.target = #attn.target<"sm_80", smem_budget = 49152>} {
func.func @unexpanded(%q: !q, %pool: !pool, %table: !table, %list: !list, %s: f32, %out: !q) {
  %kv = attn.paged_kv %pool[%table] lengths(%list) : !pool, !table -> !kv
  // expected-error @below {{has a short form; run attn-expand-masks first}}
  attn.decode causal %q, %kv, %kv scale(%s) into %out
      {schedule = #attn.schedule<tile = [16, 32]>} : !q, !kv, !kv -> !q
  return
}
}
