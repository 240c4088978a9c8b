// RUN: attn-opt %s --verify-roundtrip | attn-opt | FileCheck %s

!matrix = memref<?x64xf16>
!buffer = !attn_gpu.buffer<64x64xf16>
!ring = !attn_gpu.ring<2 of <64x64xf16>>
!barriers = !attn_gpu.stack<4 of <1x1xi64>>
!acc = tensor<64x64xf32, #attn_gpu.layout<fragment, warps = 4>>

// CHECK-DAG: #fragment = #attn_gpu.layout<fragment, warps = 4>
// CHECK-DAG: #linear = #attn_gpu.layout<linear, warps = 2, lanes = 16>
// CHECK-DAG: #lanes = #attn_gpu.layout<lanes>
// CHECK: !attn_gpu.buffer<16x128xbf16, interleaved>
func.func private @types(tensor<8x64xf32, #attn_gpu.layout<linear, warps = 2, lanes = 16>>,
                         tensor<4x1xi32, #attn_gpu.layout<lanes>>,
                         !attn_gpu.buffer<16x128xbf16, interleaved>)

// CHECK-LABEL: @rings
// CHECK: %0 = attn_gpu.scratch "barriers" at 16384 : <4 of <1x1xi64>>
// CHECK: %1 = attn_gpu.ring "a" at 0 barriers(%0 : !attn_gpu.stack<4 of <1x1xi64>>) : <2 of <64x64xf16>>
// CHECK: attn_gpu.fill %1, %arg0[%arg1, %arg1] box [64, 64] rows %arg1 to %arg1 if %arg2
// CHECK: attn_gpu.reserve %1
// CHECK: attn_gpu.publish %1
// CHECK: attn_gpu.acquire %1
// CHECK: attn_gpu.release %1
func.func @rings(%a: !matrix, %i: i32, %more: i1) {
  %barriers = attn_gpu.scratch "barriers" at 16384 : !barriers
  %ring = attn_gpu.ring "a" at 0 barriers(%barriers : !barriers) : !ring
  attn_gpu.fill %ring, %a[%i, %i] box [64, 64] rows %i to %i if %more : !matrix -> !ring
  %free = attn_gpu.reserve %ring : !ring
  attn_gpu.publish %ring : !ring
  %full = attn_gpu.acquire %ring : !ring
  attn_gpu.release %ring : !ring
  return
}

// CHECK-LABEL: @copies
// CHECK: attn_gpu.copy %arg1, {{.*}} warps 4 streaming
// CHECK: %0 = attn_gpu.tensor_map %arg0 sizes[%arg4, %arg4] strides[%arg4] box [64, 64] swizzle 128
// CHECK: %1 = attn_gpu.pick %arg2[%arg3]
// CHECK: attn_gpu.init_barrier %1, 1
// CHECK: attn_gpu.bulk_copy %arg1, {{.*}} signal %1 map %0
// CHECK: attn_gpu.wait %1, %arg3
// CHECK: attn_gpu.arrive %1
func.func @copies(%a: !matrix, %buffer: !buffer, %barriers: !barriers, %i: i32, %n: index) {
  attn_gpu.copy %buffer, %a[%i, %i] box [64, 64] rows %i to %i warps 4 streaming
      : !matrix -> !buffer
  %map = attn_gpu.tensor_map %a sizes [%n, %n] strides [%n] box [64, 64] swizzle 128 : !matrix
  %barrier = attn_gpu.pick %barriers[%i] : !barriers
  attn_gpu.init_barrier %barrier, 1
  attn_gpu.bulk_copy %buffer, %a[%i, %i] box [64, 64] rows %i to %i signal %barrier map %map
      : !matrix -> !buffer
  attn_gpu.wait %barrier, %i
  attn_gpu.arrive %barrier
  return
}

// CHECK-LABEL: @products
// CHECK: %0 = attn_gpu.read %arg1 : <64x64xf32> -> tensor<64x64xf32, #fragment>
// CHECK: %1 = attn_gpu.mma %arg0, transposed %arg0, %0
// CHECK: %2 = attn_gpu.mma_async %arg0, %arg0, %1
// CHECK: %3 = attn_gpu.await %2 leaving 1 : <tensor<64x64xf32, #fragment>>
// CHECK: attn_gpu.write %3, %arg1
func.func @products(%x: !buffer, %wide: !attn_gpu.buffer<64x64xf32>) {
  %acc = attn_gpu.read %wide : <64x64xf32> -> !acc
  %sum = attn_gpu.mma %x, transposed %x, %acc : !buffer, !buffer -> !acc
  %pending = attn_gpu.mma_async %x, %x, %sum : !buffer, !buffer -> !acc
  %done = attn_gpu.await %pending leaving 1 : <!acc>
  attn_gpu.write %done, %wide : !acc -> <64x64xf32>
  return
}

// CHECK-LABEL: @roles
// CHECK: attn_gpu.roles {
// CHECK: attn_gpu.take_turn among 2
// CHECK: attn_gpu.get %arg0[3]
// CHECK: attn_gpu.pass_turn among 2 only 1
// CHECK: } helpers {
// CHECK: %[[ITEM:.*]] = attn_gpu.claim %arg1
// CHECK: attn_gpu.put %[[ITEM]], %arg0[3]
func.func @roles(%message: !attn_gpu.buffer<16x1xi32>, %counter: memref<1xi32>) {
  attn_gpu.roles {
    attn_gpu.take_turn among 2
    %item = attn_gpu.get %message[3] : <16x1xi32>
    attn_gpu.pass_turn among 2 only 1
  } helpers {
    %item = attn_gpu.claim %counter : memref<1xi32>
    attn_gpu.put %item, %message[3] : <16x1xi32>
  }
  return
}
