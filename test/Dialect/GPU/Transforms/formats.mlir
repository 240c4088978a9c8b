// RUN: attn-opt %s --attn-assign-layouts --attn-stage-loads --attn-specialize-warps \
// RUN:   --mlir-print-local-scope | FileCheck %s
// RUN: sed 's/widen = 1/widen = 2/' %s \
// RUN:   | attn-opt --attn-assign-layouts --attn-stage-loads --attn-specialize-warps \
// RUN:   | FileCheck %s --check-prefix=TWO

!halves = memref<?x32xbf16>
!bytes = memref<?x32xi8>
!floats = memref<?x32xf32>

// Bytes stay in the ring. Only the tiles that share their columns are stretched.
// CHECK-LABEL: @sync
// CHECK-NOT: tensor<16x32xi8
// CHECK: attn_gpu.mma {{.*}} : tensor<16x32xbf16, #attn_gpu.layout<fragment, stretch = 2>>,
// CHECK-SAME: buffer<16x32xi8> -> tensor<16x16xf32, #attn_gpu.layout<fragment>>
// CHECK: attn_gpu.mma {{.*}} : tensor<16x16xbf16, #attn_gpu.layout<fragment>>,
// CHECK-SAME: buffer<16x32xi8> -> tensor<16x32xf32, #attn_gpu.layout<fragment, stretch = 2>>
// CHECK: attn_tile.reduce {{.*}} -> tensor<16x1xf32, #attn_gpu.layout<fragment>>
attn_tile.kernel @sync(%a: !halves, %b: !bytes, %i: i32, %x: f32)
    attributes {schedule = #attn.schedule<tile = [16, 16], query = registers>} {
  %q = attn_tile.load %a[%i, %i] box [16, 32] rows %i to %i : !halves -> tensor<16x32xbf16>
  %stored = attn_tile.load %b[%i, %i] box [16, 32] rows %i to %i : !bytes -> tensor<16x32xi8>
  %k = attn_tile.convert %stored : tensor<16x32xi8> -> tensor<16x32xbf16>
  %zero = attn_tile.splat %x : tensor<16x16xf32>
  %s = attn_tile.dot %q, transposed %k, %zero
      : tensor<16x32xbf16>, tensor<16x32xbf16> -> tensor<16x16xf32>
  %p = attn_tile.convert %s : tensor<16x16xf32> -> tensor<16x16xbf16>
  %acc = attn_tile.splat %x : tensor<16x32xf32>
  %o = attn_tile.dot %p, %k, %acc : tensor<16x16xbf16>, tensor<16x32xbf16> -> tensor<16x32xf32>
  %top = attn_tile.reduce max %o : tensor<16x32xf32> -> tensor<16x1xf32>
}

// CHECK-LABEL: @f32
// CHECK: %[[SCORES:.*]] = attn_gpu.fma
// CHECK: %[[RING:.*]] = attn_gpu.ring {{.*}} : <1 of <16x1xf32>>
// CHECK: %[[SCALES:.*]] = attn_gpu.read {{.*}} -> tensor<1x16xf32, #attn_gpu.layout<transposed>>
// CHECK-NEXT: attn_gpu.release %[[RING]]
// CHECK-NEXT: attn_tile.map %[[SCORES]], %[[SCALES]]
attn_tile.kernel @f32(%a: !floats, %i: i32, %x: f32)
    attributes {schedule = #attn.schedule<tile = [8, 16], mma = swapped>} {
  %q = attn_tile.load %a[%i, %i] box [8, 32] rows %i to %i : !floats -> tensor<8x32xf32>
  %k = attn_tile.load %a[%i, %i] box [16, 32] rows %i to %i : !floats -> tensor<16x32xf32>
  %zero = attn_tile.splat %x : tensor<8x16xf32>
  %s = attn_tile.dot %q, transposed %k, %zero
      : tensor<8x32xf32>, tensor<16x32xf32> -> tensor<8x16xf32>
  %column = attn_tile.load %a[%i, %i] box [16, 1] rows %i to %i : !floats -> tensor<16x1xf32>
  %row = attn_tile.as_row %column : tensor<16x1xf32> -> tensor<1x16xf32>
  %scaled = attn_tile.map %s, %row : tensor<8x16xf32>, tensor<1x16xf32> -> tensor<8x16xf32> {
  ^bb0(%score: f32, %scale: f32, %r: i32, %c: i32):
    %product = arith.mulf %score, %scale : f32
    attn_tile.yield %product : f32
  }
}

// For wgmma, a role of its own moves each tile from one ring to the other.
// CHECK-LABEL: @wgmma
// CHECK: %[[BYTES:.*]] = attn_gpu.ring "b" {{.*}} : <1 of <64x32xi8>>
// CHECK: %[[WIDE:.*]] = attn_gpu.ring "b widened" {{.*}} : <2 of <64x32xbf16>>
// CHECK: attn_gpu.roles
// CHECK-NOT: %[[BYTES]]
// CHECK: attn_gpu.acquire %[[WIDE]]
// CHECK-NEXT: attn_gpu.mma_async
// CHECK: crew
// CHECK: %[[FROM:.*]] = attn_gpu.acquire %[[BYTES]]
// CHECK-NEXT: %[[TO:.*]] = attn_gpu.reserve %[[WIDE]]
// CHECK-NEXT: attn_gpu.widen %[[FROM]], %[[TO]]
// CHECK-NEXT: attn_gpu.release %[[BYTES]]
// CHECK-NEXT: attn_gpu.publish %[[WIDE]]
// CHECK: helpers
// CHECK: attn_gpu.fill %[[BYTES]]
// With a second buffer, the release can wait.
// TWO: attn_gpu.widen
// TWO-NEXT: attn_gpu.publish
// TWO-NEXT: attn_gpu.release
attn_tile.kernel @wgmma(%a: !halves, %b: !bytes {attn.name = "b"}, %out: !floats, %i: i32, %x: f32)
    attributes {schedule = #attn.schedule<tile = [64, 64], row_warps = 4, mma = wgmma, depth = 2,
                                          load = tma, widen = 1>} {
  attn_tile.for_work %item in %i {
    %zero = attn_tile.splat %x : tensor<64x32xf32>
    %p = attn_tile.load %a[%i, %i] box [64, 32] rows %i to %i : !halves -> tensor<64x64xbf16>
    %sum = scf.for %j = %item to %i step %i iter_args(%acc = %zero) -> tensor<64x32xf32> : i32 {
      %stored = attn_tile.load %b[%j, %i] box [64, 32] rows %i to %i : !bytes -> tensor<64x32xi8>
      %v = attn_tile.convert %stored : tensor<64x32xi8> -> tensor<64x32xbf16>
      %next = attn_tile.dot %p, %v, %acc
          : tensor<64x64xbf16>, tensor<64x32xbf16> -> tensor<64x32xf32>
      scf.yield %next : tensor<64x32xf32>
    }
    attn_tile.store %sum, %out[%i, %i] box [64, 32] rows %i to %i : tensor<64x32xf32> -> !floats
  }
}
