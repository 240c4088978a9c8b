//===- Stored.h - Results that have one right value -------------*- C++ -*-===//
//
// A stored number has one right value, unless arithmetic in f32 could have put
// it on the other side of a rounding boundary. So each number is carried with a
// bound on that error, and rounding mostly takes the bound back to zero.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_TOOLS_RUN_CHECK_STORED_H
#define ATTN_TOOLS_RUN_CHECK_STORED_H

#include "Reference.h"

namespace mlir::attn::run {

struct Estimate {
  double value, margin = 0;
};
using Row = SmallVector<Estimate>;

/// Reads and writes the buffers of a reference.
struct StoredBuffers {
  const View::Lookup &read;
  Reference &reference;

  /// Makes `buffer`, if there is one, a result that starts as it is now.
  void open(Value buffer);
  /// These take all the elements whose index starts with `prefix`.
  Row load(Value buffer, Index prefix) const;
  void store(Value buffer, Index prefix, ArrayRef<Estimate> row);
};

} // namespace mlir::attn::run

#endif // ATTN_TOOLS_RUN_CHECK_STORED_H
