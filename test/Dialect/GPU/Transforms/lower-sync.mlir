// RUN: attn-opt %s --attn-lower-sync --split-input-file --verify-diagnostics | FileCheck %s

!matrix = memref<?x64xf16>
!ring = !attn_gpu.ring<2 of <16x64xf16>>

// CHECK-LABEL: @groups
// CHECK: attn_gpu.scratch "a" at 0 : <2 of <16x64xf16>>
// CHECK: attn_gpu.copy {{.*}} warps 4
// CHECK-NEXT: nvvm.cp.async.commit.group
// A fill that is switched off still commits a group, so the counts are static.
// CHECK: scf.if %arg2 {
// CHECK-NEXT: attn_gpu.copy
// CHECK-NEXT: }
// CHECK-NEXT: nvvm.cp.async.commit.group
// CHECK-NEXT: nvvm.cp.async.wait.group 1
// CHECK-NEXT: attn_gpu.barrier
// All warps must be done with the buffer before it is filled again.
// CHECK: attn_gpu.barrier
// CHECK: attn_gpu.copy
// CHECK: nvvm.cp.async.wait.group 1
// CHECK: nvvm.cp.async.wait.group 0
attn_tile.kernel @groups(%a: !matrix, %i: i32, %more: i1)
    attributes {schedule = #attn.schedule<tile = [64, 16], row_warps = 4>, smem_bytes = 4096} {
  %ring = attn_gpu.ring "a" at 0 : !ring
  attn_gpu.fill %ring, %a[%i, %i] box [16, 64] rows %i to %i : !matrix -> !ring
  attn_gpu.fill %ring, %a[%i, %i] box [16, 64] rows %i to %i if %more : !matrix -> !ring
  %first = attn_gpu.acquire %ring : !ring
  attn_gpu.release %ring : !ring
  attn_gpu.fill %ring, %a[%i, %i] box [16, 64] rows %i to %i : !matrix -> !ring
  %second = attn_gpu.acquire %ring : !ring
  %third = attn_gpu.acquire %ring : !ring
}

// CHECK-LABEL: @lone_warp
// CHECK: attn_gpu.copy {{.*}} warps 1 streaming
// CHECK: nvvm.bar.warp.sync
// CHECK-NOT: attn_gpu.barrier
attn_tile.kernel @lone_warp(%a: !matrix, %i: i32)
    attributes {schedule = #attn.schedule<tile = [16, 16], load = streaming>, smem_bytes = 4096} {
  %ring = attn_gpu.ring "a" at 0 : !ring
  attn_gpu.fill %ring, %a[%i, %i] box [16, 64] rows %i to %i : !matrix -> !ring
  %tile = attn_gpu.acquire %ring : !ring
}

// One warp fills a buffer, and four release it.
// CHECK-LABEL: @between_roles
// CHECK: attn_gpu.init_barrier %{{.*}}, 1
// CHECK: attn_gpu.init_barrier %{{.*}}, 4
// CHECK: nvvm.fence.mbarrier.init
// CHECK-NEXT: attn_gpu.barrier
// CHECK-NEXT: attn_gpu.roles {
// CHECK: attn_gpu.wait
// CHECK: attn_gpu.arrive
// CHECK: } helpers {
// CHECK: attn_gpu.wait
// A tile that is cut short goes by cp.async, which writes zeros to the other rows.
// CHECK: scf.if
// CHECK-NEXT: attn_gpu.bulk_copy
// CHECK-NEXT: } else {
// CHECK-NEXT: attn_gpu.copy
// CHECK: nvvm.fence.proxy
// CHECK: attn_gpu.arrive
attn_tile.kernel @between_roles(%a: !matrix, %i: i32)
    attributes {schedule = #attn.schedule<tile = [64, 16], row_warps = 4, mma = wgmma, load = tma>,
                smem_bytes = 4128} {
  %barriers = attn_gpu.scratch "barriers" at 4096 : <4 of <1x1xi64>>
  %ring = attn_gpu.ring "a" at 0 barriers(%barriers : !attn_gpu.stack<4 of <1x1xi64>>) : !ring
  attn_gpu.roles {
    %tile = attn_gpu.acquire %ring : !ring
    attn_gpu.release %ring : !ring
  } helpers {
    attn_gpu.fill %ring, %a[%i, %i] box [16, 64] rows %i to %i : !matrix -> !ring
  }
}

!buffer = !attn_gpu.buffer<64x64xf16>
!acc = tensor<64x64xf32, #attn_gpu.layout<fragment, warps = 4>>

// CHECK-LABEL: @products_in_flight
// CHECK: attn_gpu.await %2 leaving 1
// CHECK: attn_gpu.await %3 :
attn_tile.kernel @products_in_flight(%i: i32, %acc: !acc)
    attributes {schedule = #attn.schedule<tile = [64, 64], row_warps = 4, mma = wgmma>,
                smem_bytes = 8192} {
  %stack = attn_gpu.scratch "x" at 0 : <1 of <64x64xf16>>
  %x = attn_gpu.pick %stack[%i] : <1 of <64x64xf16>>
  %older = attn_gpu.mma_async %x, %x, %acc : !buffer, !buffer -> !acc
  %younger = attn_gpu.mma_async %x, %x, %acc : !buffer, !buffer -> !acc
  %first = attn_gpu.await %older : <!acc>
  %second = attn_gpu.await %younger : <!acc>
}

// -----

attn_tile.kernel @never_filled()
    attributes {schedule = #attn.schedule<tile = [16, 16]>, smem_bytes = 2048} {
  %ring = attn_gpu.ring "a" at 0 : <1 of <16x64xf16>>
  // expected-error @below {{has no fill before it}}
  %tile = attn_gpu.acquire %ring : <1 of <16x64xf16>>
}

// -----

// expected-error @below {{run attn-allocate-smem first}}
attn_tile.kernel @not_allocated() attributes {schedule = #attn.schedule<tile = [16, 16]>} {
  attn_tile.yield
}

// -----

attn_tile.kernel @no_barriers()
    attributes {schedule = #attn.schedule<tile = [16, 16]>, smem_bytes = 2048} {
  // expected-error @below {{has barriers exactly if its kernel has roles}}
  %ring = attn_gpu.ring "a" at 0 : <1 of <16x64xf16>>
  attn_gpu.roles {} helpers {}
}

// -----

attn_tile.kernel @no_roles()
    attributes {schedule = #attn.schedule<tile = [16, 16]>, smem_bytes = 2048} {
  %ring = attn_gpu.ring "a" at 0 : <1 of <16x64xf16>>
  // expected-error @below {{cannot use this ring}}
  attn_gpu.publish %ring : <1 of <16x64xf16>>
}
