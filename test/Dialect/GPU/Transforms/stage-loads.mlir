// RUN: attn-opt %s --attn-stage-loads --split-input-file --verify-diagnostics | FileCheck %s

#fragment = #attn_gpu.layout<fragment, warps = 4>
!matrix = memref<?x64xf16>
!left = tensor<64x64xf16, #fragment>
!right = tensor<64x64xf16>
!acc = tensor<64x64xf32, #fragment>

// Only the ring that a loop fills has the schedule's depth.
// CHECK-LABEL: @sync
// CHECK: %[[A:.*]] = attn_gpu.ring "a" : <1 of <64x64xf16>>
// CHECK-NEXT: attn_gpu.fill %[[A]], %arg0
// CHECK-NEXT: %[[LEFT:.*]] = attn_gpu.acquire %[[A]]
// CHECK-NEXT: %[[B:.*]] = attn_gpu.ring "b" : <3 of <64x64xf16>>
// CHECK-NEXT: scf.for
// CHECK-NEXT: attn_gpu.fill %[[B]], %arg1
// CHECK-NEXT: %[[RIGHT:.*]] = attn_gpu.acquire %[[B]]
// CHECK-NEXT: attn_gpu.mma %[[LEFT]], %[[RIGHT]]
// CHECK-NEXT: attn_gpu.release %[[B]]
// CHECK-NEXT: scf.yield
// CHECK-NEXT: }
// CHECK-NEXT: attn_gpu.release %[[A]]
attn_tile.kernel @sync(%a: !matrix {attn.name = "a"}, %b: !matrix {attn.name = "b"}, %i: i32,
                       %zero: !acc)
    attributes {schedule = #attn.schedule<tile = [64, 64], row_warps = 4, depth = 3>} {
  %x = attn_tile.load %a[%i, %i] box [64, 64] rows %i to %i : !matrix -> !left
  %sum = scf.for %j = %i to %i step %i iter_args(%acc = %zero) -> !acc : i32 {
    %y = attn_tile.load %b[%j, %i] box [64, 64] rows %i to %i : !matrix -> !right
    %next = attn_tile.dot %x, %y, %acc : !left, !right -> !acc
    scf.yield %next : !acc
  }
}

// The buffer is in use until the await, which passes work that does not need the product.
// CHECK-LABEL: @wgmma
// CHECK: %[[LEFT:.*]] = attn_tile.load %arg0
// CHECK: %[[PENDING:.*]] = attn_gpu.mma_async %[[LEFT]]
// CHECK-NEXT: attn_tile.reduce max
// CHECK-NEXT: %[[DONE:.*]] = attn_gpu.await %[[PENDING]]
// CHECK-NEXT: attn_gpu.release
// CHECK-NEXT: attn_tile.reduce add %[[DONE]]
attn_tile.kernel @wgmma(%a: !matrix, %i: i32, %acc: !acc)
    attributes {schedule = #attn.schedule<tile = [64, 64], row_warps = 4, mma = wgmma,
                                          query = registers>} {
  %x = attn_tile.load %a[%i, %i] box [64, 64] rows %i to %i : !matrix -> !left
  %y = attn_tile.load %a[%i, %i] box [64, 64] rows %i to %i : !matrix -> !right
  %product = attn_tile.dot %x, %y, %acc : !left, !right -> !acc
  %unrelated = attn_tile.reduce max %acc : !acc -> tensor<64x1xf32, #fragment>
  %related = attn_tile.reduce add %product : !acc -> tensor<64x1xf32, #fragment>
}

// -----

!own = tensor<8x16xf32, #attn_gpu.layout<transposed>>
!shared = tensor<8x16xf32, #attn_gpu.layout<linear, warps = 2, lanes = 4>>

// CHECK-LABEL: @slices
// CHECK: %[[STACK:.*]] = attn_gpu.scratch "slice results" : <2 of <8x16xf32>>
// CHECK: attn_tile.fork 2 {
// CHECK-NEXT: ^bb0(%[[SLICE:.*]]: i32):
// CHECK-NEXT: %[[SLOT:.*]] = attn_gpu.pick %[[STACK]][%[[SLICE]]]
// CHECK-NEXT: attn_gpu.write %arg0, %[[SLOT]]
// CHECK-COUNT-2: attn_gpu.read
attn_tile.kernel @slices(%x: !own)
    attributes {schedule = #attn.schedule<tile = [8, 16], kv_warps = 2>} {
  %first = attn_tile.fork 2 -> !shared {
  ^bb0(%slice: i32):
    attn_tile.yield %x : !own
  } combine {
  ^bb0(%a: !shared, %b: !shared):
    attn_tile.yield %a : !shared
  }
}

// -----

!left = tensor<16x16xf16, #attn_gpu.layout<fragment>>
!acc = tensor<16x16xf32, #attn_gpu.layout<fragment>>
attn_tile.kernel @computed(%a: !left, %b: tensor<16x16xf16>, %acc: !acc)
    attributes {schedule = #attn.schedule<tile = [16, 16]>} {
  // expected-error @below {{needs its right operand straight from a load}}
  %c = attn_tile.dot %a, %b, %acc : !left, tensor<16x16xf16> -> !acc
}

// -----

attn_tile.kernel @odd_rows(%m: memref<?x16xf16>, %i: i32, %a: tensor<16x4xf16>, %acc: tensor<16x16xf32>)
    attributes {schedule = #attn.schedule<tile = [16, 16]>} {
  // expected-error @below {{cannot be staged}}
  %b = attn_tile.load %m[%i, %i] box [4, 16] rows %i to %i : memref<?x16xf16> -> tensor<4x16xf16>
  %c = attn_tile.dot %a, %b, %acc : tensor<16x4xf16>, tensor<4x16xf16> -> tensor<16x16xf32>
}

// -----

#fragment = #attn_gpu.layout<fragment>
!packed = memref<?x8x8xf16, strided<[8, ?, 1]>>
!left = tensor<16x16xf16, #fragment>
!right = tensor<16x64xf16>
!acc = tensor<16x64xf32, #fragment>

// Panels are no wider than the runs of a row in global memory.
// CHECK-LABEL: @runs
// CHECK: attn_gpu.ring "arg0" : <1 of <16x64xf16, panel = 16>>
attn_tile.kernel @runs(%a: !packed, %i: i32, %left: !left, %acc: !acc)
    attributes {schedule = #attn.schedule<tile = [16, 16]>} {
  %x = attn_tile.load %a[%i, %i, %i] box [16, 8, 8] column_dims 2 rows %i to %i : !packed -> !right
  %sum = attn_tile.dot %left, %x, %acc : !left, !right -> !acc
}
