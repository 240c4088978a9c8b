// RUN: attn-opt %s --attn-require-alignment --canonicalize | FileCheck %s

!rows = memref<?x64xf16, strided<[?, 1]>>
!dense = memref<?x64xf16>

attn_tile.kernel @copy(%a: !rows, %lengths: memref<?xi32>, %i: i32, %b: !dense)
    attributes {schedule = #attn.schedule<tile = [16, 64]>} {
  %n = attn_tile.fetch %lengths[%i] : memref<?xi32>
  %x = attn_tile.load %a[%i, %i] box [16, 64] rows %i to %n : !rows -> tensor<16x64xf16>
  attn_tile.store %x, %b[%i, %i] box [16, 64] rows %i to %n : tensor<16x64xf16> -> !dense
}

// Static strides, and buffers that are read by elements, need no check.
// CHECK-LABEL: func.func @host
// CHECK: attn_tile.require {{.*}} "the address of 'arg0' must be a multiple of 16, but is {0}"
// CHECK: attn_tile.require {{.*}} "stride 0 of 'arg0' must be a multiple of 8, but is {0}"
// CHECK-NOT: 'arg1'
// CHECK: attn_tile.require {{.*}} "the address of 'arg2'
// CHECK-NOT: attn_tile.require
// CHECK: attn_tile.launch
func.func @host(%a: !rows, %lengths: memref<?xi32>, %b: !dense, %blocks: index) {
  %i = arith.constant 0 : i32
  attn_tile.launch @copy blocks(%blocks) ins(%a, %lengths, %i : !rows, memref<?xi32>, i32)
      outs(%b : !dense)
  return
}

!packed = memref<?x16x4xf16, strided<[?, ?, 1]>>
!by_columns = memref<?x64xf16, strided<[1, ?]>>

attn_tile.kernel @layouts(%a: !rows {attn.unaligned}, %b: !by_columns, %c: !packed, %i: i32)
    attributes {schedule = #attn.schedule<tile = [16, 64]>} {
  %x = attn_tile.load %a[%i, %i] box [16, 64] rows %i to %i : !rows -> tensor<16x64xf16>
  attn_tile.store %x, %b[%i, %i] box [16, 64] rows %i to %i : tensor<16x64xf16> -> !by_columns
  attn_tile.store %x, %c[%i, %i, %i] box [16, 16, 4] column_dims 2 rows %i to %i
      : tensor<16x64xf16> -> !packed
}

// Only runs of adjacent elements are checked, and no more strictly than their length.
// CHECK-LABEL: func.func @other_layouts
// CHECK-NOT: 'arg{{[01]}}'
// CHECK: "the address of 'arg2' must be a multiple of 8, but is {0}"
// CHECK: "stride 0 of 'arg2' must be a multiple of 4, but is {0}"
// CHECK: "stride 1 of 'arg2' must be a multiple of 4, but is {0}"
func.func @other_layouts(%a: !rows, %b: !by_columns, %c: !packed, %i: i32, %blocks: index) {
  attn_tile.launch @layouts blocks(%blocks) ins(%a, %b, %c, %i : !rows, !by_columns, !packed, i32)
  return
}
