// RUN: attn-opt %s --attn-rotate-loop --attn-share-scores --verify-diagnostics

// expected-remark @below {{'overlap' has no effect}}
attn_tile.kernel @overlap()
    attributes {schedule = #attn.schedule<tile = [64, 64], row_warps = 4, mma = wgmma, load = tma,
                                          overlap = true>} {
  attn_tile.yield
}

// expected-remark @below {{'share_scores' has no effect}}
attn_tile.kernel @share()
    attributes {schedule = #attn.schedule<tile = [64, 64], row_warps = 4, col_warps = 2,
                                          mma = wgmma, load = tma, share_scores = true>} {
  attn_gpu.roles { attn_tile.yield } helpers { attn_tile.yield }
}
