//===- CacheOps.h - Inputs and results of the cache operations --*- C++ -*-===//

#ifndef ATTN_TOOLS_RUN_CACHEOPS_H
#define ATTN_TOOLS_RUN_CACHEOPS_H

#include "Draw.h"
#include "Inputs.h"
#include "Reference.h"
#include "View.h"

namespace mlir::attn::run {

inline bool isCacheOp(Operation *op) {
  return isa<CacheWriteOp, RotateOp, CopyBlocksOp, MergeStatesOp,
             ListedPositionsOp, NextPositionsOp, RotaryOp>(op);
}

/// Makes the arguments that the cache operations among `ops` still lack. The
/// last `queryLengths` tokens of each sequence are new. If attention has fixed
/// their number, `tokens` says so.
void drawCacheInputs(ArrayRef<Operation *> ops, Draw &draw,
                     const Inputs &inputs, std::optional<int64_t> tokens);

/// Adds what `op` writes to `reference`.
void evaluateCacheOp(Operation *op, const View::Lookup &read,
                     Arithmetic arithmetic, Reference &reference);

} // namespace mlir::attn::run

#endif // ATTN_TOOLS_RUN_CACHEOPS_H
