// RUN: attn-opt %s --split-input-file --verify-diagnostics

!q = memref<?x1x32xf8E5M2>
!cache = memref<?x1x32xi8>
!out = memref<?x1x32xf32>
!kv = !attn.kv<heads = 1, dim = 32, i8>
func.func @f(%q: !q, %cache: !cache, %starts: memref<?xi32>, %scale: f32, %out: !out) {
  %k = attn.ragged_kv %cache starts(%starts) : !cache -> !kv
  // expected-error @below {{with an FP8 query the output must be f16 or bf16}}
  attn.decode %q, %k, %k scale(%scale) into %out : !q, !kv, !kv -> !out
  return
}

// -----

!q = memref<?x1x32xf8E5M2>
!cache = memref<?x1x32xf16>
!out = memref<?x1x32xbf16>
!kv = !attn.kv<heads = 1, dim = 32, f16>
func.func @f(%q: !q, %cache: !cache, %starts: memref<?xi32>, %scale: f32, %out: !out) {
  %k = attn.ragged_kv %cache starts(%starts) : !cache -> !kv
  // expected-error @below {{and the keys of that type or of 8 bits}}
  attn.decode %q, %k, %k scale(%scale) into %out : !q, !kv, !kv -> !out
  return
}

// -----

!q = memref<?x1x32xf32>
!cache = memref<?x1x32xf16>
!out = memref<?x1x32xf32>
!kv = !attn.kv<heads = 1, dim = 32, f16>
func.func @f(%q: !q, %cache: !cache, %starts: memref<?xi32>, %scale: f32, %out: !out) {
  %k = attn.ragged_kv %cache starts(%starts) : !cache -> !kv
  // expected-error @below {{the query is 'f32', but the keys are 'f16'}}
  attn.decode %q, %k, %k scale(%scale) into %out : !q, !kv, !kv -> !out
  return
}

// -----

!q = memref<?x1x32xf16>
!cache = memref<?x1x32xi8>
!out = memref<?x1x32xbf16>
!kv = !attn.kv<heads = 1, dim = 32, i8>
func.func @f(%q: !q, %cache: !cache, %starts: memref<?xi32>, %scale: f32, %out: !out) {
  %k = attn.ragged_kv %cache starts(%starts) : !cache -> !kv
  // expected-error @below {{the output must be 'f16'}}
  attn.decode %q, %k, %k scale(%scale) into %out : !q, !kv, !kv -> !out
  return
}

// -----

!q = memref<?x1x512xf32>
!cache = memref<?x1x512xf32>
!out = memref<?x1x512xf32>
!kv = !attn.kv<heads = 1, dim = 512, f32>
func.func @f(%q: !q, %cache: !cache, %starts: memref<?xi32>, %scale: f32, %out: !out) {
  %k = attn.ragged_kv %cache starts(%starts) : !cache -> !kv
  %v = attn.kv_slice %k : !kv -> !kv
  // expected-error @below {{f32 takes no kv_slice}}
  attn.decode %q, %k, %v scale(%scale) into %out : !q, !kv, !kv -> !out
  return
}

// -----

!q = memref<?x1x32xf32>
!cache = memref<?x1x32xi8>
!out = memref<?x1x32xf32>
!kv = !attn.kv<heads = 1, dim = 32, i8>
func.func @f(%q: !q, %cache: !cache, %starts: memref<?xi32>, %scale: f32, %out: !out) {
  %k = attn.ragged_kv %cache starts(%starts) : !cache -> !kv
  %v = attn.kv_slice %k : !kv -> !kv
  // expected-error @below {{f32 takes no kv_slice}}
  attn.decode %q, %k, %v scale(%scale) into %out : !q, !kv, !kv -> !out
  return
}
