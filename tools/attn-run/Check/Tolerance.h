//===- Tolerance.h - Decides whether results are right ----------*- C++ -*-===//
//
// - The relative L2 error of each output row is under 8e-3 in bf16, 1e-3 in
//   f16 and 1e-5 in f32. So a row that should be zero is exactly zero.
// - In a 16-bit type, the largest error of a sequence is within twice that of
//   plain attention in the same type, plus one unit of rounding.
// - A logarithm is within 1e-3, and exactly -inf where no key is visible.
// - Rows that no sequence owns are not written.
// - What a cache operation stores is exact, unless arithmetic in f32 could have
//   changed its rounding. The rest of the buffer stays as it was.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_TOOLS_RUN_CHECK_TOLERANCE_H
#define ATTN_TOOLS_RUN_CHECK_TOLERANCE_H

#include "Reference.h"

namespace mlir::attn::run {

/// The verdict on one buffer.
struct Finding {
  unsigned argument;
  /// What was measured, its worst value, and its bound.
  StringRef measure;
  double error;
  double bound;
  /// Where a rule is broken, and how; empty if none is.
  std::string mismatch;
};

/// Judges what a run has left in `actual`, for each argument that is written.
SmallVector<Finding> compare(func::FuncOp function, const Environment &actual,
                             const Reference &exact, const Reference &plain);

} // namespace mlir::attn::run

#endif // ATTN_TOOLS_RUN_CHECK_TOLERANCE_H
