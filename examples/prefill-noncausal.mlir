// Non-causal attention over unpaged keys, as in an encoder, with each row's
// log-sum-exp as a second result.

!tokens = memref<?x16x64xf16, strided<[?, ?, 1]>>
!lse = memref<?x16xf32, strided<[?, ?]>>
!kv = !attn.kv<heads = 16, dim = 64, f16>

func.func @prefill_noncausal(%q: !tokens, %q_starts: memref<?xi32>,
                             %keys: !tokens, %values: !tokens,
                             %k_starts: memref<?xi32>, %scale: f32,
                             %out: !tokens, %lse: !lse) {
  %k = attn.ragged_kv %keys starts(%k_starts) : !tokens -> !kv
  %v = attn.ragged_kv %values starts(%k_starts) : !tokens -> !kv
  attn.prefill %q starts(%q_starts), %k, %v scale(%scale) into %out
      lse(%lse : !lse) : !tokens, !kv, !kv -> !tokens
  return
}
