// RUN: attn-opt %s --attn-separate-short --attn-widen-once | attn-opt | FileCheck %s

!tokens = memref<?x8x64xbf16>
!pool = memref<?x16x2x64xi8>
!table = memref<?x?xi32>
!list = memref<?xi32>
!scales = memref<?x16x2xf32>
!kv = !attn.kv<heads = 2, dim = 64, i8, page = 16>

// The keys keep their scales, and the values absorb theirs.
// CHECK-LABEL: @bytes
// CHECK: scf.if %[[LARGE:.*]] {
// CHECK: attn.widen_kv {{.*}} into %[[K:.*]], %[[V:.*]] starts(%[[STARTS:.*]]) key_scales(%[[SCALES:.*]] : memref<?x2xf32>) done(%[[DONE:.*]]) undone(%[[UNDONE:.*]]) {readers = 1024
// CHECK: attn.prefill {{.*}} only long({{.*}}) unless(%[[DONE]])
// CHECK: %[[WIDE_K:.*]] = attn.ragged_kv %[[K]] starts(%[[STARTS]]) token_scales(%[[SCALES]] :
// CHECK: %[[WIDE_V:.*]] = attn.ragged_kv %[[V]] starts(%[[STARTS]]) : memref<?x2x64xbf16>
// CHECK: attn.prefill {{.*}} only long({{.*}}) unless(%[[UNDONE]]), %[[WIDE_K]], %[[WIDE_V]]
// CHECK: attn.prefill {{.*}} only short
// CHECK-NOT: unless
func.func @bytes(%q: !tokens, %keys: !pool, %values: !pool, %scales: !scales, %table: !table,
                 %lengths: !list, %starts: !list, %scale: f32, %out: !tokens) {
  %k = attn.paged_kv %keys[%table] lengths(%lengths) token_scales(%scales : !scales)
      : !pool, !table -> !kv
  %v = attn.paged_kv %values[%table] lengths(%lengths) token_scales(%scales : !scales)
      : !pool, !table -> !kv
  attn.prefill %q starts(%starts), %k, %v scale(%scale) into %out
      : !tokens, !kv, !kv -> !tokens
  return
}

// Pages before a window may hold anything, and a batch must not choose the route of an
// invariant op.
// CHECK-LABEL: @left_alone
// CHECK-NOT: attn.widen_kv
func.func @left_alone(%q: !tokens, %keys: !pool, %values: !pool, %table: !table, %lengths: !list,
                      %starts: !list, %scale: f32, %bound: i32, %out: !tokens) {
  %k = attn.paged_kv %keys[%table] lengths(%lengths) : !pool, !table -> !kv
  %v = attn.paged_kv %values[%table] lengths(%lengths) : !pool, !table -> !kv
  attn.prefill %q starts(%starts), %k, %v scale(%scale) window(%bound, %bound) into %out
      : !tokens, !kv, !kv -> !tokens
  attn.prefill invariant %q starts(%starts), %k, %v scale(%scale) into %out
      : !tokens, !kv, !kv -> !tokens
  return
}
