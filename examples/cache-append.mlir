// What a decoder does before attention: rotate the new queries and keys, and
// append keys and values to an INT8 cache that finds its own scales. The two
// writes share one kernel.

!queries = memref<?x32x128xbf16, strided<[?, ?, 1]>>
!new = memref<?x8x128xbf16, strided<[?, ?, 1]>>
!pool = memref<?x16x8x128xi8, strided<[?, ?, ?, 1]>>
!scales = memref<?x16x8xf32>
!table = memref<?x?xi32>
!angles = memref<?x64xf32>

func.func @append(%q: !queries, %k: !new, %v: !new, %starts: memref<?xi32>,
                  %lengths: memref<?xi32>, %table: !table, %cos: !angles,
                  %sin: !angles, %k_pool: !pool, %k_scales: !scales,
                  %v_pool: !pool, %v_scales: !scales, %rotated_q: !queries) {
  %at = attn.next_positions %lengths starts(%starts) table(%table : !table)
  %rotation = attn.rotary %cos, %sin at %at : !angles
  attn.cache_write %k rotary(%rotation) into %k_pool[%at]
      token_scales(%k_scales : !scales) : !new -> !pool
  attn.cache_write %v into %v_pool[%at]
      token_scales(%v_scales : !scales) : !new -> !pool
  attn.rotate %q rotary(%rotation) into %rotated_q : !queries -> !queries
  return
}
