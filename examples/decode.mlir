// Paged decode for Llama-3-8B: one query token a sequence, 32 query heads on 8
// KV heads. The pools' strides are given at run time, so the same kernel reads
// NHD and HND caches.

!tokens = memref<?x32x128xbf16, strided<[?, ?, 1]>>
!pool = memref<?x16x8x128xbf16, strided<[?, ?, ?, 1]>>
!table = memref<?x?xi32>
!kv = !attn.kv<heads = 8, dim = 128, bf16, page = 16>

func.func @decode(%q: !tokens, %k_pool: !pool, %v_pool: !pool, %table: !table,
                  %lengths: memref<?xi32>, %scale: f32, %out: !tokens) {
  %k = attn.paged_kv %k_pool[%table] lengths(%lengths) : !pool, !table -> !kv
  %v = attn.paged_kv %v_pool[%table] lengths(%lengths) : !pool, !table -> !kv
  attn.decode %q, %k, %v scale(%scale) into %out : !tokens, !kv, !kv -> !tokens
  return
}
