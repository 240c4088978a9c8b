// RUN: attn-opt %s --convert-attn-gpu-to-nvvm | FileCheck %s

!stack = !attn_gpu.stack<1 of <16x16xf16>>
!buffer = !attn_gpu.buffer<16x16xf16>
!tile = tensor<8x16xf16, #attn_gpu.layout<linear, lanes = 4>>
!packed = memref<?x4x4xf16, strided<[?, ?, 1]>>
!by_columns = memref<?x16xf16, strided<[1, ?]>>
#schedule = #attn.schedule<tile = [16, 16]>

module attributes {attn.target = #attn.target<"sm_80", smem_budget = 49152>} {

// Runs of four columns are copied 8 bytes at a time.
// CHECK-LABEL: gpu.module @short_runs
// CHECK-COUNT-2: cp.async.ca.shared.global [$0], [$1], 8, $2
// CHECK-NOT: cp.async
attn_tile.kernel @short_runs(%a: !packed, %i: i32)
    attributes {schedule = #schedule, smem_bytes = 512} {
  %stack = attn_gpu.scratch "a" at 0 : !stack
  %buffer = attn_gpu.pick %stack[%i] : !stack
  attn_gpu.copy %buffer, %a[%i, %i, %i] box [16, 4, 4] column_dims 2 rows %i to %i warps 1
      : !packed -> !buffer
}

// Only a range of rows that starts inside a chunk needs single elements.
// CHECK-LABEL: gpu.module @transposed
// CHECK: scf.if
// CHECK-COUNT-8: ld.global.b16
// CHECK: } else {
// CHECK: cp.async.cg.shared.global [$0], [$1], 16, $2
attn_tile.kernel @transposed(%a: !by_columns, %i: i32)
    attributes {schedule = #schedule, smem_bytes = 512} {
  %stack = attn_gpu.scratch "a" at 0 : !stack
  %buffer = attn_gpu.pick %stack[%i] : !stack
  attn_gpu.copy %buffer, transposed %a[%i, %i] box [16, 16] rows %i to %i warps 1
      : !by_columns -> !buffer
}

// CHECK-LABEL: gpu.module @registers
// CHECK-COUNT-4: ld.global.b16
// CHECK-COUNT-4: st.global.b16
// CHECK: st.global.v2.b32
attn_tile.kernel @registers(%a: memref<?x16xf16> {attn.unaligned}, %b: !by_columns, %c: !packed,
                            %i: i32)
    attributes {schedule = #schedule, smem_bytes = 0} {
  %x = attn_tile.load %a[%i, %i] box [8, 16] rows %i to %i : memref<?x16xf16> -> !tile
  attn_tile.store %x, %b[%i, %i] box [8, 16] rows %i to %i : !tile -> !by_columns
  attn_tile.store %x, %c[%i, %i, %i] box [8, 4, 4] column_dims 2 rows %i to %i : !tile -> !packed
}

}
