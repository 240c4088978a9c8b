//===- Bytes.cpp - Conversions of four 8-bit elements ---------------------===//
//
// Widening runs for every element of a cache, so it works on pairs and takes
// from one to six instructions for each.
//
//===----------------------------------------------------------------------===//

#include "Bytes.h"

#include <cmath>

using namespace mlir;
using namespace mlir::attn;

namespace {
/// Two bytes of a register, to be widened into the halves of another.
struct BytePair {
  ThreadBuilder &b;
  Value bytes;
  int low, high;

  /// Each byte at the bottom of its half, below a copy of `top`.
  Scalar below(int top) const {
    return ptx::permuteBytes(b, bytes, b.i32(top), {low, 4, high, 4});
  }
  /// Each byte at the top of its half, above zeros.
  Scalar atTop() const {
    return ptx::permuteBytes(b, bytes, b.i32(0), {4, low, 4, high});
  }
  Scalar signExtended() const {
    return ptx::permuteBytes(
        b, bytes, bytes, {low, low | ptx::kSignOf, high, high | ptx::kSignOf});
  }
};
} // namespace

Scalar attn::twice(ScalarBuilder &b, uint32_t bits) {
  return b.i32(static_cast<int32_t>(bits << 16 | bits));
}

Scalar attn::twice(ScalarBuilder &b, double number, Type element) {
  APInt bits = b.getFloatAttr(element, number).getValue().bitcastToAPInt();
  return twice(b, bits.getZExtValue());
}

Value attn::multiplyPairs(ScalarBuilder &b, Value pair, Value factors,
                          Type element) {
  return ptx::fmaPairs(b, pair, factors, twice(b, -0.0, element), element);
}

/// Below a fixed exponent, an integer's bits are a float that is too large by a
/// known amount.
static Value widenIntegers(BytePair pair, Type element) {
  ThreadBuilder &b = pair.b;
  if (element.isF16()) {
    constexpr int kTopOf1024 = 0x64;
    pair.bytes = b.wrap(pair.bytes) ^ twice(b, 0x8080);
    return ptx::fmaPairs(b, pair.below(kTopOf1024), twice(b, 1, element),
                         twice(b, -(1024 + 128), element), element);
  }
  // Only seven bits fit. The sign falls into the exponent, where it makes 256
  // of 128, and that is the amount to take off.
  constexpr int kTopOf128 = 0x43;
  Scalar both = pair.below(kTopOf128);
  return ptx::fmaPairs(b, both & twice(b, 0xff80), twice(b, -1, element),
                       both & twice(b, 0xff7f), element);
}

/// With its fraction in place, the number lacks only the difference of the two
/// exponents' biases, even if it is subnormal.
static Value shiftE4M3(BytePair pair, Type element) {
  constexpr int kFraction = 3, kBias = 7;
  ThreadBuilder &b = pair.b;
  const llvm::fltSemantics &wide = cast<FloatType>(element).getFloatSemantics();
  unsigned shift = APFloat::semanticsPrecision(wide) - 1 - kFraction;
  int bias = APFloat::semanticsMaxExponent(wide);
  auto multiply = [&](Value x, double factor) {
    return multiplyPairs(b, x, twice(b, factor, element), element);
  };
  Scalar placed =
      (pair.signExtended() * (1 << shift)) & twice(b, 0x8000 | 0x7f << shift);
  Value number = multiply(placed, std::ldexp(1.0, bias - kBias));
  // NaN has come out as 480, and is alone above 448. Only it overflows here,
  // and infinity times zero is NaN again.
  Value probe = multiply(number, std::ldexp(1.0, bias + 1) / 464);
  return ptx::fmaPairs(b, probe, b.i32(0), number, element);
}

/// From four f16 that bf16 holds exactly.
static Values toBF16(ScalarBuilder &b, ValueRange halves, Pairing pairing) {
  Values wide;
  for (Value pair : halves)
    for (Value value : ptx::unpackPair(b, pair, b.getF16Type()))
      wide.push_back(arith::BitcastOp::create(b, b.getI32Type(), value));
  if (pairing == Pairing::Alternate)
    std::swap(wide[1], wide[2]);
  return {ptx::permuteBytes(b, wide[0], wide[1], {2, 3, 6, 7}),
          ptx::permuteBytes(b, wide[2], wide[3], {2, 3, 6, 7})};
}

Values attn::widenBytes(ThreadBuilder &b, Value bytes, Type format,
                        Type element, Pairing pairing) {
  assert((isa<Float8E4M3FNType, Float8E5M2Type, IntegerType>(format)) &&
         "a format needs its instructions here");
  bool isE5M2 = isa<Float8E5M2Type>(format);
  bool hasInstruction =
      isa<Float8E4M3FNType>(format) && b.frame.getChip().hasFp8Conversion();
  if (element.isBF16() && (isE5M2 || hasInstruction))
    return toBF16(b, widenBytes(b, bytes, format, b.getF16Type()), pairing);
  bool adjacent = pairing == Pairing::Neighbours;
  if (hasInstruction)
    return ptx::widenE4M3(
        b, adjacent ? bytes : ptx::permuteBytes(b, bytes, bytes, {0, 2, 1, 3}));
  return llvm::map_to_vector(llvm::seq(2), [&](int index) -> Value {
    BytePair pair = adjacent ? BytePair{b, bytes, 2 * index, 2 * index + 1}
                             : BytePair{b, bytes, index, index + 2};
    // e5m2 is the upper half of an f16.
    if (isE5M2)
      return pair.atTop();
    return format.isInteger() ? widenIntegers(pair, element)
                              : shiftE4M3(pair, element);
  });
}

Value attn::narrowToBytes(ThreadBuilder &b, ValueRange values, Type format) {
  if (!format.isInteger() && b.frame.getChip().hasFp8Conversion())
    return ptx::narrowToFp8(b, values, format);
  Scalar bytes = b.i32(0);
  for (Value value : llvm::reverse(values))
    bytes = bytes * 256 + narrowToByte(b, b.wrap(value), format);
  return bytes;
}
