// RUN: attn-opt %s --attn-partition --canonicalize | FileCheck %s

!tokens = memref<?x8x64xf16>
!pool = memref<?x16x2x64xf16>
!table = memref<?x?xi32>
!list = memref<?xi32>
!kv = !attn.kv<heads = 2, dim = 64, f16, page = 16>

// CHECK-LABEL: @unsplit
// CHECK-NOT: attn.partial
func.func @unsplit(%q: !tokens, %pool: !pool, %table: !table, %lengths: !list,
    %scale: f32, %out: !tokens) {
  %k = attn.paged_kv %pool[%table] lengths(%lengths) : !pool, !table -> !kv
  attn.decode %q, %k, %k scale(%scale) into %out
      {schedule = #attn.schedule<tile = [16, 16]>} : !tokens, !kv, !kv -> !tokens
  return
}

// CHECK-LABEL: @fixed
// CHECK: %[[SPLIT:.*]] = attn.split {{.*}} even(%c3)
// CHECK: attn.partial {{.*}} split(%[[SPLIT]]) into {{.*}} whole(%arg5
// CHECK: attn.merge wide {{.*}} split(%[[SPLIT]]) {{.*}} into %arg5
// CHECK-NOT: attn.merge
func.func @fixed(%q: !tokens, %pool: !pool, %table: !table, %lengths: !list,
    %scale: f32, %out: !tokens) {
  %k = attn.paged_kv %pool[%table] lengths(%lengths) : !pool, !table -> !kv
  attn.decode %q, %k, %k scale(%scale) into %out
      {schedule = #attn.schedule<tile = [16, 16], splits = 3, merge = wide>} : !tokens, !kv, !kv -> !tokens
  return
}

// The host chooses between the two merges.
// CHECK-LABEL: @automatic
// CHECK: attn.processors
// CHECK: attn.split {{.*}} {granule = 32 : i64, piece = 4096 : i64, tokens = 2 : i64}
// CHECK: scf.if
// CHECK-NEXT: attn.merge %
// CHECK: scf.if
// CHECK-NEXT: attn.merge wide
func.func @automatic(%q: !tokens, %pool: !pool, %table: !table, %lengths: !list,
    %scale: f32, %out: !tokens) {
  %k = attn.paged_kv %pool[%table] lengths(%lengths) : !pool, !table -> !kv
  attn.decode %q tokens(2), %k, %k scale(%scale) into %out
      {schedule = #attn.schedule<tile = [16, 32], splits = auto>} : !tokens, !kv, !kv -> !tokens
  return
}

// CHECK-LABEL: @invariant
// CHECK-NOT: attn.processors
// CHECK: attn.split {{.*}} {granule = 1024 : i64, most = 16 : i64,
// CHECK: attn.merge wide
// CHECK-NOT: attn.merge
func.func @invariant(%q: !tokens, %pool: !pool, %table: !table, %lengths: !list,
    %scale: f32, %out: !tokens) {
  %k = attn.paged_kv %pool[%table] lengths(%lengths) : !pool, !table -> !kv
  attn.decode invariant %q, %k, %k scale(%scale) into %out
      {schedule = #attn.schedule<tile = [16, 16], splits = auto>} : !tokens, !kv, !kv -> !tokens
  return
}

// CHECK-LABEL: @prompts
// CHECK-NOT: attn.split
// CHECK: attn.partial %arg0 starts(%arg4)
// CHECK: attn.merge wide %{{.*}} starts(%arg4)
func.func @prompts(%q: !tokens, %pool: !pool, %table: !table, %lengths: !list,
    %starts: !list, %scale: f32, %out: !tokens) {
  %k = attn.paged_kv %pool[%table] lengths(%lengths) : !pool, !table -> !kv
  attn.prefill %q starts(%starts), %k, %k scale(%scale) into %out
      {schedule = #attn.schedule<tile = [16, 16], splits = auto>} : !tokens, !kv, !kv -> !tokens
  return
}

// CHECK-LABEL: @invariant_prompts
// CHECK-NOT: attn.partial
func.func @invariant_prompts(%q: !tokens, %pool: !pool, %table: !table, %lengths: !list,
    %starts: !list, %scale: f32, %out: !tokens) {
  %k = attn.paged_kv %pool[%table] lengths(%lengths) : !pool, !table -> !kv
  attn.prefill invariant %q starts(%starts), %k, %k scale(%scale) into %out
      {schedule = #attn.schedule<tile = [16, 16], splits = auto>} : !tokens, !kv, !kv -> !tokens
  return
}
