//===- Formats.h - The 8-bit number formats ---------------------*- C++ -*-===//
//
// FP8 (e4m3 and e5m2) and INT8 are formats for storage only. Each of their
// values is also an `f16` and a `bf16`, so widening is exact. The conversions
// here use no instruction that a target might lack.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_SUPPORT_FORMATS_H
#define ATTN_SUPPORT_FORMATS_H

#include "attn/Support/Scalar.h"

namespace mlir::attn {

/// Whether `type` is `f8E4M3FN`, `f8E5M2` or `i8`.
bool isByteFormat(Type type);

/// The largest finite value of an 8-bit format.
double getLargestValue(Type format);

/// Rounds an `f32` to the nearest finite value of `format`, ties to even, and
/// gives its bits as an `i32` below 256. A NaN stays one, or in `i8` becomes 0.
Scalar narrowToByte(ScalarBuilder &b, Scalar value, Type format);

/// The `f32` that the bits in an `i8` stand for.
Scalar widenByte(ScalarBuilder &b, Scalar bits, Type format);

} // namespace mlir::attn

#endif // ATTN_SUPPORT_FORMATS_H
