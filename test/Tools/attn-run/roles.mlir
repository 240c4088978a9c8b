// RUN: attn-compile %s --target=cpu -o %t.attn
// RUN: attn-run %t.attn --check | FileCheck %s

// attn-run finds inputs for functions of every form.

!tokens = memref<?x4x32xbf16>
!pool = memref<?x4x2x32xbf16>
!table = memref<?x?xi32>
!kv = !attn.kv<heads = 2, dim = 32, bf16, page = 4>
!parts = memref<?x4x?x32xf32>
!stats = memref<?x4x?xf32>

// The caller's own partial results, merged at full precision.
// CHECK-LABEL: {{^}}merge on
// CHECK: out: relative error of a row {{.*}}, bound 1e-05: ok
// CHECK: lse: error of a logarithm {{.*}}: ok
func.func @merge(%parts: !parts, %max: !stats, %sum: !stats,
                 %out: memref<?x4x32xf32>, %lse: memref<?x4xf32, strided<[1, ?]>>) {
  attn.merge %parts max(%max : !stats) sum(%sum : !stats) into %out
      lse(%lse : memref<?x4xf32, strided<[1, ?]>>) : !parts -> memref<?x4x32xf32>
  return
}

// The schedule divides the keys, so only the merged partitions are defined.
// CHECK-LABEL: {{^}}free_partitions on
// CHECK: parts: {{.*}}, bound 8e-03: ok
// CHECK: max: {{.*}}: ok
// CHECK: sum: {{.*}}: ok
func.func @free_partitions(%q: !tokens, %starts: memref<?xi32>, %pool: !pool,
                           %table: !table, %lengths: memref<?xi32>, %scale: f32,
                           %parts: !parts, %max: !stats, %sum: !stats) {
  %k = attn.paged_kv %pool[%table] lengths(%lengths) : !pool, !table -> !kv
  attn.partial causal %q starts(%starts), %k, %k scale(%scale) into %parts
      max(%max : !stats) sum(%sum : !stats) : !tokens, !kv, !kv -> !parts
  return
}

// Static shapes decide the batch, and the scale is a constant.
// CHECK-LABEL: {{^}}static_shapes on
// CHECK: check with lengths 1100,0,1{{$}}
// CHECK: out: {{.*}}: ok
!fixed = memref<6x4x32xbf16>
func.func @static_shapes(%q: !fixed, %pool: memref<50x4x2x32xbf16>,
                         %table: memref<3x20xi32>, %lengths: memref<?xi32>,
                         %out: !fixed) {
  %scale = arith.constant 0.25 : f32
  %k = attn.paged_kv %pool[%table] lengths(%lengths)
      : memref<50x4x2x32xbf16>, memref<3x20xi32> -> !kv
  attn.decode causal %q tokens(2), %k, %k scale(%scale) into %out
      : !fixed, !kv, !kv -> !fixed
  return
}

// The partial results live in the workspace.
// CHECK-LABEL: {{^}}workspace on
// CHECK: out: {{.*}}: ok
func.func @workspace(%q: !tokens, %pool: !pool, %table: !table,
                     %lengths: memref<?xi32>, %scale: f32, %out: !tokens) {
  %c0 = arith.constant 0 : index
  %rows = memref.dim %q, %c0 : !tokens
  %count = attn.processors
  %parts = memref.alloc(%rows, %count) : !parts
  %lse = memref.alloc(%rows, %count) : !stats
  %k = attn.paged_kv %pool[%table] lengths(%lengths) : !pool, !table -> !kv
  attn.partial %q, %k, %k scale(%scale) into %parts lse(%lse : !stats)
      : !tokens, !kv, !kv -> !parts
  attn.merge %parts lse(%lse : !stats) into %out : !parts -> !tokens
  memref.dealloc %parts : !parts
  return
}
