// RUN: attn-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{needs at least one head}}
!bad = !attn.kv<heads = 0, dim = 64, f16>

// -----

// expected-error @below {{dim must be a multiple of 8}}
!bad = !attn.kv<heads = 1, dim = 60, f16>

// -----

// expected-error @below {{not 1024}}
!bad = !attn.kv<heads = 1, dim = 1024, f16>

// -----

// expected-error @below {{elements must be}}
!bad = !attn.kv<heads = 1, dim = 64, f64>

// -----

// expected-error @below {{page must be}}
!bad = !attn.kv<heads = 1, dim = 64, f16, page = -16>

// -----

!pool = memref<?x16x2x64xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%pool: !pool, %table: memref<?x?xi32>, %lengths: memref<?xi32>) {
  // expected-error @below {{result must have a page size}}
  %kv = attn.paged_kv %pool[%table] lengths(%lengths) : !pool, memref<?x?xi32> -> !kv
  return
}

// -----

!pool = memref<?x16x2x64xbf16>
!kv = !attn.kv<heads = 2, dim = 64, f16, page = 16>
func.func @f(%pool: !pool, %table: memref<?x?xi32>, %lengths: memref<?xi32>) {
  // expected-error @below {{views 'bf16' as 'f16'}}
  %kv = attn.paged_kv %pool[%table] lengths(%lengths) : !pool, memref<?x?xi32> -> !kv
  return
}

// -----

!pool = memref<?x32x2x64xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16, page = 16>
func.func @f(%pool: !pool, %table: memref<?x?xi32>, %lengths: memref<?xi32>) {
  // expected-error @below {{dimension 1 of the pool must be 16}}
  %kv = attn.paged_kv %pool[%table] lengths(%lengths) : !pool, memref<?x?xi32> -> !kv
  return
}

// -----

!pool = memref<?x16x2x64xf16, strided<[?, ?, ?, 1], offset: ?>>
!kv = !attn.kv<heads = 2, dim = 64, f16, page = 16>
func.func @f(%pool: !pool, %table: memref<?x?xi32>, %lengths: memref<?xi32>) {
  // expected-error @below {{the pool must be strided, with no offset}}
  %kv = attn.paged_kv %pool[%table] lengths(%lengths) : !pool, memref<?x?xi32> -> !kv
  return
}

// -----

!pool = memref<?x16x2x64xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16, page = 16>
func.func @f(%pool: !pool, %table: memref<?x?xi32, 1>, %lengths: memref<?xi32>) {
  // expected-error @below {{the table must be strided, with no offset and no memory space}}
  %kv = attn.paged_kv %pool[%table] lengths(%lengths) : !pool, memref<?x?xi32, 1> -> !kv
  return
}

// -----

!keys = memref<?x2x64xf16>
func.func @f(%keys: !keys, %starts: memref<?xi32>) {
  // expected-error @below {{result must have no page size}}
  %kv = attn.ragged_kv %keys starts(%starts) : !keys -> !attn.kv<heads = 2, dim = 64, f16, page = 16>
  return
}

// -----

!keys = memref<?x?x64xf16>
func.func @f(%keys: !keys, %starts: memref<?xi32>) {
  // expected-error @below {{dimension 1 of the tokens must be 2}}
  %kv = attn.ragged_kv %keys starts(%starts) : !keys -> !attn.kv<heads = 2, dim = 64, f16>
  return
}

// -----

!keys = memref<?x2x64xf16, strided<[?, ?, 2]>>
func.func @f(%keys: !keys, %starts: memref<?xi32>) {
  // expected-error @below {{stride}}
  %kv = attn.ragged_kv %keys starts(%starts) : !keys -> !attn.kv<heads = 2, dim = 64, f16>
  return
}

// -----

!pool = memref<?x16x2x64xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16, page = 16>
func.func @f(%pool: !pool, %table: memref<?xi32>, %n: memref<?xi32>) {
  // expected-error @below {{takes offsets exactly if the table has one dimension}}
  %kv = attn.paged_kv %pool[%table] lengths(%n) : !pool, memref<?xi32> -> !kv
  return
}

// -----

!pool = memref<?x16x2x64xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16, page = 16>
func.func @f(%pool: !pool, %table: memref<?x?xi32>, %n: memref<?xi32>) {
  // expected-error @below {{needs either lengths, or offsets and last_page}}
  %kv = attn.paged_kv %pool[%table] last_page(%n) : !pool, memref<?x?xi32> -> !kv
  return
}

