//===- Codes.cpp - The numbers of records, as bits ------------------------===//

#include "attn/Support/Codes.h"

#include <cmath>

using namespace mlir;
using namespace mlir::attn;

static constexpr int64_t kF32ExponentStep = 1 << 23;

double attn::getLargest(Type type) {
  if (const Format *format = Format::lookup(type))
    return format->largest;
  return APFloat::getLargest(cast<FloatType>(type).getFloatSemantics())
      .convertToDouble();
}

Scalar attn::decode(ScalarBuilder &b, Scalar code, Type type) {
  Type f32 = b.getF32Type();
  auto cut = [&](Scalar bits, unsigned width) {
    return bits.to(withElement(bits.getType(), b.getIntegerType(width)));
  };
  auto fromHalf = [&](Scalar bits) {
    return cut(bits, 16).reinterpret(b.getF16Type()).toF32();
  };
  if (isFormat(type))
    return widenByte(b, cut(code, 8), type);
  if (isa<Float4E2M1FNType>(type))
    return fromHalf((code & 7) * (1 << 9) + (code & 8) * (1 << 12)) * 0x1p14;
  if (isa<Float8E8M0FNUType>(type)) {
    // The least is subnormal in f32, and the greatest is NaN.
    Scalar isExtreme = ((code + 1) & 0xff) < 2;
    Scalar topOfFraction = isExtreme.select(b.i32(kF32ExponentStep / 2), 0);
    return (code * kF32ExponentStep + topOfFraction).reinterpret(f32);
  }
  if (type.isF16())
    return fromHalf(code);
  return (type.isBF16() ? code * (1 << 16) : code).reinterpret(f32);
}

/// Counts the midpoints below the magnitude. A tie goes to the even code.
static Scalar encodeE2M1(ScalarBuilder &b, Scalar value) {
  constexpr double kMidpoints[] = {0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5};
  Scalar code = (value < 0.0).select(b.i32(8), 0);
  for (auto [below, midpoint] : llvm::enumerate(kMidpoints)) {
    Scalar passes =
        below % 2 == 0 ? value.abs() > midpoint : value.abs() >= midpoint;
    code = code + passes.select(b.i32(1), 0);
  }
  return code;
}

Scalar attn::encode(ScalarBuilder &b, Scalar value, Type type) {
  if (isFormat(type))
    return narrowToByte(b, value, type);
  if (isa<Float4E2M1FNType>(type))
    return encodeE2M1(b, value);
  if (type.isF32())
    return value.reinterpret(b.getI32Type());
  Scalar narrow = b.wrap(arith::TruncFOp::create(b, type, value));
  return narrow.reinterpret(b.getI16Type()).toI32() & 0xffff;
}

Scalar attn::encodeScale(ScalarBuilder &b, Scalar value, Type type) {
  // Codes are divided by the scale, so it must have a normal reciprocal.
  Scalar normal = value.clamp(0x1p-126, 0x1p126);
  Scalar code;
  if (isa<Float8E8M0FNUType>(type)) {
    code = (normal.reinterpret(b.getI32Type()) + (kF32ExponentStep - 1)) /
           kF32ExponentStep;
  } else {
    code = encode(b, normal, type);
    Scalar isLow = decode(b, code, type) < normal.min(getLargest(type));
    code = isLow.select(code + 1, code);
  }
  // In each of these types, all bits set are a NaN.
  return value.equals(value).select(code, type.isF32() ? -1 : 0xff);
}
