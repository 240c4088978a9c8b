// RUN: attn-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{a field cannot hold 'f64'}}
#bad = #attn.field<64 of f64 at 0>

// -----

// expected-error @below {{scales are f32, f8E4M3FN or f8E8M0FNU}}
#bad = #attn.field<64 of i8 at 0 times <1 of bf16 at 64>>

// -----

// expected-error @below {{f32 scales must start at a multiple of 4 bytes}}
#bad = #attn.field<64 of i8 at 0 times <1 of f32 at 66>>

// -----

// expected-error @below {{each scale must serve a multiple of 16 codes}}
#bad = #attn.field<64 of i8 at 0 times <8 of f32 at 64>>

// -----

// expected-error @below {{only scales may be 'f32'}}
#bad = #attn.record<<64 of f32 at 0>>

// -----

// expected-error @below {{a field has a multiple of 64 codes}}
#bad = #attn.record<<48 of bf16 at 0>>

// -----

// expected-error @below {{two fields hold byte 64}}
#bad = #attn.record<<64 of bf16 at 0>, <64 of i8 at 64>>

// -----

func.func @f(%pool: memref<?x8x1x64xi8>) {
  // expected-error @below {{ends at byte 68, but its buffer at 64}}
  %k = attn.pooled_kv %pool record(#attn.record<<64 of i8 at 0 times <1 of f32 at 64>>>)
      : memref<?x8x1x64xi8> -> !attn.kv<heads = 1, dim = 64, bf16, page = 8>
  return
}

// -----

func.func @f(%pool: memref<?x8x1x128xi8>) {
  // expected-error @below {{must view its records as 64 f16 or bf16}}
  %k = attn.pooled_kv %pool record(#attn.record<<64 of bf16 at 0>>)
      : memref<?x8x1x128xi8> -> !attn.kv<heads = 1, dim = 128, bf16, page = 8>
  return
}

// -----

func.func @f(%pool: memref<?x8x1x64xbf16>, %tail: memref<?x8x1x4xi8>) {
  // expected-error @below {{takes a tail only with records}}
  %k = attn.pooled_kv %pool tail(%tail : memref<?x8x1x4xi8>)
      : memref<?x8x1x64xbf16> -> !attn.kv<heads = 1, dim = 64, bf16, page = 8>
  return
}

// -----

!kv = !attn.kv<heads = 4, dim = 64, bf16, page = 8>
func.func @f(%pool: memref<?x8x4x64xbf16>, %lists: memref<?x2x?xi32>) {
  %all = attn.pooled_kv %pool : memref<?x8x4x64xbf16> -> !kv
  // expected-error @below {{the indices}}
  %k = attn.indexed_kv %all[%lists] : !kv, memref<?x2x?xi32>
  return
}

// -----

!kv = !attn.kv<heads = 1, dim = 64, bf16, page = 8>
func.func @f(%pool: memref<?x8x1x64xbf16>, %lists: memref<?x1x?xi32>) {
  %all = attn.pooled_kv %pool : memref<?x8x1x64xbf16> -> !kv
  %once = attn.indexed_kv %all[%lists] : !kv, memref<?x1x?xi32>
  // expected-error @below {{must index a paged, ragged, batched or pooled view}}
  %twice = attn.indexed_kv %once[%lists] : !kv, memref<?x1x?xi32>
  return
}

// -----

!kv = !attn.kv<heads = 1, dim = 64, bf16, page = 8>
func.func @f(%pool: memref<?x8x1x64xbf16>) {
  %all = attn.pooled_kv %pool : memref<?x8x1x64xbf16> -> !kv
  // expected-error @below {{joins two results of attn.indexed_kv}}
  %both = attn.concat_kv %all, %all : !kv, !kv
  return
}

// -----

!tokens = memref<?x1x64xbf16>
!kv = !attn.kv<heads = 1, dim = 64, bf16, page = 8>
func.func @f(%q: !tokens, %pool: memref<?x8x1x64xbf16>, %lists: memref<?x1x?xi32>, %scale: f32,
             %out: !tokens) {
  %all = attn.pooled_kv %pool : memref<?x8x1x64xbf16> -> !kv
  %k = attn.indexed_kv %all[%lists] : !kv, memref<?x1x?xi32>
  // expected-error @below {{a pool must be indexed, and takes neither causal nor a window}}
  attn.decode causal %q, %k, %k scale(%scale) into %out : !tokens, !kv, !kv -> !tokens
  return
}

// -----

!tokens = memref<?x1x64xbf16>
!kv = !attn.kv<heads = 1, dim = 64, bf16, page = 8>
func.func @f(%q: !tokens, %pool: memref<?x8x1x64xbf16>, %lists: memref<?x1x?xi32>, %scale: f32,
             %out: !tokens) {
  %all = attn.pooled_kv %pool : memref<?x8x1x64xbf16> -> !kv
  %k = attn.indexed_kv %all[%lists] : !kv, memref<?x1x?xi32>
  %v = attn.indexed_kv %all[%lists] granule(4) : !kv, memref<?x1x?xi32>
  // expected-error @below {{keys and values must be indexed alike}}
  attn.decode %q, %k, %v scale(%scale) into %out : !tokens, !kv, !kv -> !tokens
  return
}

// -----

func.func @f(%new: memref<?x1x128xbf16>, %slots: memref<?xi32>, %cache: memref<?x8x1x128xi8>) {
  %at = attn.listed_positions %slots : memref<?xi32>
  // expected-error @below {{the tokens must hold the record's 64 columns}}
  attn.write_records %new into %cache[%at] record(#attn.record<<64 of bf16 at 0>>)
      : memref<?x1x128xbf16> -> memref<?x8x1x128xi8>
  return
}

// -----

!kv = !attn.kv<heads = 2, dim = 64, bf16>
func.func @f(%q: memref<?x4x64xbf16>, %keys: memref<?x2x64xbf16>, %starts: memref<?xi32>,
             %weights: memref<?x4xf32>, %out: memref<?x?xf32>) {
  %k = attn.ragged_kv %keys starts(%starts) : memref<?x2x64xbf16> -> !kv
  // expected-error @below {{needs keys of one head}}
  attn.indexer_logits %q, %k weights(%weights : memref<?x4xf32>) into %out
      : memref<?x4x64xbf16>, !kv -> memref<?x?xf32>
  return
}
