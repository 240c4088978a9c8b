//===- Blocks.cpp - Widening block-scaled codes ---------------------------===//
//
// No GPU before Blackwell converts e2m1. But with its three lower bits at the
// border between a float's exponent and fraction, and its sign on top, a code
// is right but for the float's bias, even if it is subnormal. The product with
// the scale makes up for that.
//
//===----------------------------------------------------------------------===//

#include "Blocks.h"

#include <cmath>

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn_gpu;

/// What a placed code must be multiplied by.
static double getMissingBias(Type element) {
  return element.isF16() ? 0x1p14 : 0x1p126;
}

/// Each code becomes the upper byte of an f16: adding ones above its sign
/// carries that to the top.
static Values placeInF16(ScalarBuilder &b, Scalar codes, Pairing pairing) {
  auto keep = [&](uint32_t bits) {
    return ptx::selectBits(b, twice(b, bits), codes, b.i32(0));
  };
  Scalar ones = twice(b, 0x7070);
  Scalar even = keep(0x0f0f) * 2 + ones, odd = (keep(0xf0f0) >> 3) + ones;
  Values pairs;
  if (pairing == Pairing::Alternate)
    pairs = {even * 256, odd * 256, even, odd};
  else
    for (int byte : llvm::seq(4))
      pairs.push_back(
          ptx::permuteBytes(b, even, odd, {byte, byte, 4 + byte, 4 + byte}));
  for (Value &pair : pairs)
    pair = b.wrap(pair) & twice(b, 0x8e00);
  return pairs;
}

static Values placeInBF16(ScalarBuilder &b, Scalar codes, Pairing pairing) {
  Values pairs;
  if (pairing == Pairing::Alternate) {
    // The signs of both codes of a byte are moved away from the rest at once.
    for (auto [signs, rest] :
         {std::pair(codes * 256, codes * 4), {codes, codes >> 6}}) {
      Scalar both = ptx::selectBits(b, twice(b, 0x8800), signs, rest);
      pairs.append({both * 16, both});
    }
  } else {
    // One product makes two copies of a code, for its sign and for the rest.
    constexpr int64_t kCopies = (1 << 6) + (1 << 12);
    constexpr int kZero = ptx::kSignOf;
    Scalar even = codes & twice(b, 0x0f0f);
    Scalar odd = (codes >> 4) & twice(b, 0x0f0f);
    for (int byte : llvm::seq(4))
      pairs.push_back(
          ptx::permuteBytes(b, even, odd, {byte, kZero, 4 + byte, kZero}) *
          kCopies);
  }
  for (Value &pair : pairs)
    pair = b.wrap(pair) & twice(b, 0x81c0);
  return pairs;
}

/// An e8m0 is the exponent of a bf16, but for the least, which is subnormal,
/// and the greatest, which is NaN: infinity times zero.
static Value widenExponents(ScalarBuilder &b, Value bytes, int first) {
  Type element = b.getBF16Type();
  Scalar placed =
      ptx::permuteBytes(b, bytes, b.i32(0), {first, 4, first + 1, 4}) * 128;
  Value number = ptx::maxPairs(b, placed, twice(b, 0x1p-127, element), element);
  return ptx::fmaPairs(b, number, b.i32(0), number, element);
}

static bool hasExponents(FieldAttr packing) {
  return isa<Float8E8M0FNUType>(packing.getScales().getCodeType());
}

Values attn::widenScales(ThreadBuilder &b, Value bytes, BufferType type) {
  FieldAttr packing = type.getPacking();
  if (hasExponents(packing))
    return {widenExponents(b, bytes, 0), widenExponents(b, bytes, 2)};
  Type element = type.getElementType();
  Value factor =
      twice(b, getMissingBias(element) * packing.getPackedFactor(), element);
  Values pairs =
      widenBytes(b, bytes, packing.getScales().getCodeType(), element);
  for (Value &pair : pairs)
    pair = multiplyPairs(b, pair, factor, element);
  return pairs;
}

Values attn::widenCodes(ThreadBuilder &b, Value codes, Value scales,
                        BufferType type, Pairing pairing) {
  FieldAttr packing = type.getPacking();
  Type element = type.getElementType();
  bool isNibbles = packing.getBits() == 4;
  Values pairs =
      !isNibbles ? widenBytes(b, codes, packing.getCodeType(), element, pairing)
      : element.isF16() ? placeInF16(b, b.wrap(codes), pairing)
                        : placeInBF16(b, b.wrap(codes), pairing);
  for (Value &pair : pairs) {
    // Exponents span all of bf16's range, so they cannot take the bias.
    if (isNibbles && hasExponents(packing))
      pair = multiplyPairs(b, pair, twice(b, getMissingBias(element), element),
                           element);
    pair = multiplyPairs(b, pair, scales, element);
  }
  return pairs;
}
