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
