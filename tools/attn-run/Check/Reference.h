//===- Reference.h - What a function should compute -------------*- C++ -*-===//
//
// Evaluates the `attn` ops densely, straight from their definitions. It shares
// no code with the passes, so that it does not share their mistakes.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_TOOLS_RUN_CHECK_REFERENCE_H
#define ATTN_TOOLS_RUN_CHECK_REFERENCE_H

#include "View.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <cmath>

namespace mlir::attn::run {

enum class Arithmetic : uint8_t {
  Float64,
  /// Plain attention in the inputs' type: each step is rounded to it.
  Plain
};

/// What is known of a buffer that the function writes.
struct Written {
  enum class Kind : uint8_t { Output, Logarithm, Sum, Stored };
  /// A token that must be left alone, and one that may hold anything.
  static constexpr int64_t kUnowned = -1, kUndefined = -2;

  Kind kind;
  /// The narrowest float type on the way to these values.
  Type precision;
  /// The sequence of each token.
  std::vector<int64_t> owners;
};

struct Reference {
  /// The buffers that the function writes, as `f64`.
  ValueMap<Tensor> results;
  ValueMap<Written> written;
  /// For `Stored` results: how far each element may be off.
  ValueMap<Tensor> margins;
  /// The ops that leave the division of the keys open. Here, their first
  /// partition has all of them.
  SmallVector<PartialOp> freelyDivided;
};

/// The arguments keep their values. The function must have accepted them.
Expected<Reference> evaluate(func::FuncOp function, Environment &arguments,
                             Arithmetic arithmetic, int64_t processors);

inline bool isCacheOp(Operation *op) {
  return isa<CacheWriteOp, WriteRecordsOp, ReadRecordsOp, RotateOp,
             CopyBlocksOp, MergeStatesOp, ListedPositionsOp, NextPositionsOp,
             RotaryOp>(op);
}

/// Adds what such an op writes to `reference`.
void evaluateCacheOp(Operation *op, const View::Lookup &read,
                     Arithmetic arithmetic, Reference &reference);

void evaluateIndexer(IndexerLogitsOp op, const View::Lookup &read,
                     Reference &reference);

/// Attention over some keys, for one head of one token.
struct Softmax {
  std::vector<double> out;
  double max = -HUGE_VAL;
  /// Of `exp(score - max)`.
  double sum = 0;

  double getLse() const { return max + std::log(sum); }
  /// Over the keys of all `parts`. An empty part's `out` is not read.
  static Softmax merge(ArrayRef<Softmax> parts, int64_t dim);
};

/// The buffers of an op that hold a Softmax; the statistics may be null.
struct SoftmaxBuffers {
  Tensor *out, *lse, *max, *sum;
  Tensor *keyLse = nullptr, *keyMax = nullptr;

  /// `index` is (token, head), with a partition if the buffers have them.
  void set(Index index, const Softmax &value) const;
  /// Sets the two results that leave the sink out.
  void setKeys(Index index, const Softmax &withoutSink) const;
  Softmax mergePartitions(int64_t token, int64_t head) const;
};

} // namespace mlir::attn::run

#endif // ATTN_TOOLS_RUN_CHECK_REFERENCE_H
