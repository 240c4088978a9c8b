// RUN: attn-opt %s --convert-attn-gpu-to-nvvm | FileCheck %s --implicit-check-not='tensor<'

!matrix = memref<?x16xf16>
!stack = !attn_gpu.stack<1 of <64x16xf16>>
!buffer = !attn_gpu.buffer<64x16xf16>
!acc = tensor<64x64xf32, #attn_gpu.layout<fragment, warps = 4>>

module attributes {attn.target = #attn.target<"sm_90a", smem_budget = 49152>} {

// A kernel takes one parameter block, and block i takes item i.
// CHECK-LABEL: gpu.module @copy
// CHECK: llvm.func @copy(%{{[^,]*}}: !llvm.ptr {{{.*}}llvm.byval
// CHECK-SAME: nvvm.kernel
// CHECK-SAME: nvvm.maxntid = array<i32: 128
// CHECK: nvvm.read.ptx.sreg.ctaid.x
// CHECK: cp.async
attn_tile.kernel @copy(%a: !matrix, %items: i32)
    attributes {schedule = #attn.schedule<tile = [64, 16], row_warps = 4>, smem_bytes = 2048} {
  %c0 = arith.constant 0 : i32
  %stack = attn_gpu.scratch "a" at 0 : !stack
  attn_tile.for_work %item in %items {
    %buffer = attn_gpu.pick %stack[%c0] : !stack
    attn_gpu.copy %buffer, %a[%item, %c0] box [64, 16] rows %c0 to %items warps 4
        : !matrix -> !buffer
  }
}

// Each warp multiplies 16 x 16 by 16 x 64, which is eight instructions.
// CHECK-LABEL: gpu.module @sync
// CHECK: nvvm.ldmatrix
// CHECK-COUNT-8: nvvm.mma.sync
// CHECK-NOT: nvvm.mma.sync
attn_tile.kernel @sync(%x: f32, %i: i32, %out: memref<?x64xf32>)
    attributes {schedule = #attn.schedule<tile = [64, 64], row_warps = 4>, smem_bytes = 2048} {
  %stack = attn_gpu.scratch "a" at 0 : !stack
  %buffer = attn_gpu.pick %stack[%i] : !stack
  %acc = attn_tile.splat %x : !acc
  %sum = attn_gpu.mma %buffer, transposed %buffer, %acc : !buffer, !buffer -> !acc
  attn_tile.store %sum, %out[%i, %i] box [64, 64] rows %i to %i : !acc -> memref<?x64xf32>
}

// CHECK-LABEL: gpu.module @asynchronous
// CHECK: nvvm.wgmma.fence.aligned
// CHECK: wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16
// CHECK: nvvm.wgmma.commit.group.sync.aligned
// CHECK: nvvm.wgmma.wait.group.sync.aligned 0
attn_tile.kernel @asynchronous(%x: f32, %i: i32, %out: memref<?x64xf32>)
    attributes {schedule = #attn.schedule<tile = [64, 64], row_warps = 4, mma = wgmma>,
                smem_bytes = 2048} {
  %stack = attn_gpu.scratch "a" at 0 : !stack
  %buffer = attn_gpu.pick %stack[%i] : !stack
  %acc = attn_tile.splat %x : !acc
  %pending = attn_gpu.mma_async %buffer, transposed %buffer, %acc : !buffer, !buffer -> !acc
  %sum = attn_gpu.await %pending : <!acc>
  attn_tile.store %sum, %out[%i, %i] box [64, 64] rows %i to %i : !acc -> memref<?x64xf32>
}

// CHECK-LABEL: func.func @host
// CHECK: attn_tile.launch @copy::@copy
func.func @host(%a: !matrix, %items: i32, %blocks: index) {
  attn_tile.launch @copy blocks(%blocks) ins(%a, %items : !matrix, i32)
  return
}

}
