// Causal prefill over a paged cache. A sequence's queries are its last tokens,
// so this also serves chunks that follow a cached prefix.

!tokens = memref<?x32x128xbf16, strided<[?, ?, 1]>>
!pool = memref<?x16x8x128xbf16, strided<[?, ?, ?, 1]>>
!table = memref<?x?xi32>
!kv = !attn.kv<heads = 8, dim = 128, bf16, page = 16>

func.func @prefill_causal(%q: !tokens, %q_starts: memref<?xi32>, %k_pool: !pool,
                          %v_pool: !pool, %table: !table,
                          %lengths: memref<?xi32>, %scale: f32, %out: !tokens) {
  %k = attn.paged_kv %k_pool[%table] lengths(%lengths) : !pool, !table -> !kv
  %v = attn.paged_kv %v_pool[%table] lengths(%lengths) : !pool, !table -> !kv
  attn.prefill causal %q starts(%q_starts), %k, %v scale(%scale) into %out
      : !tokens, !kv, !kv -> !tokens
  return
}
