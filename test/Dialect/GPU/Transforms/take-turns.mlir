// RUN: attn-opt %s --attn-take-turns | FileCheck %s
// RUN: sed 's/ping_pong = true/ping_pong = false/' %s | attn-opt --attn-take-turns \
// RUN:   | FileCheck %s --check-prefix=OFF

!buffer = !attn_gpu.buffer<128x128xf16>
!acc = tensor<128x128xf32, #attn_gpu.layout<fragment, warps = 8>>

// OFF-NOT: _turn

// One turn covers the products that start together.
// CHECK: attn_gpu.roles {
// CHECK-NEXT: attn_gpu.pass_turn among 2 only 1
// CHECK-NEXT: attn_gpu.take_turn among 2{{$}}
// CHECK-NEXT: attn_gpu.mma_async
// CHECK-NEXT: attn_gpu.mma_async
// CHECK-NEXT: attn_gpu.pass_turn among 2{{$}}
// CHECK-NEXT: attn_gpu.await
// CHECK-NEXT: attn_gpu.await
// CHECK-NEXT: attn_gpu.take_turn among 2 only 0
attn_tile.kernel @products(%x: !buffer, %acc: !acc)
    attributes {schedule = #attn.schedule<tile = [128, 128], row_warps = 8, mma = wgmma,
                                          load = tma, ping_pong = true>} {
  attn_gpu.roles {
    %a = attn_gpu.mma_async %x, %x, %acc : !buffer, !buffer -> !acc
    %b = attn_gpu.mma_async %x, %x, %acc : !buffer, !buffer -> !acc
    %first = attn_gpu.await %a : <!acc>
    %second = attn_gpu.await %b : <!acc>
  } helpers {}
}
