// RUN: attn-opt %s --attn-select-schedule=target=sm_90a | FileCheck %s

// There is no branch if the candidate for large calls is illegal or not proposed,
// RUN: attn-opt %s --attn-select-schedule=target=sm_80 | FileCheck %s --check-prefix=ONE
// RUN: sed 's/128/64/' %s | attn-opt --attn-select-schedule=target=sm_90a | FileCheck %s --check-prefix=ONE
// if it does not fit,
// RUN: attn-opt %s --attn-select-schedule='target=sm_90a smem-budget=49152' | FileCheck %s --check-prefix=ONE
// or if a tuning table goes before it.
// RUN: echo '{"version": 1, "entries": [{"target": "sm_90a", "features": ["ragged"], \
// RUN:   "schedule": "tile = [64, 32], row_warps = 4"}]}' > %t.json
// RUN: attn-opt %s --attn-select-schedule='target=sm_90a tuning=%t.json' | FileCheck %s --check-prefix=ONE

// ONE-NOT: scf.if
// ONE-COUNT-2: attn.prefill {{.*}} {schedule =
// ONE-NOT: attn.prefill

!tokens = memref<?x8x128xf16>
!rows = memref<?x2x128xf16>
!list = memref<?xi32>
!kv = !attn.kv<heads = 2, dim = 128, f16>

// CHECK-LABEL: @prompts
// CHECK: %[[TILES:.*]] = arith.divui %{{.*}}, %c192
// CHECK: %[[PROCESSORS:.*]] = attn.processors
// CHECK: %[[RUNS:.*]] = arith.muli %{{.*}}, %c2
// CHECK: %[[MORE:.*]] = arith.maxsi %[[PROCESSORS]], %[[RUNS]]
// CHECK: %[[MANY:.*]] = arith.muli %[[MORE]], %c8
// CHECK: %[[LARGE:.*]] = arith.cmpi sge, %[[TILES]], %[[MANY]]
// CHECK: scf.if %[[LARGE]] {
// CHECK-NEXT: attn.prefill {{.*}}<tile = [192, 64]
// CHECK-NEXT: } else {
// CHECK-NEXT: attn.prefill {{.*}}<tile = [128, 128]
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
