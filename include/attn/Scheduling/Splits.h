//===- Splits.h - How many partitions, and which merge ----------*- C++ -*-===//
//
// An attention op must have its schedule. What is built is host arithmetic.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_SCHEDULING_SPLITS_H
#define ATTN_SCHEDULING_SPLITS_H

#include "attn/Dialect/Attn/IR/Attn.h"

namespace mlir::attn {

bool shouldSplit(AttentionOpInterface op);

/// Whether all queries get the same number of partitions, and that number.
bool isSplitEvenly(AttentionOpInterface op);
Scalar countEvenPartitions(ScalarBuilder &b, AttentionOpInterface op);

/// The same for any other op, whose sequences may get different numbers.
SplitOp splitDecodes(ScalarBuilder &b, AttentionOpInterface op);

struct MergeCase {
  Scalar condition;
  bool isWide;
};

/// Exactly one of the conditions holds for a call.
SmallVector<MergeCase> chooseMerges(ScalarBuilder &b, AttentionOpInterface op);

/// What a warp merges in one step.
struct UnitShape {
  int64_t heads, partitions, columns;
  /// Unless it is the last shape, the most partitions that it is used for.
  int64_t most = 0;
};

/// For ever more partitions.
SmallVector<UnitShape> getMergeShapes(MergeOp op, const Chip &chip);

} // namespace mlir::attn

#endif // ATTN_SCHEDULING_SPLITS_H
