// RUN: attn-compile %s --target=cpu -o %t.attn
// RUN: attn-run %t.attn --check --set=offset=0 | FileCheck %s --check-prefix=RIGHT
// RUN: sh -c 'attn-run %t.attn --check --bench --set=offset=1e6; echo status $?' | FileCheck %s

// Adding and subtracting a large offset changes nothing in float64, but leaves
// the kernel's f32 scores with few digits. The check must notice.

// RIGHT: out: {{.*}}: ok
// RIGHT: lse: {{.*}}: ok

// CHECK: with scale=0.25,offset=1e+06
// CHECK-NEXT: out: relative error of a row {{.*}}, bound 1e-03: MISMATCH: {{[0-9]+}} of 24 are wrong; the worst is [{{.*}}], of sequence
// CHECK-NEXT: lse: error of a logarithm {{.*}}, bound 1e-03: MISMATCH
// CHECK-NEXT: status 1

// The seed decides the inputs, and so the report.
// RUN: not attn-run %t.attn --check --set=offset=1e6 --seed=1 > %t.first
// RUN: not attn-run %t.attn --check --set=offset=1e6 --seed=1 | diff %t.first -
// RUN: not attn-run %t.attn --check --set=offset=1e6 --seed=2 | not diff %t.first -

!tokens = memref<?x2x16xf16>
!keys = memref<?x1x16xf16>
!kv = !attn.kv<heads = 1, dim = 16, f16>

func.func @lossy(%q: !tokens, %keys: !keys, %starts: memref<?xi32>, %scale: f32,
                 %offset: f32, %out: !tokens, %lse: memref<?x2xf32>) {
  %k = attn.ragged_kv %keys starts(%starts) : !keys -> !kv
  attn.decode %q, %k, %k scale(%scale) into %out lse(%lse : memref<?x2xf32>)
      : !tokens, !kv, !kv -> !tokens
  score(%s: f32, %seq: i32, %head: i32, %qpos: i32, %kpos: i32) {
    %up = arith.addf %s, %offset : f32
    %down = arith.subf %up, %offset : f32
    attn.yield %down : f32
  }
  return
}
