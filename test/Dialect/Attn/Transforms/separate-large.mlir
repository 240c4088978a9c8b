// RUN: attn-opt %s --attn-separate-large=warpgroups | FileCheck %s
// RUN: attn-opt %s --attn-separate-large | FileCheck %s --check-prefix=OFF
// RUN: sed 's/128/64/' %s | attn-opt --attn-separate-large=warpgroups \
// RUN:   | FileCheck %s --check-prefix=OFF

// OFF-NOT: attn.large

!tokens = memref<?x8x128xf16>
!rows = memref<?x2x128xf16>
!list = memref<?xi32>
!kv = !attn.kv<heads = 2, dim = 128, f16>

// CHECK-LABEL: @prompts
// CHECK: %[[TILES:.*]] = arith.divui %{{.*}}, %c192
// CHECK: %[[PROCESSORS:.*]] = attn.processors
// CHECK: %[[WAVES:.*]] = arith.muli %[[PROCESSORS]], %c8
// CHECK: %[[RUNS:.*]] = arith.muli %{{.*}}, %c8
// CHECK: %[[MANY:.*]] = arith.maxsi %[[WAVES]], %[[RUNS]]
// CHECK: %[[LARGE:.*]] = arith.cmpi sge, %[[TILES]], %[[MANY]]
// CHECK: scf.if %[[LARGE]] {
// CHECK-NEXT: attn.prefill {{.*}} {attn.large}
// CHECK-NEXT: } else {
// CHECK-NEXT: attn.prefill
// CHECK-NOT: attn.large
func.func @prompts(%q: !tokens, %rows: !rows, %starts: !list, %scale: f32, %out: !tokens) {
  %k = attn.ragged_kv %rows starts(%starts) : !rows -> !kv
  attn.prefill %q starts(%starts), %k, %k scale(%scale) into %out : !tokens, !kv, !kv -> !tokens
  return
}

// CHECK-LABEL: @invariant
// CHECK-NOT: scf.if
func.func @invariant(%q: !tokens, %rows: !rows, %starts: !list, %scale: f32, %out: !tokens) {
  %k = attn.ragged_kv %rows starts(%starts) : !rows -> !kv
  attn.prefill invariant %q starts(%starts), %k, %k scale(%scale) into %out
      : !tokens, !kv, !kv -> !tokens
  return
}

!pages = memref<?x16x2x128xf8E4M3FN>
!paged = !attn.kv<heads = 2, dim = 128, f8E4M3FN, page = 16>

// CHECK-LABEL: @bytes
// CHECK: arith.muli %{{.*}}, %c24
// CHECK: scf.if
// CHECK-NEXT: attn.prefill {{.*}} {attn.large}
func.func @bytes(%q: !tokens, %pages: !pages, %table: memref<?x?xi32>, %list: !list, %scale: f32,
                 %out: !tokens) {
  %k = attn.paged_kv %pages[%table] lengths(%list) : !pages, memref<?x?xi32> -> !paged
  attn.prefill %q starts(%list), %k, %k scale(%scale) into %out : !tokens, !paged, !paged -> !tokens
  return
}
