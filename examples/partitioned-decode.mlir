// Decode in two steps, as vLLM's paged_attention_v2 does it: attention over each
// partition of 512 keys, then a reduction. The caller owns the partial results.

!tokens = memref<?x24x256xbf16, strided<[?, ?, 1]>>
!pool = memref<?x16x4x256xbf16, strided<[?, ?, ?, 1]>>
!table = memref<?x?xi32>
!kv = !attn.kv<heads = 4, dim = 256, bf16, page = 16>
!parts = memref<?x24x?x256xf32>
!stats = memref<?x24x?xf32>

func.func @partitioned_decode(%q: !tokens, %k_pool: !pool, %v_pool: !pool,
                              %table: !table, %lengths: memref<?xi32>,
                              %scale: f32, %parts: !parts, %max_logits: !stats,
                              %exp_sums: !stats, %out: !tokens) {
  %k = attn.paged_kv %k_pool[%table] lengths(%lengths) : !pool, !table -> !kv
  %v = attn.paged_kv %v_pool[%table] lengths(%lengths) : !pool, !table -> !kv
  attn.partial %q, %k, %v scale(%scale) partition_size(512) into %parts
      max(%max_logits : !stats) sum(%exp_sums : !stats)
      : !tokens, !kv, !kv -> !parts
  attn.merge %parts max(%max_logits : !stats) sum(%exp_sums : !stats) into %out
      : !parts -> !tokens
  return
}