// -----

!pool = memref<?x16x2x64xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16, page = 16>
func.func @f(%pool: !pool, %table: memref<?xi32>, %n: memref<?xi32>) {
  // expected-error @below {{needs either lengths, or offsets and last_page}}
  %kv = attn.paged_kv %pool[%table] offsets(%n) lengths(%n) last_page(%n) : !pool, memref<?xi32> -> !kv
  return
}

// -----

!pool = memref<?x16x2x64xf16, strided<[?, ?, 1, ?]>>
!kv = !attn.kv<heads = 2, dim = 64, f16, page = 16>
func.func @f(%pool: !pool, %table: memref<?x?xi32>, %n: memref<?xi32>) {
  // expected-error @below {{the last stride of the pool must be 1, or else that of its tokens}}
  %kv = attn.paged_kv %pool[%table] lengths(%n) : !pool, memref<?x?xi32> -> !kv
  return
}

// -----

!pool = memref<?x16x2x8x?xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16, page = 16>
func.func @f(%pool: !pool, %table: memref<?x?xi32>, %n: memref<?xi32>) {
  // expected-error @below {{the last dimension of the pool must be static, and divide 64}}
  %kv = attn.paged_kv %pool[%table] lengths(%n) : !pool, memref<?x?xi32> -> !kv
  return
}

// -----

!pool = memref<?x16x2x4x8xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16, page = 16>
func.func @f(%pool: !pool, %table: memref<?x?xi32>, %n: memref<?xi32>) {
  // expected-error @below {{dimension 3 of the pool must be 8}}
  %kv = attn.paged_kv %pool[%table] lengths(%n) : !pool, memref<?x?xi32> -> !kv
  return
}

// -----

!cache = memref<?x?x2x32xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%cache: !cache, %n: memref<?xi32>) {
  // expected-error @below {{dimension 3 of the cache must be 64}}
  %kv = attn.batched_kv %cache lengths(%n) : !cache -> !kv
  return
}

// -----

!cache = memref<?x?x2x64xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16>
!s = memref<f32>
func.func @f(%cache: !cache, %n: memref<?xi32>, %s: !s) {
  // expected-error @below {{takes scales only for 8-bit elements}}
  %kv = attn.batched_kv %cache lengths(%n) scales(%s : !s) : !cache -> !kv
  return
}

// -----

!cache = memref<?x?x2x64xi8>
!kv = !attn.kv<heads = 2, dim = 64, i8>
!s = memref<?x?xf32>
func.func @f(%cache: !cache, %n: memref<?xi32>, %s: !s) {
  // expected-error @below {{takes scales or token_scales, not both}}
  %kv = attn.batched_kv %cache lengths(%n) scales(%s : !s) token_scales(%s : !s) : !cache -> !kv
  return
}

// -----

!cache = memref<?x?x2x64xi8>
!kv = !attn.kv<heads = 2, dim = 64, i8>
!s = memref<?x2xf32>
func.func @f(%cache: !cache, %n: memref<?xi32>, %s: !s) {
  // expected-error @below {{token_scales must have 3 dimensions}}
  %kv = attn.batched_kv %cache lengths(%n) token_scales(%s : !s) : !cache -> !kv
  return
}

// -----

!cache = memref<?x?x2x64xi8>
!kv = !attn.kv<heads = 2, dim = 64, i8>
!s = memref<?x3xf32>
func.func @f(%cache: !cache, %n: memref<?xi32>, %s: !s) {
  // expected-error @below {{dimension 1 of the scales must be 2}}
  %kv = attn.batched_kv %cache lengths(%n) scales(%s : !s) : !cache -> !kv
  return
}

// -----

!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%k: !kv) {
  // expected-error @below {{must slice the result of a view op}}
  %kv = attn.kv_slice %k : !kv -> !kv
  return
}

// -----

!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%keys: memref<?x2x64xf16>, %starts: memref<?xi32>) {
  %k = attn.ragged_kv %keys starts(%starts) : memref<?x2x64xf16> -> !kv
  // expected-error @below {{may only make dim smaller}}
  %kv = attn.kv_slice %k : !kv -> !attn.kv<heads = 2, dim = 128, f16>
  return
}
