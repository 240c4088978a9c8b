// RUN: attn-opt %s --attn-pack-heads | FileCheck %s

!tokens = memref<?x8x64xf16>
!pool = memref<?x16x2x64xf16>
!table = memref<?x?xi32>
!list = memref<?xi32>
!kv = !attn.kv<heads = 2, dim = 64, f16, page = 16>

// CHECK-LABEL: @may_be_regular
// CHECK: attn.decode {{.*}} scale(%arg5) into
// CHECK-NEXT: attn.decode {{.*}} kv_heads(%arg4) if_irregular into
func.func @may_be_regular(%q: !tokens, %pool: !pool, %table: !table, %lengths: !list,
                          %map: !list, %scale: f32, %out: !tokens) {
  %k = attn.paged_kv %pool[%table] lengths(%lengths) : !pool, !table -> !kv
  attn.decode %q, %k, %k scale(%scale) kv_heads(%map) into %out : !tokens, !kv, !kv -> !tokens
  return
}

!odd = memref<?x7x64xf16>

// CHECK-LABEL: @has_no_groups
// CHECK-NEXT: attn.paged_kv
// CHECK-NEXT: attn.decode {{.*}} kv_heads(%arg4) into
// CHECK-NEXT: return
func.func @has_no_groups(%q: !odd, %pool: !pool, %table: !table, %lengths: !list,
                         %map: !list, %scale: f32, %out: !odd) {
  %k = attn.paged_kv %pool[%table] lengths(%lengths) : !pool, !table -> !kv
  attn.decode %q, %k, %k scale(%scale) kv_heads(%map) into %out : !odd, !kv, !kv -> !odd
  return
}
