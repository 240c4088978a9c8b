// RUN: attn-compile %s --target=sm_90a --stop-after=attn-share-scores -o - 2>/dev/null | FileCheck %s
// RUN: attn-compile %s --target=sm_90a --stop-after=attn-lower-sync -o - 2>/dev/null \
// RUN:   | FileCheck %s --check-prefix=FENCED

// FENCED: attn_gpu.write %{{.*}} : tensor<64x64xbf16
// FENCED-NOT: attn_gpu.barrier
// FENCED: nvvm.fence.proxy {{.*}}
// FENCED-NEXT: attn_gpu.barrier "written"

!q = memref<?x64x576xbf16>
!out = memref<?x64x512xbf16>
!pool = memref<?x64x1x576xbf16>
!k = !attn.kv<heads = 1, dim = 576, bf16, page = 64>
!v = !attn.kv<heads = 1, dim = 512, bf16, page = 64>

// CHECK: attn_gpu.scratch "shared scores" : <1 of <64x64xbf16>>
// The first set multiplies from its registers while the others take the weights.
// CHECK: scf.if {{.*}} -> (tensor<64x512xf32
// CHECK-NEXT: scf.for
// CHECK: %[[K:.*]] = attn_gpu.acquire
// CHECK: attn_gpu.mma_async %{{.*}}, transposed %[[K]]
// CHECK: attn_gpu.barrier "free"
// CHECK: attn_gpu.write %[[W:.*]], %[[P:.*]] : tensor<64x64xbf16
// CHECK: attn_gpu.mma_async %[[W]], %[[K]]
// CHECK-NEXT: attn_gpu.barrier "written"
// CHECK: } else {
// CHECK-NEXT: scf.for
// CHECK-NEXT: %[[K:.*]] = attn_gpu.acquire
// CHECK-NEXT: attn_gpu.barrier "free"
// CHECK-NEXT: attn_gpu.barrier "written"
// CHECK-NEXT: attn_gpu.read
// CHECK: attn_gpu.mma_async %[[P]], %[[K]], {{.*}} -> tensor<64x512xf32, {{.*}} parts = 2>>
// CHECK: attn_gpu.release
// The sums are sent once, after both parts of the loop.
// CHECK-COUNT-2: scf.for
// CHECK-NOT: attn_gpu.write {{.*}} tensor<64x8xf32
// CHECK: attn_gpu.release
// CHECK: attn_gpu.barrier "free"
// CHECK: attn_gpu.write {{.*}} tensor<64x8xf32
func.func @mla(%q: !q, %pool: !pool, %table: memref<?x?xi32>, %lengths: memref<?xi32>,
               %scale: f32, %out: !out) {
  %k = attn.paged_kv %pool[%table] lengths(%lengths) : !pool, memref<?x?xi32> -> !k
  %v = attn.kv_slice %k : !k -> !v
  attn.decode %q, %k, %v scale(%scale) into %out
      {schedule = #attn.schedule<tile = [64, 64], row_warps = 4, col_warps = 2, mma = wgmma,
                                 load = tma, rescale = lazy, share_scores = true>}
      : !q, !k, !v -> !out
  return
}
