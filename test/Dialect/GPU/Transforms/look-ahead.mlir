// RUN: attn-compile %s --target=sm_90a --stop-after=attn-look-ahead -o - 2>/dev/null | FileCheck %s

!tokens = memref<?x64x128xbf16>
!pool = memref<?x16x1x128xbf16>
!lists = memref<?x1x?xi32>
!kv = !attn.kv<heads = 1, dim = 128, bf16, page = 16>

// A crew fills the ring. It asks for the tiles two steps ahead, and so for one before its loop,
// and reads each step's part of the list a step early.
// CHECK: attn_gpu.roles
// CHECK: crew
// CHECK: attn_gpu.prefetch
// CHECK: scf.for {{.*}} iter_args(%[[ENTRIES:[^ ]*]] = {{.*}} -> (tensor<64x1xi32
// CHECK: %[[NEXT:.*]] = attn_tile.map -> tensor<64x1xi32
// CHECK: attn_tile.map %[[ENTRIES]]
// CHECK-DAG: attn_gpu.prefetch
// CHECK-DAG: attn_gpu.fill
// CHECK: scf.yield %[[NEXT]]
func.func @listed(%q: !tokens, %pool: !pool, %lists: !lists, %scale: f32, %out: !tokens) {
  %all = attn.pooled_kv %pool : !pool -> !kv
  %k = attn.indexed_kv %all[%lists] : !kv, !lists
  attn.decode %q, %k, %k scale(%scale) into %out
      {schedule = #attn.schedule<tile = [64, 64], row_warps = 4, mma = wgmma, depth = 2,
                                 load = gather, ahead = 2>} : !tokens, !kv, !kv -> !tokens
  return
}
