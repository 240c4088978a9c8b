// RUN: attn-opt %s | attn-opt | FileCheck %s

!list = memref<?xi32>
!paged = !attn.kv<heads = 2, dim = 64, f16, page = 24>

// CHECK-LABEL: @csr
// CHECK: attn.paged_kv %arg0[%arg1] offsets(%arg2) last_page(%arg3) :
// CHECK: attn.paged_kv %arg0[%arg1] offsets(%arg2) lengths(%arg3) :
func.func @csr(%pool: memref<?x24x2x64xf16>, %ids: !list, %offsets: !list, %n: !list) {
  %a = attn.paged_kv %pool[%ids] offsets(%offsets) last_page(%n)
      : memref<?x24x2x64xf16>, !list -> !paged
  %b = attn.paged_kv %pool[%ids] offsets(%offsets) lengths(%n)
      : memref<?x24x2x64xf16>, !list -> !paged
  return
}

!keys = memref<?x24x2x8x8xf16, strided<[?, 8, ?, ?, 1]>>
!values = memref<?x24x2x64xf16, strided<[?, 1, ?, ?]>>

// CHECK-LABEL: @legacy
// CHECK-COUNT-2: attn.paged_kv
func.func @legacy(%keys: !keys, %values: !values, %table: memref<?x?xi32>, %n: !list) {
  %k = attn.paged_kv %keys[%table] lengths(%n) : !keys, memref<?x?xi32> -> !paged
  %v = attn.paged_kv %values[%table] lengths(%n) : !values, memref<?x?xi32> -> !paged
  return
}

!cache = memref<?x?x1x576xi8>
!latent = !attn.kv<heads = 1, dim = 576, i8>

// CHECK-LABEL: @batched
// CHECK: attn.batched_kv %arg0 lengths(%arg1) rows(%arg1) left(%arg1) scales(%arg2 : memref<f32>)
// CHECK: %[[K:.*]] = attn.batched_kv %arg0 lengths(%arg1) token_scales(%arg3 : memref<?x?x1xf32>)
// CHECK: attn.kv_slice %[[K]]
func.func @batched(%cache: !cache, %n: !list, %scale: memref<f32>, %scales: memref<?x?x1xf32>) {
  %a = attn.batched_kv %cache lengths(%n) rows(%n) left(%n) scales(%scale : memref<f32>)
      : !cache -> !latent
  %k = attn.batched_kv %cache lengths(%n) token_scales(%scales : memref<?x?x1xf32>)
      : !cache -> !latent
  %v = attn.kv_slice %k : !latent -> !attn.kv<heads = 1, dim = 512, i8>
  return
}
