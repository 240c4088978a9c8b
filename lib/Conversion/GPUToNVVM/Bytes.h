//===- Bytes.h - Conversions of four 8-bit elements -------------*- C++ -*-===//
//
// A register holds four 8-bit elements, the first in its lowest byte.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_LIB_CONVERSION_GPUTONVVM_BYTES_H
#define ATTN_LIB_CONVERSION_GPUTONVVM_BYTES_H

#include "Patterns.h"

namespace mlir::attn {

/// Which bytes of a register become the two pairs.
enum class Pairing : uint8_t {
  /// (0, 1) and (2, 3).
  Neighbours,
  /// (0, 2) and (1, 3): the same place in each half of the register.
  Alternate
};

/// Two registers, each a pair of the 16-bit `element`. Exact, NaN included.
Values widenBytes(ThreadBuilder &b, Value bytes, Type format, Type element,
                  Pairing pairing = Pairing::Neighbours);

/// One register from four `f32`, which are rounded as by `narrowToByte`.
Value narrowToBytes(ThreadBuilder &b, ValueRange values, Type format);

/// The same 16 bits in both halves of a register.
Scalar twice(ScalarBuilder &b, uint32_t bits);
Scalar twice(ScalarBuilder &b, double number, Type element);

/// `pair * factors`, rounded once.
Value multiplyPairs(ScalarBuilder &b, Value pair, Value factors, Type element);

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_GPUTONVVM_BYTES_H
