// RUN: attn-compile %s --target=cpu -o %t.attn
// RUN: attn-run %t.attn --check --set=wanted=1 | FileCheck %s
// RUN: not attn-run %t.attn --check --set=wanted=-1 2>&1 | FileCheck %s --check-prefix=WRONG
// RUN: not attn-run %t.attn --check --set=wanted=0 2>&1 | FileCheck %s --check-prefix=SKIPPED

// An i1 is 0 or 1, as it is to the runtime.

// CHECK: with scale=0.25,wanted=1
// CHECK-NEXT: out: {{.*}}: ok
// WRONG: --set: 'wanted' takes 0 or 1, not '-1'
// SKIPPED: optional: there is nothing to check

!tokens = memref<?x2x16xf16>
!keys = memref<?x1x16xf16>
!kv = !attn.kv<heads = 1, dim = 16, f16>

func.func @optional(%q: !tokens, %keys: !keys, %starts: memref<?xi32>,
                    %scale: f32, %wanted: i1, %out: !tokens) {
  %k = attn.ragged_kv %keys starts(%starts) : !keys -> !kv
  scf.if %wanted {
    attn.decode %q, %k, %k scale(%scale) into %out : !tokens, !kv, !kv -> !tokens
  }
  return
}
