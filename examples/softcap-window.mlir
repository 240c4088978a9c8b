// Gemma-2's local layers, with ALiBi thrown in: a sliding window, and a score
// region that caps each score and reads a buffer of the caller's.

!tokens = memref<?x8x256xbf16, strided<[?, ?, 1]>>
!pool = memref<?x16x4x256xbf16, strided<[?, ?, ?, 1]>>
!table = memref<?x?xi32>
!kv = !attn.kv<heads = 4, dim = 256, bf16, page = 16>

func.func @softcap_window(%q: !tokens, %q_starts: memref<?xi32>, %k_pool: !pool,
                          %v_pool: !pool, %table: !table,
                          %lengths: memref<?xi32>, %scale: f32, %cap: f32,
                          %slopes: memref<8xf32>, %left: i32, %out: !tokens) {
  %right = arith.constant 0 : i32
  %k = attn.paged_kv %k_pool[%table] lengths(%lengths) : !pool, !table -> !kv
  %v = attn.paged_kv %v_pool[%table] lengths(%lengths) : !pool, !table -> !kv
  attn.prefill %q starts(%q_starts), %k, %v scale(%scale) window(%left, %right)
      into %out : !tokens, !kv, !kv -> !tokens
  score(%s: f32, %seq: i32, %head: i32, %qpos: i32, %kpos: i32) {
    %ratio = arith.divf %s, %cap : f32
    %tanh = math.tanh %ratio : f32
    %capped = arith.mulf %tanh, %cap : f32
    %index = arith.index_cast %head : i32 to index
    %slope = memref.load %slopes[%index] : memref<8xf32>
    %offset = arith.subi %kpos, %qpos : i32
    %distance = arith.sitofp %offset : i32 to f32
    %biased = math.fma %slope, %distance, %capped : f32
    attn.yield %biased : f32
  }
  return
}
