//===- Formats.cpp - Number formats, and the sizes of elements ------------===//

#include "attn/Support/Formats.h"

#include <cmath>

using namespace mlir;
using namespace mlir::attn;

static constexpr int kF32Fraction = 23, kF32Bias = 127;

const Format *Format::lookup(Type type) {
  static const TypeID kFloats[] = {TypeID::get<Float16Type>(),
                                   TypeID::get<BFloat16Type>(),
                                   TypeID::get<Float32Type>()};
  static const std::pair<bool (*)(Type), Format> kFormats[] = {
      {[](Type t) { return isa<Float8E4M3FNType>(t); }, {8, 448, kFloats}},
      {[](Type t) { return isa<Float8E5M2Type>(t); }, {8, 57344, kFloats}},
      {[](Type t) { return t.isSignlessInteger(8); }, {8, 127, kFloats}}};
  for (const auto &[matches, format] : kFormats)
    if (matches(type))
      return &format;
  return nullptr;
}

bool attn::isOrWidensTo(Type stored, Type operand) {
  const Format *format = Format::lookup(stored);
  return stored == operand || (format && format->widensTo(operand));
}

int64_t attn::getBits(Type element) {
  if (const Format *format = Format::lookup(element))
    return format->bits;
  return element.isIndex() ? 64 : std::max(element.getIntOrFloatBitWidth(), 8U);
}

// Adding a large power of two makes the hardware round to a known step, and
// leaves the number of steps in the lowest bits.
Scalar attn::narrowToByte(ScalarBuilder &b, Scalar value, Type format) {
  auto bitsOf = [&](Scalar x) { return x.reinterpret(b.getI32Type()); };
  Scalar isNumber = value.equals(value);
  auto real = dyn_cast<FloatType>(format);
  if (!real)
    return isNumber.select(
        bitsOf(value.clamp(INT8_MIN, INT8_MAX) + 0x1.8p23) & 0xff, 0);

  int fraction = static_cast<int>(real.getFPMantissaWidth()) - 1;
  int least = APFloat::semanticsMinExponent(real.getFloatSemantics());
  int dropped = kF32Fraction - fraction;
  Scalar magnitude = value.abs().min(Format::lookup(format)->largest);
  Scalar subnormal =
      bitsOf(magnitude + std::ldexp(1.0, least + dropped)) & 0xff;

  int64_t step = int64_t(1) << dropped;
  Scalar bits = bitsOf(magnitude);
  Scalar odd = (bits / step) & 1;
  Scalar normal = (bits + (step / 2 - 1) + odd) / step -
                  ((kF32Bias + least - 1) << fraction);
  Scalar code = (magnitude < std::ldexp(1.0, least)).select(subnormal, normal);
  return isNumber.select(code | ((bitsOf(value) / (1 << 24)) & 0x80), 0x7f);
}

// FP8 goes by way of f16, because subnormal f32 operands are slow on x86.
Scalar attn::widenByte(ScalarBuilder &b, Scalar bits, Type format) {
  Type f32 = withElement(bits.getType(), b.getF32Type());
  assert((isa<Float8E4M3FNType, Float8E5M2Type, IntegerType>(format)) &&
         "a format needs its conversions here");
  if (format.isInteger())
    return b.wrap(arith::SIToFPOp::create(b, f32, bits));
  Scalar extended = bits.to(withElement(bits.getType(), b.getI16Type()));
  auto fromHalf = [&](Scalar half) {
    return half.reinterpret(b.getF16Type()).toF32();
  };
  if (isa<Float8E5M2Type>(format))
    return fromHalf(extended * 256);
  // The exponent has one bit less than f16's, and a bias that is 8 less.
  Scalar value = fromHalf((extended * 128) & ~0x4000) * 256;
  return (value.abs() > Format::lookup(format)->largest)
      .select(double(NAN), value);
}

int64_t attn::getProductDepth(Type operand) {
  return countElements(32, operand);
}

bool attn::isFp8Product(Type left, Type right, int64_t depth) {
  return left == right && isa<Float8E4M3FNType, Float8E5M2Type>(left) &&
         depth % getProductDepth(left) == 0;
}
