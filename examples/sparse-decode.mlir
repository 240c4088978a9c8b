// Sparse decode for DeepSeek-V3.2 on one of eight GPUs: each query of 16 heads
// sees the slots that it lists. A token is a record of 656 bytes, and its first
// 512 columns are also its value.

#record = #attn.record<<512 of f8E4M3FN at 0 times <4 of f32 at 512>>,
                       <64 of bf16 at 528>>
!queries = memref<?x16x576xbf16>
!results = memref<?x16x512xbf16>
!pool = memref<?x64x1x656xi8>
!lists = memref<?x1x?xi32>
!keys = !attn.kv<heads = 1, dim = 576, bf16, page = 64>
!values = !attn.kv<heads = 1, dim = 512, bf16, page = 64>

func.func @sparse_decode(%q: !queries, %pool: !pool, %slots: !lists, %scale: f32,
                         %out: !results) {
  %all = attn.pooled_kv %pool record(#record) : !pool -> !keys
  %k = attn.indexed_kv %all[%slots] : !keys, !lists
  %v = attn.kv_slice %k : !keys -> !values
  attn.decode %q, %k, %v scale(%scale) into %out : !queries, !keys, !values -> !results
  return
}
