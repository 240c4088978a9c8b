// RUN: attn-opt %s --split-input-file --verify-diagnostics

// -----

!tokens = memref<?x8x64xf16>
!pool = memref<?x16x2x64xf16>
!table = memref<?x?xi32>
!list = memref<?xi32>
!kv = !attn.kv<heads = 2, dim = 64, f16, page = 16>
func.func @f(%q: !tokens, %k0: !pool, %table: !table, %list: !list, %i: index, %n: i32, %scale: f32,
             %parts: memref<?x8x?x64xf32>, %lse: memref<?x8x?xf32>, %split: !attn.split) {
  %k = attn.paged_kv %k0[%table] lengths(%list) : !pool, !table -> !kv
  // expected-error @below {{is if_irregular, but has no kv_heads}}
  attn.decode %q, %k, %k scale(%scale) if_irregular into %q : !tokens, !kv, !kv -> !tokens
  return
}

// -----

!tokens = memref<?x8x64xf16>
!pool = memref<?x16x2x64xf16>
!table = memref<?x?xi32>
!list = memref<?xi32>
!kv = !attn.kv<heads = 2, dim = 64, f16, page = 16>
func.func @f(%q: !tokens, %k0: !pool, %table: !table, %list: !list, %i: index, %n: i32, %scale: f32,
             %parts: memref<?x8x?x64xf32>, %lse: memref<?x8x?xf32>, %split: !attn.split) {
  %k = attn.paged_kv %k0[%table] lengths(%list) : !pool, !table -> !kv
  // expected-error @below {{needs starts for 'longest' or 'only'}}
  attn.partial %q longest(%n), %k, %k scale(%scale) into %parts lse(%lse : memref<?x8x?xf32>)
      : !tokens, !kv, !kv -> memref<?x8x?x64xf32>
  return
}

// -----

!tokens = memref<?x8x64xf16>
!pool = memref<?x16x2x64xf16>
!table = memref<?x?xi32>
!list = memref<?xi32>
!kv = !attn.kv<heads = 2, dim = 64, f16, page = 16>
func.func @f(%q: !tokens, %k0: !pool, %table: !table, %list: !list, %i: index, %n: i32, %scale: f32,
             %parts: memref<?x8x?x64xf32>, %lse: memref<?x8x?xf32>, %split: !attn.split) {
  %k = attn.paged_kv %k0[%table] lengths(%list) : !pool, !table -> !kv
  // expected-error @below {{takes tokens or starts, not both}}
  attn.prefill %q tokens(2) starts(%list), %k, %k scale(%scale) into %q : !tokens, !kv, !kv -> !tokens
  return
}

// -----

!tokens = memref<?x8x64xf16>
!pool = memref<?x16x2x64xf16>
!table = memref<?x?xi32>
!list = memref<?xi32>
!kv = !attn.kv<heads = 2, dim = 64, f16, page = 16>
func.func @f(%q: !tokens, %k0: !pool, %table: !table, %list: !list, %i: index, %n: i32, %scale: f32,
             %parts: memref<?x8x?x64xf32>, %lse: memref<?x8x?xf32>, %split: !attn.split) {
  %k = attn.paged_kv %k0[%table] lengths(%list) : !pool, !table -> !kv
  // expected-error @below {{needs 'whole' for 'split' or 'whole_lse'}}
  attn.partial %q, %k, %k scale(%scale) split(%split) into %parts lse(%lse : memref<?x8x?xf32>)
      : !tokens, !kv, !kv -> memref<?x8x?x64xf32>
  return
}

// -----

!tokens = memref<?x8x64xf16>
!pool = memref<?x16x2x64xf16>
!table = memref<?x?xi32>
!list = memref<?xi32>
!kv = !attn.kv<heads = 2, dim = 64, f16, page = 16>
func.func @f(%q: !tokens, %k0: !pool, %table: !table, %list: !list, %i: index, %n: i32, %scale: f32,
             %parts: memref<?x8x?x64xf32>, %lse: memref<?x8x?xf32>, %split: !attn.split) {
  %k = attn.paged_kv %k0[%table] lengths(%list) : !pool, !table -> !kv
  // expected-error @below {{takes a split only for few tokens, and without a partition size}}
  attn.partial %q starts(%list), %k, %k scale(%scale) split(%split) into %parts lse(%lse : memref<?x8x?xf32>)
      whole(%q : !tokens) : !tokens, !kv, !kv -> memref<?x8x?x64xf32>
  return
}

// -----

!tokens = memref<?x8x64xf16>
!pool = memref<?x16x2x64xf16>
!table = memref<?x?xi32>
!list = memref<?xi32>
!kv = !attn.kv<heads = 2, dim = 64, f16, page = 16>
func.func @f(%q: !tokens, %k0: !pool, %table: !table, %list: !list, %i: index, %n: i32, %scale: f32,
             %parts: memref<?x8x?x64xf32>, %lse: memref<?x8x?xf32>, %split: !attn.split) {
  %k = attn.paged_kv %k0[%table] lengths(%list) : !pool, !table -> !kv
  // expected-error @below {{takes its split straight from an attn.split}}
  attn.merge %parts split(%split) lse(%lse : memref<?x8x?xf32>) into %q : memref<?x8x?x64xf32> -> !tokens
  return
}
