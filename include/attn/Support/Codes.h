//===- Codes.h - The numbers of records, as bits ----------------*- C++ -*-===//
//
// A code is the bits of a stored number, held in the low end of an i32. As in
// Formats.h, nothing here needs an instruction that a target might lack.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_SUPPORT_CODES_H
#define ATTN_SUPPORT_CODES_H

#include "attn/Support/Formats.h"

namespace mlir::attn {

/// The `f32` that a code stands for.
Scalar decode(ScalarBuilder &b, Scalar code, Type type);

/// Rounds an `f32` to nearest even. Types of up to 8 bits saturate, and a NaN
/// becomes 0 in one that has none.
Scalar encode(ScalarBuilder &b, Scalar value, Type type);

/// The least positive code that stands for at least `value`, as far as there is
/// one. A NaN stays one.
Scalar encodeScale(ScalarBuilder &b, Scalar value, Type type);

/// The largest finite value.
double getLargest(Type type);

} // namespace mlir::attn

#endif // ATTN_SUPPORT_CODES_H
