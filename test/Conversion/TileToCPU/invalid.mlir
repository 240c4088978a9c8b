// RUN: attn-opt %s --convert-attn-tile-to-cpu --split-input-file --verify-diagnostics

attn_tile.kernel @odd_columns(%x: f32)
    attributes {schedule = #attn.schedule<tile = [16, 16]>} {
  // expected-error @below {{a tile on the CPU has one column or a multiple of 8}}
  %tile = attn_tile.splat %x : tensor<8x12xf32>
}

// -----

attn_tile.kernel @foreign_op(%x: f32, %out: memref<f32>)
    attributes {schedule = #attn.schedule<tile = [16, 16]>} {
  // expected-error @below {{'memref.store' op is not supported in a kernel for the CPU}}
  memref.store %x, %out[] : memref<f32>
}

// -----

attn_tile.kernel @softmax(%x: f32)
    attributes {schedule = #attn.schedule<tile = [16, 16]>} {
  %tile = attn_tile.splat %x : tensor<8x8xf32>
  %base = attn_tile.splat %x : tensor<8x1xf32>
  // expected-error @below {{run attn-expand-softmax first}}
  %p, %acc, %top, %sums = attn_tile.softmax_step %tile scale(%x), %tile, %base, %tile
      : tensor<8x8xf32>, tensor<8x8xf32>, tensor<8x1xf32>, tensor<8x8xf32>
}

// -----

// expected-error @below {{a kernel takes scalars and strided memrefs, not 'tensor<8x8xf32>'}}
attn_tile.kernel @tile_argument(%x: tensor<8x8xf32>)
    attributes {schedule = #attn.schedule<tile = [16, 16]>} {
  attn_tile.yield
}

// -----

attn_tile.kernel @chosen_buffer(%c: i1, %a: memref<f32>, %b: memref<f32>)
    attributes {schedule = #attn.schedule<tile = [16, 16]>} {
  %either = arith.select %c, %a, %b : memref<f32>
  // expected-error @below {{needs a buffer that is an argument of the kernel}}
  %x = attn_tile.fetch %either[] : memref<f32>
}
