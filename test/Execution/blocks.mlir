// RUN: attn-compile %s --target=cpu --target=sm_80 --ptxas=none -o %t.attn
// RUN: attn-run %t.attn --check --device=cpu --lengths=100,0,17 | FileCheck %s
// RUN: attn-run %t.attn --check --device=emulator --lengths=100,0,17 | FileCheck %s

// A packed ring prints and parses.
// RUN: attn-compile %s --target=sm_80 --stop-after=attn-stage-loads -o - \
// RUN:   | attn-opt --mlir-print-local-scope | FileCheck %s --check-prefix=RING
// RING: attn_gpu.ring "keys" : <{{.}} of <32x64xbf16, packed <64 of f4E2M1FN at 0 times <4 of f8E4M3FN at 32>>>>
// RING: attn_gpu.ring "values" : <{{.}} of <32x64xf16, packed <64 of f4E2M1FN
// RING: attn_gpu.mma {{.*}} : tensor<8x64xbf16, #attn_gpu.layout<fragment, stretch = 4>>
// RING: attn_gpu.mma {{.*}} -> tensor<8x64xf32, #attn_gpu.layout<transposed, stretch = 4>>

#nvfp4 = #attn.record<<64 of f4E2M1FN at 0 times <4 of f8E4M3FN at 32>>>
!list = memref<?xi32>
!table = memref<?x?xi32>
!codes = memref<?x16x2x32xi8>
!tails = memref<?x16x2x4xi8>
!tokens = memref<?x2x64xbf16>
!kv = !attn.kv<heads = 2, dim = 64, bf16, page = 16>

// CHECK-LABEL: decode on
// CHECK: out: relative error of a row {{.*}}: ok
func.func @decode(%q: !tokens, %keys: !codes, %k_tails: !tails, %values: !codes, %v_tails: !tails,
                  %table: !table, %lengths: !list, %k_scale: memref<f32>, %v_scale: memref<2xf32>,
                  %scale: f32, %out: !tokens) {
  %k = attn.paged_kv %keys[%table] lengths(%lengths) record(#nvfp4) tail(%k_tails : !tails)
      scales(%k_scale : memref<f32>) : !codes, !table -> !kv
  %v = attn.paged_kv %values[%table] lengths(%lengths) record(#nvfp4) tail(%v_tails : !tails)
      scales(%v_scale : memref<2xf32>) : !codes, !table -> !kv
  attn.decode %q, %k, %v scale(%scale) into %out : !tokens, !kv, !kv -> !tokens
  return
}

// CHECK-LABEL: write on
// CHECK-COUNT-2: error beyond rounding {{.*}}: ok
func.func @write(%k: !tokens, %slots: !list, %codes: !codes, %tails: !tails, %scales: memref<?xf32>) {
  %at = attn.listed_positions %slots : !list
  attn.write_records %k into %codes[%at] record(#nvfp4) tail(%tails : !tails)
      scales(%scales : memref<?xf32>) : !tokens -> !codes
  return
}
