// RUN: attn-opt %s --convert-attn-gpu-to-nvvm | FileCheck %s

!list = memref<?xi32>
!one = tensor<1x1xi32, #attn_gpu.layout<linear, lanes = 1>>

module attributes {attn.target = #attn.target<"sm_90a", smem_budget = 0>} {

// Arithmetic comes before the wait, and a block without work waits too.
// CHECK-LABEL: gpu.module @implicit
// CHECK-NOT: nvvm.griddepcontrol
// CHECK: arith.divui %{{.*}}, %{{[0-9]+}} : i32
// CHECK: nvvm.griddepcontrol wait
// CHECK-NEXT: nvvm.griddepcontrol launch_dependents
// CHECK-NEXT: st.global{{.*}} -> ()
// CHECK-NEXT: }
// CHECK-NEXT: nvvm.griddepcontrol wait
attn_tile.kernel @implicit(%n: i32, %out: !list)
    attributes {schedule = #attn.schedule<tile = [1, 1]>, smem_bytes = 0} {
  attn_tile.for_work %item in %n {
    %i = arith.divui %item, %n : i32
    %tile = attn_tile.splat %i : !one
    attn_tile.store %tile, %out[%i] box [1] rows %i to %n : !one -> !list
  }
}

// A stale fetch bypasses L1, and does not stand in for the same one after the join.
// CHECK-LABEL: gpu.module @stale
// CHECK-NOT: nvvm.griddepcontrol
// CHECK: ld.relaxed.gpu.global
// CHECK: prefetch.global.L2
// CHECK: nvvm.griddepcontrol wait
// CHECK: ld.global
attn_tile.kernel @stale(%a: memref<?x64xf16>, %rows: !list, %n: i32, %out: !list)
    attributes {schedule = #attn.schedule<tile = [1, 1]>, smem_bytes = 0} {
  %guess = attn_tile.fetch stale %rows[%n] : !list
  attn_gpu.prefetch %a[%guess, %n] box [16, 64] rows %n to %n warps 1
      : memref<?x64xf16> -> tensor<16x64xf16>
  attn_tile.join
  %row = attn_tile.fetch %rows[%n] : !list
  %tile = attn_tile.splat %row : !one
  attn_tile.store %tile, %out[%n] box [1] rows %n to %n : !one -> !list
}

}
