// RUN: attn-opt %s --attn-share-prefixes | FileCheck %s

!tokens = memref<?x8x64xf16>
!pool = memref<?x16x2x64xf16>
!table = memref<?x?xi32>
!list = memref<?xi32>
!plan = memref<?x16xi32>
!kv = !attn.kv<heads = 2, dim = 64, f16, page = 16>

// The groups get the score, but no mask.
// CHECK-LABEL: @shared
// CHECK: %[[PARTS:.*]] = memref.alloc({{.*}}) : memref<?x8x1x64xf32>
// CHECK: scf.if
// CHECK: attn.partial %arg0 only prefixes({{.*}} prefixes(%arg4) into %[[PARTS]]
// CHECK: math.tanh
// CHECK: attn.decode causal {{.*}} prefixes(%arg4) after(%[[PARTS]],
func.func @shared(%q: !tokens, %pool: !pool, %table: !table, %lengths: !list,
                  %plan: !plan, %scale: f32, %out: !tokens) {
  attn.plan_prefixes %table lengths(%lengths) page(16) into %plan : !table
  %k = attn.paged_kv %pool[%table] lengths(%lengths) : !pool, !table -> !kv
  attn.decode causal %q, %k, %k scale(%scale) prefixes(%plan) into %out
      : !tokens, !kv, !kv -> !tokens
  score(%s: f32, %seq: i32, %head: i32, %qpos: i32, %kpos: i32) {
    %t = math.tanh %s : f32
    attn.yield %t : f32
  }
  return
}

// CHECK-LABEL: @score_of_a_position
// CHECK-NOT: attn.partial
// CHECK-NOT: after
func.func @score_of_a_position(%q: !tokens, %pool: !pool, %table: !table, %lengths: !list,
                               %plan: !plan, %scale: f32, %out: !tokens) {
  %k = attn.paged_kv %pool[%table] lengths(%lengths) : !pool, !table -> !kv
  attn.decode %q, %k, %k scale(%scale) prefixes(%plan) into %out
      : !tokens, !kv, !kv -> !tokens
  score(%s: f32, %seq: i32, %head: i32, %qpos: i32, %kpos: i32) {
    %position = arith.sitofp %qpos : i32 to f32
    %t = arith.divf %s, %position : f32
    attn.yield %t : f32
  }
  return
}
