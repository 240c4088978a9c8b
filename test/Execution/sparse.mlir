// RUN: attn-compile %s --target=cpu --target=sm_80 --smem-budget=101376 --ptxas=none -o %t.attn
// RUN: attn-run %t.attn --check --device=cpu --lengths=300,0,1,17 | FileCheck %s
// RUN: attn-run %t.attn --check --device=emulator --lengths=150,0,17 --seed=1 | FileCheck %s

// RUN: attn-compile %examples/sparse-decode.mlir --target=cpu --target=sm_90a -o %t.example.attn
// RUN: attn-run %t.example.attn --check --device=cpu | FileCheck %s --check-prefix=EXAMPLE
// RUN: attn-run %t.example.attn --check --device=emulator --lengths=700,5 \
// RUN:   | FileCheck %s --check-prefix=EXAMPLE

// EXAMPLE: out: relative error of a row {{[1-7]}}.{{.*}}: ok

!list = memref<?xi32>
!table = memref<?x?xi32>
!tokens = memref<?x4x128xbf16>
!rows = memref<?x4xf32>

// CHECK-LABEL: blocks on
// CHECK: out: relative error of a row {{[1-7]}}.{{.*}}: ok
!pool = memref<?x16x2x128xbf16>
!blocks = memref<?x2x?xi32>
!paged = !attn.kv<heads = 2, dim = 128, bf16, page = 16>
func.func @blocks(%q: !tokens, %starts: !list, %keys: !pool, %values: !pool, %table: !table,
                  %lengths: !list, %blocks: !blocks, %counts: !list, %scale: f32, %out: !tokens) {
  %all_k = attn.paged_kv %keys[%table] lengths(%lengths) : !pool, !table -> !paged
  %all_v = attn.paged_kv %values[%table] lengths(%lengths) : !pool, !table -> !paged
  %k = attn.indexed_kv %all_k[%blocks] counts(%counts) granule(4) : !paged, !blocks
  %v = attn.indexed_kv %all_v[%blocks] counts(%counts) granule(4) : !paged, !blocks
  attn.prefill causal %q starts(%starts), %k, %v scale(%scale) into %out
      : !tokens, !paged, !paged -> !tokens
  return
}

// CHECK-LABEL: two_caches on
// CHECK: out: relative error of a row {{[1-7]}}.{{.*}}: ok
// CHECK: key_lse: error of a logarithm {{.*}}: ok
// CHECK: key_max: error of a logarithm {{.*}}: ok
#wide = #attn.record<<64 of f8E4M3FN at 0 times <1 of f8E8M0FNU at 192>>, <64 of bf16 at 64>>
#narrow = #attn.record<<128 of f4E2M1FN at 0 times <8 of f8E4M3FN at 64>>>
!bodies = memref<?x8x1x192xi8>
!tails = memref<?x8x1x8xi8>
!nibbles = memref<?x2x1x80xi8>
!slots = memref<?x1x?xi32>
!recent = !attn.kv<heads = 1, dim = 128, bf16, page = 8>
!old = !attn.kv<heads = 1, dim = 128, bf16, page = 2>
func.func @two_caches(%q: !tokens, %bodies: !bodies, %tails: !tails, %nibbles: !nibbles,
                      %near: !slots, %far: !slots, %sinks: memref<?xf32>, %scale: f32,
                      %out: !tokens, %key_lse: !rows, %key_max: !rows) {
  %recent = attn.pooled_kv %bodies record(#wide) tail(%tails : !tails) : !bodies -> !recent
  %old = attn.pooled_kv %nibbles record(#narrow) : !nibbles -> !old
  %first = attn.indexed_kv %recent[%near] : !recent, !slots
  %second = attn.indexed_kv %old[%far] skip_outside : !old, !slots
  %k = attn.concat_kv %first, %second : !recent, !old
  attn.decode %q, %k, %k scale(%scale) sinks(%sinks) into %out key_lse(%key_lse : !rows)
      key_max(%key_max : !rows) : !tokens, !recent, !recent -> !tokens
  return
}

// CHECK-LABEL: write on
// CHECK-COUNT-3: error beyond rounding {{.*}}: ok
!new = memref<?x1x128xbf16>
func.func @write(%k: !new, %slots: !list, %others: !list, %bodies: !bodies,
                 %tails: !tails, %nibbles: !nibbles) {
  %listed = attn.listed_positions %slots : !list
  attn.write_records %k into %bodies[%listed] record(#wide) tail(%tails : !tails) : !new -> !bodies
  %next = attn.listed_positions %others : !list
  attn.write_records %k into %nibbles[%next] record(#narrow) : !new -> !nibbles
  return
}

// CHECK-LABEL: read on
// CHECK: out: error beyond rounding {{.*}}: ok
func.func @read(%slots: !list, %bodies: !bodies, %tails: !tails, %out: !new) {
  %at = attn.listed_positions %slots : !list
  attn.read_records %bodies[%at] record(#wide) tail(%tails : !tails) into %out : !bodies -> !new
  return
}

// CHECK-LABEL: indexer on
// CHECK: logits: error beyond rounding {{.*}}: ok
!probes = memref<?x4x128xf8E4M3FN>
!codes = memref<?x16x1x128xf8E4M3FN>
!scales = memref<?x16x1xf32>
!indexed = !attn.kv<heads = 1, dim = 128, f8E4M3FN, page = 16>
func.func @indexer(%q: !probes, %codes: !codes, %scales: !scales, %table: !table, %lengths: !list,
                   %weights: !rows, %begins: !list, %ends: !list, %logits: memref<?x?xf32>) {
  %k = attn.paged_kv %codes[%table] lengths(%lengths) token_scales(%scales : !scales)
      : !codes, !table -> !indexed
  attn.indexer_logits packed %q, %k weights(%weights : !rows) begins(%begins) ends(%ends)
      into %logits : !probes, !indexed -> memref<?x?xf32>
  return
}
