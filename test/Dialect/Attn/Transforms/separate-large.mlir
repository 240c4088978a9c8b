// RUN: attn-opt %s --attn-separate-large=tall-tiles | FileCheck %s
// RUN: attn-opt %s --attn-separate-large | FileCheck %s --check-prefix=OFF
// RUN: sed 's/128/64/' %s | attn-opt --attn-separate-large=tall-tiles \
// RUN:   | FileCheck %s --check-prefix=OFF

// OFF-NOT: attn.large

!tokens = memref<?x8x128xf16>
!rows = memref<?x2x128xf16>
!list = memref<?xi32>
!kv = !attn.kv<heads = 2, dim = 128, f16>

// CHECK-LABEL: @prompts
// CHECK: %[[TILES:.*]] = arith.divui %{{.*}}, %c192
// CHECK: %[[PROCESSORS:.*]] = attn.processors
// CHECK: %[[MORE:.*]] = arith.maxsi %{{.*}}, %[[PROCESSORS]]
// CHECK: %[[MANY:.*]] = arith.muli %[[MORE]], %c8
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
