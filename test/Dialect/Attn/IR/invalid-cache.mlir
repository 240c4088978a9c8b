// RUN: attn-opt %s --split-input-file --verify-diagnostics

!slots = memref<?xi64, strided<[1], offset: 2>>
func.func @f(%slots: !slots) {
  // expected-error @below {{the list must be strided, with no offset}}
  %at = attn.listed_positions %slots : !slots
  return
}

// -----

!table = memref<?x?xi32>
func.func @f(%list: memref<?xi32>, %table: !table) {
  // expected-error @below {{takes a table or rows, not both}}
  %at = attn.next_positions %list table(%table : !table) rows(%list)
  return
}

// -----

!angles = memref<?x?xf32>
func.func @f(%slots: memref<?xi64>, %angles: !angles) {
  %at = attn.listed_positions %slots : memref<?xi64>
  // expected-error @below {{the tables need a static number of columns}}
  %r = attn.rotary %angles, %angles at %at : !angles
  return
}

// -----

!new = memref<?x2x64xf16>
!pool = memref<?x16x2x64xf16>
func.func @f(%new: !new, %pool: !pool, %at: !attn.positions) {
  // expected-error @below {{positions must come straight from}}
  attn.cache_write %new into %pool[%at] : !new -> !pool
  return
}

// -----

!new = memref<?x2x64xf16>
func.func @f(%new: !new, %r: !attn.rotation, %out: memref<?x2x64xf16>) {
  // expected-error @below {{a rotation must come straight from attn.rotary}}
  attn.rotate %new rotary(%r) into %out : !new -> !new
  return
}

// -----

!new = memref<?x2x64xf16>
!angles = memref<?x33xf32>
func.func @f(%new: !new, %slots: memref<?xi64>, %angles: !angles, %out: memref<?x2x64xf16>) {
  %at = attn.listed_positions %slots : memref<?xi64>
  %r = attn.rotary %angles, %angles at %at : !angles
  // expected-error @below {{cannot rotate 33 pairs in a head of 64}}
  attn.rotate %new rotary(%r) into %out : !new -> !new
  return
}

// -----

!new = memref<?x2x64xf16>
!angles = memref<?x32xf32>
func.func @f(%new: !new, %slots: memref<?xi64>, %angles: !angles) {
  %at = attn.listed_positions %slots : memref<?xi64>
  %r = attn.rotary %angles, %angles at %at : !angles
  // expected-error @below {{cannot write over its input}}
  attn.rotate %new rotary(%r) into %new : !new -> !new
  return
}

// -----

!new = memref<?x2x64xf16>
!angles = memref<?x32xf32>
!out = memref<?x4x64xf16>
func.func @f(%new: !new, %slots: memref<?xi64>, %angles: !angles, %out: !out) {
  %at = attn.listed_positions %slots : memref<?xi64>
  %r = attn.rotary %angles, %angles at %at : !angles
  // expected-error @below {{dimension 1 of the output must be 2}}
  attn.rotate %new rotary(%r) into %out : !new -> !out
  return
}

// -----

!angles = memref<?x32xf32>
!pool = memref<?x16x2x64xf16>
!new = memref<?x2x64xi8>
func.func @f(%slots: memref<?xi64>, %angles: !angles, %pool: !pool, %new: !new) {
  %at = attn.listed_positions %slots : memref<?xi64>
  %r = attn.rotary %angles, %angles at %at : !angles
  // expected-error @below {{cannot rotate 8-bit elements}}
  attn.cache_write %new rotary(%r) into %pool[%at] : !new -> !pool
  return
}

// -----

!new = memref<?x2x64xf16>
!pool = memref<?x16x2x64xf16>
func.func @f(%new: !new, %pool: !pool, %slots: memref<?xi64>) {
  %at = attn.listed_positions %slots : memref<?xi64>
  // expected-error @below {{takes one source or two}}
  attn.cache_write %new, %new, %new into %pool[%at] : !new, !new, !new -> !pool
  return
}

// -----

!pool = memref<?x16x2x64xf16>
!new = memref<?x?x64xf16>
func.func @f(%pool: !pool, %slots: memref<?xi64>, %new: !new) {
  %at = attn.listed_positions %slots : memref<?xi64>
  // expected-error @below {{a source needs a static head count}}
  attn.cache_write %new into %pool[%at] : !new -> !pool
  return
}

// -----

!pool = memref<?x16x2x64xf16>
!new = memref<?x2x60xf16>
func.func @f(%pool: !pool, %slots: memref<?xi64>, %new: !new) {
  %at = attn.listed_positions %slots : memref<?xi64>
  // expected-error @below {{a static dim that is a multiple of 8 up to 1024}}
  attn.cache_write %new into %pool[%at] : !new -> !pool
  return
}

// -----

!pool = memref<?x16x2x64xf16>
!new = memref<?x2x64xf16, strided<[?, ?, ?]>>
func.func @f(%pool: !pool, %slots: memref<?xi64>, %new: !new) {
  %at = attn.listed_positions %slots : memref<?xi64>
  // expected-error @below {{the last stride of a source must be 1}}
  attn.cache_write %new into %pool[%at] : !new -> !pool
  return
}

// -----

!new = memref<?x2x64xf16>
!pool = memref<?x16x2x64xf16>
!more = memref<?x1x64xf16>
func.func @f(%new: !new, %pool: !pool, %slots: memref<?xi64>, %more: !more) {
  %at = attn.listed_positions %slots : memref<?xi64>
  // expected-error @below {{dimension 1 of a source must be 2}}
  attn.cache_write %new, %more into %pool[%at] : !new, !more -> !pool
  return
}

