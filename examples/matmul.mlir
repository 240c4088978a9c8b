// Not attention: C = A B for A of 256 columns and B of 128, written directly in
// the internal attn_tile dialect. The passes that pipeline attention and put it
// on tensor cores know nothing that this program lacks.

!a = memref<?x256xbf16>
!b = memref<256x128xbf16>
!c = memref<?x128xf32>

attn_tile.kernel @matmul_rows(%a: !a {attn.name = "a"}, %b: !b {attn.name = "b"},
                              %rows: i32, %tiles: i32, %c: !c)
    attributes {schedule = #attn.schedule<tile = [64, 128], row_warps = 4, depth = 3>} {
  %c0 = arith.constant 0 : i32
  %c32 = arith.constant 32 : i32
  %c64 = arith.constant 64 : i32
  %c256 = arith.constant 256 : i32
  %zero = arith.constant 0.0 : f32
  attn_tile.for_work %tile in %tiles {
    %row = arith.muli %tile, %c64 : i32
    %left = arith.subi %rows, %row : i32
    %init = attn_tile.splat %zero : tensor<64x128xf32>
    %sum = scf.for %k = %c0 to %c256 step %c32 iter_args(%acc = %init)
        -> tensor<64x128xf32> : i32 {
      %x = attn_tile.load %a[%row, %k] box [64, 32] rows %c0 to %left
          : !a -> tensor<64x32xbf16>
      %y = attn_tile.load %b[%k, %c0] box [32, 128] rows %c0 to %c32
          : !b -> tensor<32x128xbf16>
      %next = attn_tile.dot %x, %y, %acc
          : tensor<64x32xbf16>, tensor<32x128xbf16> -> tensor<64x128xf32>
      scf.yield %next : tensor<64x128xf32>
    }
    attn_tile.store %sum, %c[%row, %c0] box [64, 128] rows %c0 to %left
        : tensor<64x128xf32> -> !c
  }
}

func.func @matmul(%a: !a, %b: !b, %c: !c) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %rows = memref.dim %a, %c0 : !a
  %out_rows = memref.dim %c, %c0 : !c
  %same = arith.cmpi eq, %rows, %out_rows : index
  attn_tile.require %same, "'a' has {0} rows, but 'c' has {1}" (%rows, %out_rows)
  %tiles = arith.ceildivui %rows, %c64 : index
  %rows32 = arith.index_cast %rows : index to i32
  %tiles32 = arith.index_cast %tiles : index to i32
  attn_tile.launch @matmul_rows blocks(%tiles)
      ins(%a, %b, %rows32, %tiles32 : !a, !b, i32, i32) outs(%c : !c)
  return
}
