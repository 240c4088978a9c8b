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
  /// (0, 2) and (1, 3).
  Alternate
};

/// Two registers, each a pair of the 16-bit `element`. Exact, NaN included.
Values widenBytes(ThreadBuilder &b, Value bytes, Type format, Type element,
                  Pairing pairing = Pairing::Neighbours);

/// One register from four `f32`, which are rounded as by `narrowToByte`.
Value narrowToBytes(ThreadBuilder &b, ValueRange values, Type format);

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_GPUTONVVM_BYTES_H
