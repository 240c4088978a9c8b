//===- Splits.h - How many partitions, and which merge ----------*- C++ -*-===//
//
// Each function takes an op that has its schedule, and builds host arithmetic.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_SCHEDULING_SPLITS_H
#define ATTN_SCHEDULING_SPLITS_H

#include "attn/Dialect/Attn/IR/Attn.h"

namespace mlir::attn {

bool shouldSplit(AttentionOpInterface op);

/// The partitions of each sequence of a ragged op.
Scalar countPromptPartitions(ScalarBuilder &b, AttentionOpInterface op);

/// The same for any other op, whose sequences may get different numbers.
SplitOp splitDecodes(ScalarBuilder &b, AttentionOpInterface op);

struct MergeCase {
  Scalar condition;
  bool isWide;
};

/// Exactly one of the conditions holds for a call.
SmallVector<MergeCase> chooseMerges(ScalarBuilder &b, AttentionOpInterface op);

} // namespace mlir::attn

#endif // ATTN_SCHEDULING_SPLITS_H
