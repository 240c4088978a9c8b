// RUN: attn-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{a buffer has rows and columns}}
!bad = !attn_gpu.buffer<8x16x2xf16>

// -----

// expected-error @below {{a buffer holds}}
!bad = !attn_gpu.buffer<8x16xf64>

// -----

// expected-error @below {{interleaved}}
!bad = !attn_gpu.buffer<8x16xf32, interleaved>

// -----

// expected-error @below {{8 x 16 blocks}}
!bad = !attn_gpu.buffer<8x8xf16>

// -----

func.func @f(%x: tensor<8x8xf32>, %b: !attn_gpu.buffer<8x8xf32>) {
  // expected-error @below {{needs a tile with a layout}}
  attn_gpu.write %x, %b : tensor<8x8xf32> -> <8x8xf32>
  return
}

// -----

func.func @f(%b: !attn_gpu.buffer<8x8xf32>) {
  // expected-error @below {{shaped like the buffer}}
  %x = attn_gpu.read %b : <8x8xf32> -> tensor<16x8xf32, #attn_gpu.layout<fragment>>
  return
}

// -----

func.func @f(%ring: !attn_gpu.ring<2 of <8x64xf16>>, %a: memref<?x64xf16>, %i: i32) {
  // expected-error @below {{the boxes overflow the tile}}
  attn_gpu.fill %ring, %a[%i, %i] box [16, 64] rows %i to %i
      : memref<?x64xf16> -> <2 of <8x64xf16>>
  return
}

// -----

!a = !attn_gpu.buffer<16x32xf16>
!b = !attn_gpu.buffer<32x16xf16>
!c = tensor<16x16xf32, #attn_gpu.layout<linear, lanes = 4>>
func.func @f(%a: !a, %b: !b, %c: !c) {
  // expected-error @below {{accumulates in a fragment or transposed layout}}
  %d = attn_gpu.mma %a, %b, %c : !a, !b -> !c
  return
}

// -----

!a = tensor<16x32xf16>
!b = !attn_gpu.buffer<32x16xf16>
!c = tensor<16x16xf32, #attn_gpu.layout<fragment>>
func.func @f(%a: !a, %b: !b, %c: !c) {
  // expected-error @below {{takes its left operand as a buffer or a fragment}}
  %d = attn_gpu.mma %a, %b, %c : !a, !b -> !c
  return
}

// -----

!a = !attn_gpu.buffer<16x16xf16>
!b = !attn_gpu.buffer<32x16xf16>
!c = tensor<16x16xf32, #attn_gpu.layout<fragment>>
func.func @f(%a: !a, %b: !b, %c: !c) {
  // expected-error @below {{shapes do not form a matrix product}}
  %d = attn_gpu.mma %a, %b, %c : !a, !b -> !c
  return
}

// -----

!a = !attn_gpu.buffer<16x32xf16>
!b = !attn_gpu.buffer<32x16xf16>
!c = tensor<16x16xf32, #attn_gpu.layout<fragment>>
func.func @f(%a: !a, %b: !b, %c: !c) {
  // expected-error @below {{whole warpgroups, with 16 rows a warp}}
  %d = attn_gpu.mma_async %a, %b, %c : !a, !b -> !c
  return
}

// -----

!c = tensor<64x16xf32, #attn_gpu.layout<fragment, warps = 4>>
func.func @f(%p: !attn_gpu.pending<!c>) {
  // expected-error @below {{must be in the block that starts the product}}
  %d = attn_gpu.await %p : <!c>
  return
}

// -----

func.func @f() {
  // expected-error @below {{has more helpers than a warpgroup has warps}}
  attn_gpu.roles {} helpers {}, {}, {}, {}, {}
  return
}

// -----

!a = !attn_gpu.buffer<16x32xf16>
!b = !attn_gpu.buffer<32x16xf16>
!c = tensor<16x16xf32, #attn_gpu.layout<fragment, parts = 2>>
func.func @f(%a: !a, %b: !b, %c: !c) {
  // expected-error @below {{can divide its columns only on tensor cores, and in multiples of 16}}
  %d = attn_gpu.mma %a, %b, %c : !a, !b -> !c
  return
}

// -----

// expected-error @below {{a panel has 16, 32, 64 or 128 bytes}}
!bad = !attn_gpu.buffer<8x64xf16, panel = 48>

// -----

// expected-error @below {{a buffer cannot be empty}}
!bad = !attn_gpu.buffer<8x0xf32>

// -----

// expected-error @below {{needs at least one buffer}}
!bad = !attn_gpu.ring<0 of <8x16xf16>>

// -----

// expected-error @below {{needs at least one buffer}}
!bad = !attn_gpu.stack<-1 of <8x16xf16>>

// -----

// expected-error @below {{warps and parts must be positive}}
#bad = #attn_gpu.layout<fragment, warps = 0>

// -----

// expected-error @below {{the lanes of a linear layout must divide a warp}}
#bad = #attn_gpu.layout<linear, lanes = 3>
