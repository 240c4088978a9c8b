// RUN: attn-opt %s --split-input-file --verify-diagnostics

!q = memref<?x8x64xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%q: !q, %kv: !kv, %s: f32, %out: !q) {
  // expected-error @below {{must come straight from a view op}}
  attn.decode %q, %kv, %kv scale(%s) into %out : !q, !kv, !kv -> !q
  return
}

// -----

!q = memref<?x8x64xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16>
!v = !attn.kv<heads = 4, dim = 64, f16>
func.func @f(%q: !q, %keys: memref<?x2x64xf16>, %starts: memref<?xi32>, %s: f32, %out: !q,
             %values: memref<?x4x64xf16>) {
  %kv = attn.ragged_kv %keys starts(%starts) : memref<?x2x64xf16> -> !kv
  %v = attn.ragged_kv %values starts(%starts) : memref<?x4x64xf16> -> !v
  // expected-error @below {{keys and values may differ only in}}
  attn.decode %q, %kv, %v scale(%s) into %out : !q, !kv, !v -> !q
  return
}

// -----

!q = memref<?x8x64xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%q: !q, %keys: memref<?x2x64xf16>, %starts: memref<?xi32>, %s: f32, %out: !q,
             %others: memref<?xi32>) {
  %kv = attn.ragged_kv %keys starts(%starts) : memref<?x2x64xf16> -> !kv
  %v = attn.ragged_kv %keys starts(%others) : memref<?x2x64xf16> -> !kv
  // expected-error @below {{keys and values must share their}}
  attn.decode %q, %kv, %v scale(%s) into %out : !q, !kv, !kv -> !q
  return
}

// -----

!q = memref<?x3x64xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%q: !q, %keys: memref<?x2x64xf16>, %starts: memref<?xi32>, %s: f32, %out: !q) {
  %kv = attn.ragged_kv %keys starts(%starts) : memref<?x2x64xf16> -> !kv
  // expected-error @below {{multiple of the 2 KV heads}}
  attn.decode %q, %kv, %kv scale(%s) into %out : !q, !kv, !kv -> !q
  return
}

// -----

!q = memref<?x?x64xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%q: !q, %keys: memref<?x2x64xf16>, %starts: memref<?xi32>, %s: f32, %out: !q) {
  %kv = attn.ragged_kv %keys starts(%starts) : memref<?x2x64xf16> -> !kv
  // expected-error @below {{head count must be}}
  attn.decode %q, %kv, %kv scale(%s) into %out : !q, !kv, !kv -> !q
  return
}

// -----

!q = memref<?x4098x64xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%q: !q, %keys: memref<?x2x64xf16>, %starts: memref<?xi32>, %s: f32, %out: !q) {
  %kv = attn.ragged_kv %keys starts(%starts) : memref<?x2x64xf16> -> !kv
  // expected-error @below {{4096}}
  attn.decode %q, %kv, %kv scale(%s) into %out : !q, !kv, !kv -> !q
  return
}

// -----

!q = memref<?x8x64xbf16>
!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%q: !q, %keys: memref<?x2x64xf16>, %starts: memref<?xi32>, %s: f32, %out: !q) {
  %kv = attn.ragged_kv %keys starts(%starts) : memref<?x2x64xf16> -> !kv
  // expected-error @below {{the query is 'bf16', but the keys are 'f16'}}
  attn.decode %q, %kv, %kv scale(%s) into %out : !q, !kv, !kv -> !q
  return
}

// -----

!q = memref<?x8x64xf16>
!out = memref<?x8x64xf32>
!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%q: !q, %keys: memref<?x2x64xf16>, %starts: memref<?xi32>, %s: f32, %out: !out) {
  %kv = attn.ragged_kv %keys starts(%starts) : memref<?x2x64xf16> -> !kv
  // expected-error @below {{the output must be 'f16'}}
  attn.decode %q, %kv, %kv scale(%s) into %out : !q, !kv, !kv -> !out
  return
}

// -----

!q = memref<?x8x32xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%q: !q, %keys: memref<?x2x64xf16>, %starts: memref<?xi32>, %s: f32, %out: !q) {
  %kv = attn.ragged_kv %keys starts(%starts) : memref<?x2x64xf16> -> !kv
  // expected-error @below {{dimension 2 of the query must be 64}}
  attn.decode %q, %kv, %kv scale(%s) into %out : !q, !kv, !kv -> !q
  return
}

// -----

!q = memref<?x8x64xf16, strided<[?, ?, ?]>>
!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%q: !q, %keys: memref<?x2x64xf16>, %starts: memref<?xi32>, %s: f32, %out: !q) {
  %kv = attn.ragged_kv %keys starts(%starts) : memref<?x2x64xf16> -> !kv
  // expected-error @below {{the last stride of the query must be 1}}
  attn.decode %q, %kv, %kv scale(%s) into %out : !q, !kv, !kv -> !q
  return
}

// -----

