// RUN: attn-opt %s --split-input-file --verify-diagnostics

!q = memref<?x8x64xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%q: !q, %keys: memref<?x2x64xf16>, %starts: memref<?xi32>, %s: f32, %out: !q) {
  %kv = attn.ragged_kv %keys starts(%starts) : memref<?x2x64xf16> -> !kv
  // expected-error @below {{the score region must take ('f32', 'i32', 'i32', 'i32', 'i32')}}
  attn.decode %q, %kv, %kv scale(%s) into %out : !q, !kv, !kv -> !q
  score(%x: f32) {
    attn.yield %x : f32
  }
  return
}

// -----

!q = memref<?x8x64xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%q: !q, %keys: memref<?x2x64xf16>, %starts: memref<?xi32>, %s: f32, %out: !q) {
  %kv = attn.ragged_kv %keys starts(%starts) : memref<?x2x64xf16> -> !kv
  // expected-error @below {{the mask region must yield 'i1'}}
  attn.decode %q, %kv, %kv scale(%s) into %out : !q, !kv, !kv -> !q
  mask(%seq: i32, %head: i32, %qpos: i32, %kpos: i32) {
    attn.yield %s : f32
  }
  return
}

// -----

!q = memref<?x8x64xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%q: !q, %keys: memref<?x2x64xf16>, %starts: memref<?xi32>, %s: f32, %out: !q) {
  %kv = attn.ragged_kv %keys starts(%starts) : memref<?x2x64xf16> -> !kv
  attn.decode %q, %kv, %kv scale(%s) into %out : !q, !kv, !kv -> !q
  score(%x: f32, %seq: i32, %head: i32, %qpos: i32, %kpos: i32) {
    // expected-error @below {{'math.sin' op is not supported in a score region}}
    %y = math.sin %x : f32
    attn.yield %x : f32
  }
  return
}

// -----

!q = memref<?x8x64xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%q: !q, %keys: memref<?x2x64xf16>, %starts: memref<?xi32>, %s: f32, %out: !q) {
  %kv = attn.ragged_kv %keys starts(%starts) : memref<?x2x64xf16> -> !kv
  attn.decode %q, %kv, %kv scale(%s) into %out : !q, !kv, !kv -> !q
  score(%x: f32, %seq: i32, %head: i32, %qpos: i32, %kpos: i32) {
    // expected-error @below {{must give a scalar}}
    %y = arith.extf %x : f32 to f64
    attn.yield %x : f32
  }
  return
}

// -----

!q = memref<?x8x64xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%q: !q, %keys: memref<?x2x64xf16>, %starts: memref<?xi32>, %s: f32, %out: !q,
             %bias: memref<?xf32, 3>) {
  %kv = attn.ragged_kv %keys starts(%starts) : memref<?x2x64xf16> -> !kv
  attn.decode %q, %kv, %kv scale(%s) into %out : !q, !kv, !kv -> !q
  score(%x: f32, %seq: i32, %head: i32, %qpos: i32, %kpos: i32) {
    %i = arith.index_cast %head : i32 to index
    // expected-error @below {{the buffer must be strided, with no offset and no memory space}}
    %y = memref.load %bias[%i] : memref<?xf32, 3>
    attn.yield %x : f32
  }
  return
}

// -----

!q = memref<?x8x64xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%q: !q, %keys: memref<?x2x64xf16>, %starts: memref<?xi32>, %s: f32, %out: !q) {
  %kv = attn.ragged_kv %keys starts(%starts) : memref<?x2x64xf16> -> !kv
  attn.decode %q, %kv, %kv scale(%s) into %out : !q, !kv, !kv -> !q
  score(%x: f32, %seq: i32, %head: i32, %qpos: i32, %kpos: i32) {
    %i = arith.index_cast %head : i32 to index
    // expected-error @below {{reads a buffer that the attention op writes}}
    %y = memref.load %out[%i, %i, %i] : !q
    attn.yield %x : f32
  }
  return
}

// -----

func.func @f(%x: f32) {
  // expected-error @below {{expects parent op to be one of}}
  attn.yield %x : f32
}

// -----

!q = memref<?x8x64xf16>
!kv = !attn.kv<heads = 2, dim = 64, f16>
func.func @f(%q: !q, %keys: memref<?x2x64xf16>, %starts: memref<?xi32>, %s: f32, %out: !q) {
  %kv = attn.ragged_kv %keys starts(%starts) : memref<?x2x64xf16> -> !kv
  // expected-error @below {{the valid region must yield 'i1'}}
  attn.decode %q, %kv, %kv scale(%s) into %out : !q, !kv, !kv -> !q
  valid(%seq: i32, %queries: i32, %length: i32) {
    attn.yield %s : f32
  }
  return
}
