// RUN: attn-compile %s --target=cpu -o %t.attn
// RUN: attn-run %t.attn --check --set=skip=0 | FileCheck %s
// RUN: attn-run %t.attn --check --set=skip=1 | FileCheck %s

// The host's constant `true` equals an argument that is true.

// CHECK: out: {{.*}}: ok

!tokens = memref<?x2x16xf16>
!keys = memref<?x1x16xf16>
!kv = !attn.kv<heads = 1, dim = 16, f16>

func.func @unless(%q: !tokens, %keys: !keys, %starts: memref<?xi32>,
                  %scale: f32, %skip: i1, %out: !tokens) {
  %k = attn.ragged_kv %keys starts(%starts) : !keys -> !kv
  %none = arith.constant 0 : i32
  %true = arith.constant true
  %runs = arith.cmpi ne, %skip, %true : i1
  scf.if %runs {
    attn.decode %q, %k, %k scale(%scale) into %out : !tokens, !kv, !kv -> !tokens
  } else {
    attn.decode %q, %k, %k scale(%scale) window(%none, %none) into %out
        : !tokens, !kv, !kv -> !tokens
  }
  return
}
