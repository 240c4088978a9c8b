// The first run also shows that each op prints as it parses.
// RUN: attn-opt %s | attn-opt --attn-select-schedule=target=sm_80 --attn-tile --canonicalize --cse | FileCheck %s

!new = memref<?x8x128xbf16>
!pool = memref<?x16x8x128xbf16>

// Keys and values share a kernel, whose loads come before all else.
// CHECK-LABEL: attn_tile.kernel @attn_together_cache_write(
// CHECK-SAME:    tile = [8, 128], row_warps = 2
// CHECK-NOT:     attn_tile.fetch
// CHECK-COUNT-2: attn_tile.load {{.*}} box [1, 8, 128]
// CHECK:         attn_tile.fetch
// CHECK-NOT:     attn_tile.convert
// CHECK-COUNT-2: attn_tile.store {{.*}} box [1, 1, 8, 128]
// CHECK-LABEL: func.func @together
// CHECK:         attn_tile.launch
// CHECK-NOT:     attn_tile.launch
func.func @together(%k: !new, %v: !new, %slots: memref<?xi64>, %k_pool: !pool, %v_pool: !pool) {
  %at = attn.listed_positions %slots : memref<?xi64>
  attn.cache_write %k into %k_pool[%at] : !new -> !pool
  attn.cache_write %v into %v_pool[%at] : !new -> !pool
  return
}

// Writes to one cache, or at other positions, do not.
// CHECK-LABEL: func.func @apart
// CHECK-COUNT-3: attn_tile.launch
func.func @apart(%k: !new, %v: !new, %slots: memref<?xi32>, %k_pool: !pool, %v_pool: !pool) {
  %at = attn.listed_positions %slots : memref<?xi32>
  %next = attn.next_positions fixed %slots rows(%slots)
  attn.cache_write %k into %k_pool[%at] : !new -> !pool
  attn.cache_write %v into %k_pool[%at] : !new -> !pool
  attn.cache_write %v into %v_pool[%next] : !new -> !pool
  return
}

// A cache that lies along its tokens takes them as rows, each with its own place.
// CHECK-LABEL: attn_tile.kernel @attn_legacy_cache_write(
// CHECK-COUNT-4: attn_tile.load {{.*}} box [32, 1, 8]
// CHECK-COUNT-4: attn_tile.store {{.*}} gather({{.*}} : tensor<32x2xi32>) box [1, 1, 1, 8]
!values = memref<?x16x8x128xbf16, strided<[?, 1, ?, ?]>>
func.func @legacy(%v: !new, %slots: memref<?xi64>, %pool: !values) {
  %at = attn.listed_positions %slots : memref<?xi64>
  attn.cache_write %v into %pool[%at] : !new -> !values
  return
}

// Both parts of an MLA row have one scale, and only the second is rotated.
// CHECK-LABEL: attn_tile.kernel @attn_mla_cache_write(
// CHECK:         %[[ROTATED:.*]] = attn_tile.map {{.*}} -> tensor<1x64xf32>
// CHECK:           math.fma
// CHECK:         %[[LEFT:.*]] = attn_tile.reduce max {{.*}} tensor<1x512xf32>
// CHECK:         %[[RIGHT:.*]] = attn_tile.reduce max {{.*}} tensor<1x64xf32>
// CHECK:         %[[SCALE:.*]] = attn_tile.map %[[LEFT]], %[[RIGHT]]
// CHECK:         attn_tile.store %[[SCALE]]
// CHECK:         attn_tile.map %[[ROTATED]], %[[SCALE]]
// CHECK:         attn_tile.store {{.*}}, %c0_i32] box [1, 1, 1, 512]
// CHECK:         attn_tile.store {{.*}}, %c512_i32] box [1, 1, 1, 64]
!angles = memref<?x32xf32>
!table = memref<?x?xi32>
func.func @mla(%latent: memref<?x1x512xbf16>, %rope: memref<?x1x64xbf16>, %cos: !angles,
               %sin: !angles, %lengths: memref<?xi32>, %starts: memref<?xi32>, %table: !table,
               %pool: memref<?x?x1x576xf8E4M3FN>, %scales: memref<?x?x1xf32>) {
  %at = attn.next_positions %lengths starts(%starts) table(%table : !table)
  %rotation = attn.rotary interleaved %cos, %sin at %at : !angles
  attn.cache_write %latent, %rope rotary(%rotation) into %pool[%at]
      token_scales(%scales : memref<?x?x1xf32>)
      : memref<?x1x512xbf16>, memref<?x1x64xbf16> -> memref<?x?x1x576xf8E4M3FN>
  return
}

// A block is cut into pieces of 2,048 elements. Its scales ride with the first.
// CHECK-LABEL: attn_tile.kernel @attn_blocks_copy_blocks(
// CHECK:         attn_tile.load {{.*}} box [1, 2, 8, 128] {{.*}} -> tensor<16x128xbf16>
// CHECK:         attn_tile.load {{.*}} box [1, 16, 8] {{.*}} -> tensor<16x8xf32>
// CHECK-LABEL: func.func @blocks
// CHECK:         %[[ITEMS:.*]] = arith.muli %{{.*}}, %c8
// CHECK:         attn_tile.launch {{.*}} blocks(%[[ITEMS]])
!scales = memref<?x16x8xf32>
func.func @blocks(%pool: !pool, %scales: !scales, %pairs: memref<?x2xi64>) {
  attn.copy_blocks %pool, %scales into %pool, %scales pairs(%pairs : memref<?x2xi64>)
      : !pool, !scales -> !pool, !scales
  return
}

// The results may replace a side, since nothing is read after a store.
// CHECK-LABEL: attn_tile.kernel @attn_states_merge_states(
// CHECK-COUNT-4: attn_tile.load
// CHECK-COUNT-2: attn_tile.store
// CHECK-NOT:     attn_tile.load
!lse = memref<?x8xf32, strided<[1, ?]>>
func.func @states(%a: !new, %a_lse: !lse, %b: !new, %b_lse: !lse) {
  attn.merge_states %a lse(%a_lse : !lse), %b lse(%b_lse : !lse) into %a lse(%a_lse : !lse)
      : !new, !new -> !new
  return
}
