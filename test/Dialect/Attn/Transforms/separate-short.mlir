// RUN: attn-opt %s --attn-separate-short=target=cpu | FileCheck %s --check-prefixes=CHECK,APART
// RUN: attn-opt %s --attn-separate-short=target=sm_80 | FileCheck %s --check-prefix=DRAFTS
// RUN: not attn-opt %s --attn-separate-short=target=sm_70 2>&1 | FileCheck %s --check-prefix=UNKNOWN

// Heads of this size leave no room for drafts.
// DEFINE: %{wide} = sed 's/64/256/' %s | attn-opt --attn-separate-short
// RUN: %{wide}=target=sm_80 | FileCheck %s --check-prefixes=CHECK,APART
// RUN: %{wide}=target=sm_90a | FileCheck %s --check-prefixes=CHECK,OVERLAP

// UNKNOWN: error: unknown target 'sm_70'

// DRAFTS: tokens(2) {{.*}} only long
// DRAFTS: tokens(4) {{.*}} only short
// DRAFTS: tokens(2) {{.*}} only short

!tokens = memref<?x8x64xf16>
!pool = memref<?x16x2x64xf16>
!table = memref<?x?xi32>
!list = memref<?xi32>
!kv = !attn.kv<heads = 2, dim = 64, f16, page = 16>

// Two tokens of four heads fill the smallest product.
// CHECK-LABEL: @mixed
// CHECK: arith.index_cast %arg5
// CHECK: %[[LONG:.*]] = arith.cmpi sgt, %{{.*}}, %c2
// APART-NOT: attn.processors
// OVERLAP: attn.processors
// CHECK: scf.if %[[LONG]] {
// CHECK-NEXT: attn.prefill %arg0 tokens(2) {{.*}} only long(%[[FEW:[0-9]+]])
// CHECK: scf.if
// CHECK-NEXT: attn.prefill %arg0 tokens(2) {{.*}} only short(%[[FEW]])
func.func @mixed(%q: !tokens, %pool: !pool, %table: !table, %lengths: !list,
                 %starts: !list, %longest: i32, %scale: f32, %out: !tokens) {
  %k = attn.paged_kv %pool[%table] lengths(%lengths) : !pool, !table -> !kv
  attn.prefill %q starts(%starts) longest(%longest), %k, %k scale(%scale) into %out
      : !tokens, !kv, !kv -> !tokens
  return
}

// No shape of the batch decides which op takes a sequence.
// CHECK-LABEL: @invariant
// CHECK: only long(%c-1)
// CHECK: only short(%c-1)
func.func @invariant(%q: !tokens, %pool: !pool, %table: !table, %lengths: !list,
                     %starts: !list, %scale: f32, %out: !tokens) {
  %k = attn.paged_kv %pool[%table] lengths(%lengths) : !pool, !table -> !kv
  attn.prefill invariant %q starts(%starts), %k, %k scale(%scale) into %out
      : !tokens, !kv, !kv -> !tokens
  return
}

// CHECK-LABEL: @scheduled
// CHECK-NOT: only
func.func @scheduled(%q: !tokens, %pool: !pool, %table: !table, %lengths: !list,
                     %starts: !list, %scale: f32, %out: !tokens) {
  %k = attn.paged_kv %pool[%table] lengths(%lengths) : !pool, !table -> !kv
  attn.prefill %q starts(%starts), %k, %k scale(%scale) into %out
      {schedule = #attn.schedule<tile = [16, 16]>} : !tokens, !kv, !kv -> !tokens
  return
}