// -----

!new = memref<?x2x64xf16>
!pool = memref<?x16x2x64xf16>
func.func @f(%new: !new, %pool: !pool, %slots: memref<?xi64>) {
  %at = attn.listed_positions %slots : memref<?xi64>
  // expected-error @below {{dimension 3 of the cache must be 128}}
  attn.cache_write %new, %new into %pool[%at] : !new, !new -> !pool
  return
}

// -----

!new = memref<?x2x24xf16>
!pool = memref<?x16x2x3x16xi8>
func.func @f(%slots: memref<?xi64>, %new: !new, %pool: !pool) {
  %at = attn.listed_positions %slots : memref<?xi64>
  // expected-error @below {{the last dimension of the cache must divide the dim of each source}}
  attn.cache_write %new, %new into %pool[%at] : !new, !new -> !pool
  return
}

// -----

!new = memref<?x2x64xf16>
!pool = memref<?x16x2x64xf16>
!s = memref<f32>
func.func @f(%new: !new, %pool: !pool, %slots: memref<?xi64>, %s: !s) {
  %at = attn.listed_positions %slots : memref<?xi64>
  // expected-error @below {{takes scales only for an 8-bit cache}}
  attn.cache_write %new into %pool[%at] scales(%s : !s) : !new -> !pool
  return
}

// -----

!new = memref<?x2x64xf16>
!pool = memref<?x16x2x64xi8>
!s = memref<f32>
!t = memref<?x16x2xf32>
func.func @f(%new: !new, %slots: memref<?xi64>, %pool: !pool, %s: !s, %t: !t) {
  %at = attn.listed_positions %slots : memref<?xi64>
  // expected-error @below {{takes scales or token_scales, not both}}
  attn.cache_write %new into %pool[%at] scales(%s : !s) token_scales(%t : !t) : !new -> !pool
  return
}

// -----

!new = memref<?x2x64xf16>
!pool = memref<?x16x2x64xi8>
!s = memref<?x2xf32>
func.func @f(%new: !new, %slots: memref<?xi64>, %pool: !pool, %s: !s) {
  %at = attn.listed_positions %slots : memref<?xi64>
  // expected-error @below {{scales for each sequence need attn.next_positions}}
  attn.cache_write %new into %pool[%at] scales(%s : !s) : !new -> !pool
  return
}

// -----

!new = memref<?x2x64xf16>
!pool = memref<?x16x2x64xi8>
!s = memref<3xf32>
func.func @f(%new: !new, %slots: memref<?xi64>, %pool: !pool, %s: !s) {
  %at = attn.listed_positions %slots : memref<?xi64>
  // expected-error @below {{dimension 0 of the scales must be 2}}
  attn.cache_write %new into %pool[%at] scales(%s : !s) : !new -> !pool
  return
}

// -----

!pool = memref<?x16x2x64xf16>
!pairs = memref<?x2xi64>
func.func @f(%pool: !pool, %pairs: !pairs) {
  // expected-error @below {{needs sources, and a destination for each}}
  attn.copy_blocks %pool, %pool into %pool pairs(%pairs : !pairs) : !pool, !pool -> !pool
  return
}

// -----

!pairs = memref<?x2xi64>
!pool = memref<?x?x64xf16>
func.func @f(%pairs: !pairs, %pool: !pool) {
  // expected-error @below {{need at least one dimension, all static}}
  attn.copy_blocks %pool into %pool pairs(%pairs : !pairs) : !pool -> !pool
  return
}

// -----

!pool = memref<?x16x2x64xf16>
!pairs = memref<?x2xi64>
!to = memref<?x16x2x64xi8>
func.func @f(%pool: !pool, %pairs: !pairs, %to: !to) {
  // expected-error @below {{cannot copy blocks of}}
  attn.copy_blocks %pool into %to pairs(%pairs : !pairs) : !pool -> !to
  return
}

// -----

!pairs = memref<?x2xi64>
!pool = memref<?x12xf16>
func.func @f(%pairs: !pairs, %pool: !pool) {
  // expected-error @below {{the last dimension of narrow elements must be contiguous, and a multiple of 8}}
  attn.copy_blocks %pool into %pool pairs(%pairs : !pairs) : !pool -> !pool
  return
}

// -----

!pool = memref<?x16x2x64xf16>
!pairs = memref<?x3xi32>
func.func @f(%pool: !pool, %pairs: !pairs) {
  // expected-error @below {{dimension 1 of the pairs must be 2}}
  attn.copy_blocks %pool into %pool pairs(%pairs : !pairs) : !pool -> !pool
  return
}

// -----

!new = memref<?x2x64xf16>
!lse = memref<?x2xf32>
!b = memref<?x2x32xf16>
func.func @f(%new: !new, %lse: !lse, %b: !b) {
  // expected-error @below {{dimension 2 of the right side must be 64}}
  attn.merge_states %new lse(%lse : !lse), %b lse(%lse : !lse) into %new : !new, !b -> !new
  return
}

// -----

!new = memref<?x2x64xf16>
!lse = memref<2x?xf32>
func.func @f(%new: !new, %lse: !lse) {
  // expected-error @below {{dimension 1 of lse must be 2}}
  attn.merge_states %new lse(%lse : !lse), %new lse(%lse : !lse) into %new : !new, !new -> !new
  return
}

// -----

!pool = memref<?x65536x65536xf32>
func.func @f(%pool: !pool, %pairs: memref<?x2xi64>) {
  // expected-error @below {{a block must have fewer than 2^30 elements}}
  attn.copy_blocks %pool into %pool pairs(%pairs : memref<?x2xi64>) : !pool -> !pool
  return
}