!q = memref<?x8x64xf16>
!out = memref<?x4x64xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%q: !q, %keys: memref<?x2x64xf16>, %starts: memref<?xi32>, %s: f32, %out: !out) {
  %kv = attn.ragged_kv %keys starts(%starts) : memref<?x2x64xf16> -> !kv
  // expected-error @below {{dimension 1 of the output must be 8}}
  attn.decode %q, %kv, %kv scale(%s) into %out : !q, !kv, !kv -> !out
  return
}

// -----

!q = memref<?x8x64xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%q: !q, %keys: memref<?x2x64xf16>, %starts: memref<?xi32>, %s: f32, %out: !q,
             %lse: memref<?x2xf32>) {
  %kv = attn.ragged_kv %keys starts(%starts) : memref<?x2x64xf16> -> !kv
  // expected-error @below {{dimension 1 of lse must be 8}}
  attn.decode %q, %kv, %kv scale(%s) into %out lse(%lse : memref<?x2xf32>) : !q, !kv, !kv -> !q
  return
}

// -----

!q = memref<?x8x64xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%q: !q, %keys: memref<?x2x64xf16>, %starts: memref<?xi32>, %s: f32, %out: !q,
             %left: i32) {
  %kv = attn.ragged_kv %keys starts(%starts) : memref<?x2x64xf16> -> !kv
  // expected-error @below {{a window has a left and a right bound}}
  attn.decode %q, %kv, %kv scale(%s) window(%left) into %out : !q, !kv, !kv -> !q
  return
}

// -----

!q = memref<?x8x64xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%q: !q, %keys: memref<?x2x64xf16>, %starts: memref<?xi32>, %s: f32, %out: !q) {
  %kv = attn.ragged_kv %keys starts(%starts) : memref<?x2x64xf16> -> !kv
  // expected-error @below {{attribute 'tokens' failed to satisfy constraint}}
  attn.decode %q tokens(0), %kv, %kv scale(%s) into %out : !q, !kv, !kv -> !q
  return
}

// -----

!q = memref<?x8x64xf16>
!out = memref<?x8x?x64xf32>
!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%q: !q, %keys: memref<?x2x64xf16>, %starts: memref<?xi32>, %s: f32, %out: !out) {
  %kv = attn.ragged_kv %keys starts(%starts) : memref<?x2x64xf16> -> !kv
  // expected-error @below {{takes tokens or starts, not both}}
  attn.partial %q tokens(2) starts(%starts), %kv, %kv scale(%s) into %out : !q, !kv, !kv -> !out
  return
}

// -----

!q = memref<?x8x64xf16>
!out = memref<?x8x?x64xf32>
!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%q: !q, %keys: memref<?x2x64xf16>, %starts: memref<?xi32>, %s: f32, %out: !out) {
  %kv = attn.ragged_kv %keys starts(%starts) : memref<?x2x64xf16> -> !kv
  // expected-error @below {{needs either lse, or both max and sum}}
  attn.partial %q, %kv, %kv scale(%s) into %out : !q, !kv, !kv -> !out
  return
}

// -----

!parts = memref<?x8x?x64xf32>
!stats = memref<?x8x?xf32>
!out = memref<?x8x64xf16>
func.func @f(%parts: !parts, %stats: !stats, %out: !out) {
  // expected-error @below {{needs either lse, or both max and sum}}
  attn.merge %parts lse(%stats : !stats) max(%stats : !stats) into %out : !parts -> !out
  return
}

// -----

!parts = memref<?x?x?x64xf32>
!stats = memref<?x8x?xf32>
!out = memref<?x8x64xf16>
func.func @f(%parts: !parts, %stats: !stats, %out: !out) {
  // expected-error @below {{needs a static head count}}
  attn.merge %parts lse(%stats : !stats) into %out : !parts -> !out
  return
}

// -----

!parts = memref<?x8x?x60xf32>
!stats = memref<?x8x?xf32>
!out = memref<?x8x64xf16>
func.func @f(%parts: !parts, %stats: !stats, %out: !out) {
  // expected-error @below {{a static dim}}
  attn.merge %parts lse(%stats : !stats) into %out : !parts -> !out
  return
}

// -----

!parts = memref<?x8x?x64xf32, strided<[?, ?, ?, ?]>>
!stats = memref<?x8x?xf32>
!out = memref<?x8x64xf16>
func.func @f(%parts: !parts, %stats: !stats, %out: !out) {
  // expected-error @below {{the last stride of the parts must be 1}}
  attn.merge %parts lse(%stats : !stats) into %out : !parts -> !out
  return
}

// -----

!parts = memref<?x8x?x64xf32>
!stats = memref<?x8x?xf32>
!out = memref<?x8x32xf16>
func.func @f(%parts: !parts, %stats: !stats, %out: !out) {
  // expected-error @below {{dimension 2 of the output must be 64}}
  attn.merge %parts lse(%stats : !stats) into %out : !parts -> !out
  return
}

// -----

!parts = memref<?x8x?x64xf32>
!stats = memref<?x4x?xf32>
!out = memref<?x8x64xf16>
func.func @f(%parts: !parts, %stats: !stats, %out: !out) {
  // expected-error @below {{dimension 1 of max must be 8}}
  attn.merge %parts max(%stats : !stats) sum(%stats : !stats) into %out : !parts -> !out
  return
}

