// RUN: attn-opt %s --attn-describe-tensors --cse --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s

#schedule = #attn.schedule<tile = [64, 16], row_warps = 4, mma = wgmma, load = tma>
!pool = memref<?x16x2x128xf16>
!plain = !attn_gpu.stack<1 of <16x128xf16>>
!interleaved = !attn_gpu.stack<1 of <16x128xf16, interleaved>>

// Copies that are alike share a map.
// CHECK-LABEL: attn_tile.kernel @copies
// CHECK-SAME: %[[PLAIN:arg2]]: !attn_gpu.tensor_map, %[[PAGED:arg3]]: !attn_gpu.tensor_map,
// CHECK-SAME: %[[PAGES:arg4]]: i32, %[[COLUMNS:arg5]]: i32)
// CHECK-COUNT-2: attn_gpu.bulk_copy {{.*}} map %[[PLAIN]]
// An interleaved map has no dimension for the head, which becomes pages and columns.
// CHECK: arith.muli %arg1, %[[PAGES]]
// CHECK-NEXT: %[[PAGE:.*]] = arith.addi
// CHECK-NEXT: arith.muli %arg1, %[[COLUMNS]]
// CHECK-NEXT: %[[COLUMN:.*]] = arith.addi
// CHECK: attn_gpu.bulk_copy %{{.*}}, %arg0[%[[PAGE]], %arg1, %c0_i32, %[[COLUMN]]] {{.*}} map %[[PAGED]]
attn_tile.kernel @copies(%pool: !pool, %i: i32) attributes {schedule = #schedule} {
  %barriers = attn_gpu.scratch "barriers" : <1 of <1x1xi64>>
  %plain = attn_gpu.scratch "plain" : !plain
  %interleaved = attn_gpu.scratch "interleaved" : !interleaved
  %full = attn_gpu.pick %barriers[%i] : <1 of <1x1xi64>>
  %a = attn_gpu.pick %plain[%i] : !plain
  %b = attn_gpu.pick %interleaved[%i] : !interleaved
  attn_gpu.bulk_copy %a, %pool[%i, %i, %i, %i] box [1, 16, 1, 128] rows %i to %i signal %full
      : !pool -> <16x128xf16>
  attn_gpu.bulk_copy %a, %pool[%i, %i, %i, %i] box [1, 16, 1, 128] rows %i to %i signal %full
      : !pool -> <16x128xf16>
  attn_gpu.bulk_copy %b, %pool[%i, %i, %i, %i] box [1, 16, 1, 128] rows %i to %i signal %full
      : !pool -> <16x128xf16, interleaved>
}

// A plain box is one panel wide. An interleaved one brings all panels of a page.
// CHECK-LABEL: func.func @host
// CHECK: %[[PLAIN:.*]] = attn_gpu.tensor_map %arg0 {{.*}} box [64, 1, 16, 1] swizzle 128
// CHECK: %[[PAGED:.*]] = attn_gpu.tensor_map %arg0 {{.*}} box [64, 8, 2, 2, 1] swizzle 128
// CHECK: attn_tile.launch @copies blocks(%arg2) ins(%arg0, %arg1, %[[PLAIN]], %[[PAGED]], %{{.*}}, %{{.*}} :
func.func @host(%pool: !pool, %i: i32, %blocks: index) {
  attn_tile.launch @copies blocks(%blocks) ins(%pool, %i : !pool, i32)
  return
}

// -----

!matrix = memref<?x64xf16>
attn_tile.kernel @tall(%a: !matrix, %i: i32)
    attributes {schedule = #attn.schedule<tile = [64, 16], row_warps = 4, mma = wgmma, load = tma>} {
  %barriers = attn_gpu.scratch "barriers" : <1 of <1x1xi64>>
  %stack = attn_gpu.scratch "a" : <1 of <512x64xf16>>
  %full = attn_gpu.pick %barriers[%i] : <1 of <1x1xi64>>
  %buffer = attn_gpu.pick %stack[%i] : <1 of <512x64xf16>>
  // expected-error @below {{extents up to 256}}
  attn_gpu.bulk_copy %buffer, %a[%i, %i] box [512, 64] rows %i to %i signal %full
      : !matrix -> <512x64xf16>
}

func.func @host(%a: !matrix, %i: i32, %blocks: index) {
  attn_tile.launch @tall blocks(%blocks) ins(%a, %i : !matrix, i32)
  return
}
