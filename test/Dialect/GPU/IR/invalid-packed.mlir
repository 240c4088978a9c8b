// RUN: attn-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{a packed buffer holds what a packed load gives}}
func.func private @f(!attn_gpu.buffer<16x128xf16, packed <128 of f4E2M1FN at 0 times <4 of f8E8M0FNU at 64>>>)

// -----

// expected-error @below {{a stretch is 1, 2 or 4}}
func.func private @f(tensor<16x16xf32, #attn_gpu.layout<fragment, stretch = 3>>)

// -----

func.func @f(%codes: memref<?x80xi8>, %i: i32) {
  // expected-error @below {{can pack only block-scaled records}}
  %k = attn_tile.load %codes[%i, %i] box [16, 80] rows %i to %i
      record(#attn.record<<128 of f4E2M1FN at 0 times <8 of f8E4M3FN at 64>>>) packed
      : memref<?x80xi8> -> tensor<16x128xbf16>
  return
}

// -----

!packed = !attn_gpu.buffer<16x64xf16, packed <64 of f4E2M1FN at 0 times <4 of f8E4M3FN at 32>>>
!acc = tensor<64x16xf32, #attn_gpu.layout<fragment, warps = 4>>
func.func @f(%q: !attn_gpu.buffer<64x64xf16>, %k: !packed, %acc: !acc) {
  // expected-error @below {{cannot take that operand packed}}
  %s = attn_gpu.mma_async %q, transposed %k, %acc : !attn_gpu.buffer<64x64xf16>, !packed -> !acc
  return
}

// -----

!packed = !attn_gpu.buffer<16x64xf16, packed <64 of f4E2M1FN at 0 times <4 of f8E4M3FN at 32>>>
!acc = tensor<16x16xf32, #attn_gpu.layout<fragment, stretch = 2>>
func.func @f(%q: !attn_gpu.buffer<16x64xf16>, %k: !packed, %acc: !acc) {
  // expected-error @below {{cannot read the rows of rhs in the order of that stretch}}
  %s = attn_gpu.mma %q, transposed %k, %acc : !attn_gpu.buffer<16x64xf16>, !packed -> !acc
  return
}

// -----

func.func @f(%codes: memref<?x1x32xi8>, %tails: memref<?x1x4xi8>, %starts: memref<?xi32>,
             %scales: memref<?x1xf32>) {
  // expected-error @below {{takes records or token_scales, not both}}
  %k = attn.ragged_kv %codes starts(%starts)
      record(#attn.record<<64 of f4E2M1FN at 0 times <4 of f8E4M3FN at 32>>>)
      tail(%tails : memref<?x1x4xi8>) token_scales(%scales : memref<?x1xf32>)
      : memref<?x1x32xi8> -> !attn.kv<heads = 1, dim = 64, f16>
  return
}