// -----

!q = memref<?x8x64xf8E4M3FN>
!out = memref<?x8x64xf32>
!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%q: !q, %keys: memref<?x2x64xf16>, %starts: memref<?xi32>, %s: f32, %out: !out) {
  %kv = attn.ragged_kv %keys starts(%starts) : memref<?x2x64xf16> -> !kv
  // expected-error @below {{with an FP8 query the output must be f16 or bf16}}
  attn.decode %q, %kv, %kv scale(%s) into %out : !q, !kv, !kv -> !out
  return
}

// -----

!q = memref<?x8x64xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%q: !q, %keys: memref<?x2x64xf16>, %starts: memref<?xi32>, %s: f32, %out: !q) {
  %kv = attn.ragged_kv %keys starts(%starts) : memref<?x2x64xf16> -> !kv
  // expected-error @below {{is if_irregular, but has no kv_heads}}
  attn.decode %q, %kv, %kv scale(%s) if_irregular into %out : !q, !kv, !kv -> !q
  return
}

// -----

!q = memref<?x8x64xf16>
!out = memref<?x8x?x64xf32>
!kv = !attn.kv<heads = 2, dim = 64, f16>
!stats = memref<?x8x?xf32>
func.func @f(%q: !q, %keys: memref<?x2x64xf16>, %starts: memref<?xi32>, %s: f32, %out: !out,
             %lse: !stats, %n: i32) {
  %kv = attn.ragged_kv %keys starts(%starts) : memref<?x2x64xf16> -> !kv
  // expected-error @below {{needs starts for 'longest' or 'only'}}
  attn.partial %q longest(%n), %kv, %kv scale(%s) into %out lse(%lse : !stats)
      : !q, !kv, !kv -> !out
  return
}

// -----

!q = memref<?x8x64xf16>
!out = memref<?x8x?x64xf32>
!kv = !attn.kv<heads = 2, dim = 64, f16>
!stats = memref<?x8x?xf32>
func.func @f(%q: !q, %keys: memref<?x2x64xf16>, %starts: memref<?xi32>, %s: f32, %out: !out,
             %lse: !stats, %split: !attn.split) {
  %kv = attn.ragged_kv %keys starts(%starts) : memref<?x2x64xf16> -> !kv
  // expected-error @below {{needs 'whole' for 'split' or 'whole_lse'}}
  attn.partial %q, %kv, %kv scale(%s) split(%split) into %out lse(%lse : !stats)
      : !q, !kv, !kv -> !out
  return
}

// -----

!q = memref<?x8x64xf16>
!out = memref<?x8x?x64xf32>
!kv = !attn.kv<heads = 2, dim = 64, f16>
!stats = memref<?x8x?xf32>
func.func @f(%q: !q, %keys: memref<?x2x64xf16>, %starts: memref<?xi32>, %s: f32, %out: !out,
             %lse: !stats, %split: !attn.split) {
  %kv = attn.ragged_kv %keys starts(%starts) : memref<?x2x64xf16> -> !kv
  // expected-error @below {{takes a split only for few tokens}}
  attn.partial %q starts(%starts), %kv, %kv scale(%s) split(%split) into %out lse(%lse : !stats)
      whole(%q : !q)
      : !q, !kv, !kv -> !out
  return
}

// -----

!q = memref<?x8x64xf16>
!out = memref<?x8x?x64xf32>
!kv = !attn.kv<heads = 2, dim = 64, f16>
!stats = memref<?x8x?xf32>
func.func @f(%q: !q, %keys: memref<?x2x64xf16>, %starts: memref<?xi32>, %s: f32, %out: !out,
             %lse: !stats, %split: !attn.split) {
  %kv = attn.ragged_kv %keys starts(%starts) : memref<?x2x64xf16> -> !kv
  // expected-error @below {{takes its split straight from an attn.split}}
  attn.partial %q, %kv, %kv scale(%s) split(%split) into %out lse(%lse : !stats)
      whole(%q : !q)
      : !q, !kv, !kv -> !out
  return
}

// -----

!q = memref<?x8x64xf16>
!out = memref<?x8x?x64xf32>
!kv = !attn.kv<heads = 2, dim = 64, f16>
!stats = memref<?x8x?xf32>
func.func @f(%q: !q, %keys: memref<?x2x64xf16>, %starts: memref<?xi32>, %s: f32, %out: !out,
             %lse: !stats) {
  %kv = attn.ragged_kv %keys starts(%starts) : memref<?x2x64xf16> -> !kv
  // expected-error @below {{dimension 1 of whole must be 8}}
  attn.partial %q, %kv, %kv scale(%s) into %out lse(%lse : !stats)
      whole(%keys : memref<?x2x64xf16>)
      : !q, !kv, !kv -> !out
  return
}

// -----

!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%kv: !kv, %n: index) {
  // expected-error @below {{needs keys from a view op}}
  %split = attn.split %kv rows(%n) even(%n) extra(%n) fill(%n) reach(%n) whole(%n)
      {granule = 16, piece = 64, tokens = 1} : !kv
  return
}
