// RUN: attn-compile %s --target=cpu --target=sm_80 --ptxas=none -o %t.attn
// RUN: attn-run %t.attn --check --device=cpu --lengths=40,0,1,17,16 | FileCheck %s
// RUN: attn-run %t.attn --check --device=emulator --lengths=40,0,1,17,16 --seed=1 | FileCheck %s

// RUN: attn-compile %examples/cache-append.mlir --target=cpu --target=sm_90a -o %t.example.attn
// RUN: attn-run %t.example.attn --check --device=cpu --lengths=40,0,1,17 | FileCheck %s --check-prefix=EXAMPLE
// RUN: attn-run %t.example.attn --check --device=emulator --lengths=33,5 --query-lengths=18,1 \
// RUN:   | FileCheck %s --check-prefix=EXAMPLE

// EXAMPLE-COUNT-5: error beyond rounding 0.0e+00, bound 0e+00: ok

!list = memref<?xi32>
!table = memref<?x?xi32>
!new = memref<?x2x64xf16>
!angles = memref<?x12xf16>

// CHECK-LABEL: legacy on
// CHECK: keys: error beyond rounding {{.*}}: ok
// CHECK: values: error beyond rounding {{.*}}: ok
!keys = memref<?x16x2x4x16xf8E5M2, strided<[2048, 16, 1024, 256, 1]>>
!values = memref<?x16x2x64xi8, strided<[2048, 1, 1024, 16]>>
func.func @legacy(%k: !new, %v: !new, %slots: memref<?xi64>, %k_scale: memref<f32>,
                  %v_scales: memref<2xf32>, %keys: !keys, %values: !values) {
  %at = attn.listed_positions %slots : memref<?xi64>
  attn.cache_write %k into %keys[%at] scales(%k_scale : memref<f32>) : !new -> !keys
  attn.cache_write %v into %values[%at] scales(%v_scales : memref<2xf32>) : !new -> !values
  return
}

// CHECK-LABEL: unpaged on
// CHECK: cache: error beyond rounding {{.*}}: ok
!rows = memref<?x?x2x128xf8E4M3FN>
func.func @unpaged(%latent: !new, %rope: !new, %lengths: !list, %rows: !list, %positions: !list,
                   %cos: !angles, %sin: !angles, %scales: memref<?x2xf32>, %cache: !rows) {
  %at = attn.next_positions %lengths rows(%rows)
  %listed = attn.listed_positions %positions : !list
  %rotation = attn.rotary interleaved %cos, %sin at %listed : !angles
  attn.cache_write %latent, %rope rotary(%rotation) into %cache[%at]
      scales(%scales : memref<?x2xf32>) : !new, !new -> !rows
  return
}

// CHECK-LABEL: blocks on
// CHECK: pool: error beyond rounding {{.*}}: ok
// CHECK: other: error beyond rounding {{.*}}: ok
!pool = memref<?x16x2x64xf16>
!scales = memref<?x21x2xf32>
func.func @blocks(%pool: !pool, %scales: !scales, %other: !scales, %pairs: memref<?x2xi32>) {
  attn.copy_blocks %pool, %scales into %pool, %other pairs(%pairs : memref<?x2xi32>)
      : !pool, !scales -> !pool, !scales
  return
}

// CHECK-LABEL: states on
// CHECK: a: relative error of a row {{[1-9].*}}: ok
// CHECK: a_lse: error of a logarithm {{.*}}: ok
!lse = memref<?x2xf32, strided<[1, ?]>>
func.func @states(%a: !new, %a_lse: !lse, %b: !new, %b_lse: !lse) {
  attn.merge_states %a lse(%a_lse : !lse), %b lse(%b_lse : !lse) into %a lse(%a_lse : !lse)
      : !new, !new -> !new
  return
}

// Attention sees what the same call has appended.
// CHECK-LABEL: step on
// CHECK: pool: error beyond rounding {{.*}}: ok
// CHECK: out: relative error of a row {{[1-9].*}}: ok
!kv = !attn.kv<heads = 2, dim = 64, f16, page = 16>
func.func @step(%q: !new, %k: !new, %before: !list, %lengths: !list, %table: !table,
                %cos: !angles, %sin: !angles, %scale: f32, %pool: !pool, %out: !new) {
  %at = attn.next_positions %before table(%table : !table)
  %rotation = attn.rotary %cos, %sin at %at : !angles
  attn.cache_write %k rotary(%rotation) into %pool[%at] : !new -> !pool
  %view = attn.paged_kv %pool[%table] lengths(%lengths) : !pool, !table -> !kv
  attn.decode %q, %view, %view scale(%scale) into %out : !new, !kv, !kv -> !new
  return
}
