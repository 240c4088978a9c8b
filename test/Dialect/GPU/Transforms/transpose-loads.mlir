// RUN: attn-opt %s --attn-transpose-loads | FileCheck %s

!by_columns = memref<?x64xf16, strided<[1, ?]>>
!by_rows = memref<?x64xf16, strided<[?, 1]>>
!bytes = memref<?x64xi8, strided<[1, ?]>>
!left = tensor<16x32xf16>
!right = tensor<32x64xf16>
!acc = tensor<16x64xf32>

// CHECK-LABEL: @gains
attn_tile.kernel @gains(%a: !by_columns, %b: !bytes, %i: i32, %left: !left, %acc: !acc)
    attributes {schedule = #attn.schedule<tile = [16, 32]>} {
  // CHECK: %[[X:.*]] = attn_tile.load transposed %arg0{{.*}} -> tensor<64x32xf16>
  // CHECK: attn_tile.dot %arg3, transposed %[[X]]
  %x = attn_tile.load %a[%i, %i] box [32, 64] rows %i to %i : !by_columns -> !right
  %ax = attn_tile.dot %left, %x, %acc : !left, !right -> !acc

  // CHECK: attn_tile.load transposed %arg1
  // CHECK: %[[Y:.*]] = attn_tile.convert {{.*}} -> tensor<64x32xf16>
  // CHECK: attn_tile.dot %arg3, transposed %[[Y]]
  %stored = attn_tile.load %b[%i, %i] box [32, 64] rows %i to %i : !bytes -> tensor<32x64xi8>
  %y = attn_tile.convert %stored : tensor<32x64xi8> -> !right
  %by = attn_tile.dot %left, %y, %acc : !left, !right -> !acc
}

// CHECK-LABEL: @unchanged
// CHECK-NOT: transposed
attn_tile.kernel @unchanged(%a: !by_rows, %b: !by_columns {attn.unaligned}, %c: !by_columns,
                            %i: i32, %left: !left, %acc: !acc)
    attributes {schedule = #attn.schedule<tile = [16, 32]>} {
  %x = attn_tile.load %a[%i, %i] box [32, 64] rows %i to %i : !by_rows -> !right
  %ax = attn_tile.dot %left, %x, %acc : !left, !right -> !acc
  %y = attn_tile.load %b[%i, %i] box [32, 64] rows %i to %i : !by_columns -> !right
  %by = attn_tile.dot %left, %y, %acc : !left, !right -> !acc
  %z = attn_tile.load %c[%i, %i] box [32, 64] rows %i to %i : !by_columns -> !right
  attn_tile.store %z, %a[%i, %i] box [32, 64] rows %i to %i : !right -> !by_rows
}
