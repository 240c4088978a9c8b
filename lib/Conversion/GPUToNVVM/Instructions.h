//===- Instructions.h - The PTX that kernels are made of --------*- C++ -*-===//
//
// Each function builds one instruction, as an NVVM op where that will do. All
// inline assembly is here. Global addresses are i64 and shared ones i32; a pair
// of 16-bit elements is an i32.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_LIB_CONVERSION_GPUTONVVM_INSTRUCTIONS_H
#define ATTN_LIB_CONVERSION_GPUTONVVM_INSTRUCTIONS_H

#include "attn/Support/Scalar.h"

namespace mlir::attn::ptx {

using Values = SmallVector<Value>;

Scalar getThread(ScalarBuilder &b);
Scalar getLane(ScalarBuilder &b);

/// The value that `lane` has.
Scalar shuffleFrom(ScalarBuilder &b, Value value, Value lane);
/// The value of the lane whose number differs by the bits of `distance`.
Scalar shuffleAcross(ScalarBuilder &b, Value value, int64_t distance);
Scalar voteAny(ScalarBuilder &b, Value condition);

Value packPair(ScalarBuilder &b, Value low, Value high, Type element);
Values unpackPair(ScalarBuilder &b, Value pair, Type element);

/// `count` values of `type`, or zeros if `condition` is false. The load is
/// issued where it stands, so it can be placed well before its use.
Values loadGlobal(ScalarBuilder &b, Value address, Type type, int64_t count,
                  Value condition);
void storeGlobal(ScalarBuilder &b, Value address, ValueRange values,
                 Value condition);
Values loadShared(ScalarBuilder &b, Value address, int64_t count);
void storeShared(ScalarBuilder &b, Value address, ValueRange values);

/// Starts copying 16 bytes, or writing zeros if `isPresent` is false.
void copyAsync(ScalarBuilder &b, Value to, Value from, Value isPresent);

/// Four 8 x 8 blocks; each lane gives the address of one row.
Values loadMatrices(ScalarBuilder &b, Value address, bool transpose);
Value transposeMatrix(ScalarBuilder &b, Value block);
/// `c + a * b` for a 16 x 16 `a`, and a 16 x 8 `b`.
Values multiplyMatrices(ScalarBuilder &b, Type element, ValueRange left,
                        ValueRange right, ValueRange acc);

// Approximations that flush subnormal numbers to zero.
Scalar exp2(ScalarBuilder &b, Value x);
Scalar log2(ScalarBuilder &b, Value x);
Scalar rsqrt(ScalarBuilder &b, Value x);
Scalar reciprocal(ScalarBuilder &b, Value x);

} // namespace mlir::attn::ptx

#endif // ATTN_LIB_CONVERSION_GPUTONVVM_INSTRUCTIONS_H
