// RUN: attn-opt %s --attn-allocate-smem --split-input-file --verify-diagnostics | FileCheck %s

#schedule = #attn.schedule<tile = [16, 16], kv_warps = 4>
!wide = !attn_gpu.ring<2 of <16x64xf16>>
!narrow = !attn_gpu.ring<1 of <8x16xf16>>
!padded = !attn_gpu.stack<3 of <8x16xf32>>

// The largest kernel takes the whole budget.
module attributes {attn.target = #attn.target<"sm_80", smem_budget = 16384>} {

// Eleven blocks, each with the driver's 1 KiB, just exceed a processor's 164.
// CHECK-LABEL: @ten_blocks
// CHECK-SAME: smem_bytes = 14243
attn_tile.kernel @ten_blocks()
    attributes {schedule = #attn.schedule<tile = [16, 16], occupancy = 10>} {
  attn_tile.yield
}

// CHECK-LABEL: @occupancy_within_the_budget
// CHECK-SAME: smem_bytes = 16384
attn_tile.kernel @occupancy_within_the_budget()
    attributes {schedule = #attn.schedule<tile = [16, 16], occupancy = 1>} {
  attn_tile.yield
}

// Each item starts at a multiple of 1024.
// CHECK-LABEL: @three_items
// CHECK-SAME: smem_bytes = 6144
attn_tile.kernel @three_items(%i: i32)
    attributes {schedule = #attn.schedule<tile = [16, 16], items = 3>} {
  %padded = attn_gpu.scratch "padded" : !padded
  %buffer = attn_gpu.pick %padded[%i] : !padded
  attn_tile.yield
}

// The strictest alignment comes first, so there are no gaps: 4096 + 256 + 3 x 8 x (16 + 4) x 4.
// CHECK-LABEL: @live_together
// CHECK-SAME: smem_bytes = 6272
// CHECK: "padded" at 4352
// CHECK: "narrow" at 4096
// CHECK: "wide" at 0
attn_tile.kernel @live_together(%i: i32) attributes {schedule = #schedule} {
  %padded = attn_gpu.scratch "padded" : !padded
  %narrow = attn_gpu.ring "narrow" : !narrow
  %wide = attn_gpu.ring "wide" : !wide
  %a = attn_gpu.acquire %wide : !wide
  %b = attn_gpu.acquire %narrow : !narrow
  %c = attn_gpu.pick %padded[%i] : !padded
  attn_gpu.release %narrow : !narrow
  attn_gpu.release %wide : !wide
}

// CHECK-LABEL: @one_after_the_other
// CHECK-SAME: smem_bytes = 4096
// CHECK: "wide" at 0
// CHECK: "padded" at 0
attn_tile.kernel @one_after_the_other(%i: i32) attributes {schedule = #schedule} {
  %wide = attn_gpu.ring "wide" : !wide
  %padded = attn_gpu.scratch "padded" : !padded
  %a = attn_gpu.acquire %wide : !wide
  attn_gpu.release %wide : !wide
  %b = attn_gpu.pick %padded[%i] : !padded
}

// The same order inside a loop shares nothing.
// CHECK-LABEL: @in_a_loop
// CHECK-SAME: smem_bytes = 6016
// CHECK: "wide" at 0
// CHECK: "padded" at 4096
attn_tile.kernel @in_a_loop(%i: i32) attributes {schedule = #schedule} {
  %wide = attn_gpu.ring "wide" : !wide
  %padded = attn_gpu.scratch "padded" : !padded
  scf.for %j = %i to %i step %i : i32 {
    %a = attn_gpu.acquire %wide : !wide
    attn_gpu.release %wide : !wide
    %b = attn_gpu.pick %padded[%i] : !padded
  }
}

// CHECK-LABEL: @a_ring_for_each_slice
// CHECK-SAME: smem_bytes = 16384
attn_tile.kernel @a_ring_for_each_slice() attributes {schedule = #schedule} {
  attn_tile.fork 4 {
  ^bb0(%slice: i32):
    %wide = attn_gpu.ring "wide" : !wide
    %a = attn_gpu.acquire %wide : !wide
    attn_tile.yield
  }
}

// CHECK-LABEL: @barriers
// CHECK-SAME: smem_bytes = 4128
// CHECK: "barriers" at 4096
attn_tile.kernel @barriers() attributes {schedule = #schedule} {
  %barriers = attn_gpu.scratch "barriers" : <4 of <1x1xi64>>
  %wide = attn_gpu.ring "wide" barriers(%barriers : !attn_gpu.stack<4 of <1x1xi64>>) : !wide
  %a = attn_gpu.acquire %wide : !wide
}

}

// -----

!ring = !attn_gpu.ring<2 of <16x64xf16>>
module attributes {attn.target = #attn.target<"sm_80", smem_budget = 8191>} {
// expected-error @below {{needs 8192 bytes of shared memory, but the budget is 8191}}
// expected-note @below {{k 2 x 2048 at 0, v 2 x 2048 at 4096}}
attn_tile.kernel @one_byte_short() attributes {schedule = #attn.schedule<tile = [16, 16]>} {
  %k = attn_gpu.ring "k" : !ring
  %v = attn_gpu.ring "v" : !ring
  %a = attn_gpu.acquire %k : !ring
  %b = attn_gpu.acquire %v : !ring
  attn_gpu.release %k : !ring
}
}

// -----

// expected-error @below {{the module has no attn.target; run attn-select-schedule first}}
attn_tile.kernel @no_target() attributes {schedule = #attn.schedule<tile = [16, 16]>} {
  attn_tile.yield
}

// -----

module attributes {attn.target = #attn.target<"sm_80", smem_budget = 8192>} {
attn_tile.kernel @foreign(%buffer: !attn_gpu.buffer<1x1xi32>)
    attributes {schedule = #attn.schedule<tile = [16, 16]>} {
  // expected-error @below {{uses shared memory that does not come straight from a ring or scratch}}
  %number = attn_gpu.get %buffer[0] : <1x1xi32>
}
}
