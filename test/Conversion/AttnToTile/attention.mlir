// RUN: attn-opt %s --attn-select-schedule=target=sm_90a --attn-partition --attn-expand-masks \
// RUN:   --attn-tile --canonicalize --cse 2>/dev/null | FileCheck %s

!tokens = memref<?x8x64xf16>
!pool = memref<?x16x2x64xf16>
!table = memref<?x?xi32>
!list = memref<?xi32>
!kv = !attn.kv<heads = 2, dim = 64, f16, page = 16>

// Four heads of four tokens share a tile. Values that are the keys are not loaded again.
// CHECK-LABEL: attn_tile.kernel @attn_prompts(
// CHECK: attn_tile.for_work
// CHECK: scf.while
// CHECK: %[[Q:.*]] = attn_tile.load {{.*}} box [4, 4, 64]
// CHECK: scf.for
// CHECK: %[[K:.*]] = attn_tile.load {{.*}} gather({{.*}} : tensor<2x1xi32>) box [1, 16, 1, 64]
// CHECK: attn_tile.dot %[[Q]], transposed %[[K]]
// CHECK: attn_tile.mask
// CHECK: attn_tile.softmax_step
// CHECK: attn_tile.dot %{{.*}}, %[[K]]
// CHECK: attn_tile.store {{.*}} box [4, 4, 64]
// CHECK-LABEL: func.func @prompts
// CHECK: attn_tile.require {{.*}} (one more than the sequences)
// CHECK: attn_tile.launch @attn_prompts
func.func @prompts(%q: !tokens, %pool: !pool, %table: !table, %lengths: !list,
    %starts: !list, %scale: f32, %out: !tokens) {
  %k = attn.paged_kv %pool[%table] lengths(%lengths) : !pool, !table -> !kv
  attn.prefill causal %q starts(%starts), %k, %k scale(%scale) into %out
      {schedule = #attn.schedule<tile = [16, 32]>} : !tokens, !kv, !kv -> !tokens
  return
}

// CHECK-LABEL: attn_tile.kernel @attn_decodes_partial(
// CHECK: attn_tile.scan %{{.*}} within
// CHECK: attn_tile.fork 4
// CHECK: combine
// A sequence with one partition is final.
// CHECK: attn_tile.store {{.*}} -> memref<?x8x64xf16>
// CHECK: } else {
// CHECK: attn_tile.store {{.*}} -> memref<{{.}}x8x?x64xf32>
// The merge finds its rows before it waits for their partitions.
// CHECK-LABEL: attn_tile.kernel @attn_decodes_merge(
// CHECK: attn_tile.scan
// CHECK-NOT: attn_tile.load
// CHECK: attn_tile.join
// CHECK: attn_tile.load
func.func @decodes(%q: !tokens, %pool: !pool, %table: !table, %lengths: !list,
    %scale: f32, %out: !tokens) {
  %k = attn.paged_kv %pool[%table] lengths(%lengths) : !pool, !table -> !kv
  attn.decode %q, %k, %k scale(%scale) into %out
      {schedule = #attn.schedule<tile = [16, 16], kv_warps = 4, splits = auto, merge = narrow>} : !tokens, !kv, !kv -> !tokens
  return
}
