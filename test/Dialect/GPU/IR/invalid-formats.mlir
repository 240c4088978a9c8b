// RUN: attn-opt %s --split-input-file --verify-diagnostics

!acc = tensor<16x16xf32, #attn_gpu.layout<fragment>>
func.func @f(%a: !attn_gpu.buffer<16x16xf16>, %b: !attn_gpu.buffer<16x16xi8>, %acc: !acc) {
  // expected-error @below {{needs a layout with a stretch of 2 for the columns of rhs}}
  %c = attn_gpu.mma %a, %b, %acc : !attn_gpu.buffer<16x16xf16>, !attn_gpu.buffer<16x16xi8> -> !acc
  return
}

// -----

!acc = tensor<16x16xf32, #attn_gpu.layout<fragment>>
func.func @f(%a: !attn_gpu.buffer<16x16xf32>, %acc: !acc) {
  // expected-error @below {{needs a left operand of 16 bits}}
  %c = attn_gpu.mma %a, %a, %acc : !attn_gpu.buffer<16x16xf32>, !attn_gpu.buffer<16x16xf32> -> !acc
  return
}

// -----

!acc = tensor<16x16xf32, #attn_gpu.layout<fragment>>
func.func @f(%a: !attn_gpu.buffer<16x16xf16>, %acc: !acc) {
  // expected-error @below {{needs a left operand of f32}}
  %c = attn_gpu.fma %a, %a, %acc : !attn_gpu.buffer<16x16xf16>, !attn_gpu.buffer<16x16xf16> -> !acc
  return
}

// -----

!acc = tensor<64x16xf32, #attn_gpu.layout<fragment, warps = 4>>
func.func @f(%a: !attn_gpu.buffer<64x16xf16>, %b: !attn_gpu.buffer<16x16xi8>, %acc: !acc) {
  // expected-error @below {{operands must have one element type}}
  %c = attn_gpu.mma_async %a, %b, %acc
      : !attn_gpu.buffer<64x16xf16>, !attn_gpu.buffer<16x16xi8> -> !acc
  return
}

// -----

func.func @f(%from: !attn_gpu.buffer<16x32xi8>, %to: !attn_gpu.buffer<16x16xf16>) {
  // expected-error @below {{goes from an 8-bit or packed buffer to a 16-bit one of the same shape}}
  attn_gpu.widen %from, %to : <16x32xi8> -> <16x16xf16>
  return
}

// -----

// expected-error @below {{widen needs load = tma, and at most 8 warps}}
#bad = #attn.schedule<tile = [64, 64], row_warps = 4, mma = wgmma, widen = 1>

// -----

func.func @f(%x: tensor<16x8xf32>) {
  // expected-error @below {{turns a column into a row of the same length}}
  %y = attn_tile.as_row %x : tensor<16x8xf32> -> tensor<1x16xf32>
  return
}

// -----

func.func @f(%x: tensor<16x8xi8>) {
  // expected-error @below {{converts between types of different widths}}
  %y = attn_tile.convert %x : tensor<16x8xi8> -> tensor<16x8xf8E5M2>
  return
}
