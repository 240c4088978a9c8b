// RUN: attn-opt %s --convert-attn-gpu-to-nvvm --split-input-file --verify-diagnostics

module attributes {attn.target = #attn.target<"sm_80", smem_budget = 49152>} {
// expected-error @below {{run attn-allocate-smem first}}
attn_tile.kernel @k(%x: f32)
    attributes {schedule = #attn.schedule<tile = [32, 16], row_warps = 2>} {
  attn_tile.yield
}
}

// -----

module attributes {attn.target = #attn.target<"sm_80", smem_budget = 49152>} {
attn_tile.kernel @k(%x: f32)
    attributes {schedule = #attn.schedule<tile = [32, 16], row_warps = 2>, smem_bytes = 0} {
  // expected-error @below {{gives a tile without a layout}}
  %tile = attn_tile.splat %x : tensor<32x16xf32>
}
}

// -----

#fragment = #attn_gpu.layout<fragment, warps = 2>
module attributes {attn.target = #attn.target<"sm_80", smem_budget = 49152>} {
attn_tile.kernel @k(%x: f32)
    attributes {schedule = #attn.schedule<tile = [32, 16], row_warps = 2>, smem_bytes = 0} {
  %tile = attn_tile.splat %x : tensor<32x16xf32, #fragment>
  // expected-error @below {{cannot be done within a warp in this layout}}
  %row = attn_tile.reduce add %tile : tensor<32x16xf32, #fragment> -> tensor<1x16xf32, #fragment>
}
}

// -----

#linear = #attn_gpu.layout<linear, warps = 2, lanes = 4>
module attributes {attn.target = #attn.target<"sm_80", smem_budget = 49152>} {
attn_tile.kernel @k(%x: f32)
    attributes {schedule = #attn.schedule<tile = [32, 16], row_warps = 2>, smem_bytes = 0} {
  %tile = attn_tile.splat %x : tensor<32x16xf32, #linear>
  // expected-error @below {{would move columns between threads}}
  %half = attn_tile.slice %tile[8] : tensor<32x16xf32, #linear> -> tensor<32x8xf32, #linear>
}
}

// -----

module attributes {attn.target = #attn.target<"sm_80", smem_budget = 49152>} {
attn_tile.kernel @k(%x: f32, %out: memref<f32>)
    attributes {schedule = #attn.schedule<tile = [32, 16], row_warps = 2>, smem_bytes = 0} {
  // expected-error @below {{cannot use a buffer in a kernel}}
  memref.store %x, %out[] : memref<f32>
}
}
