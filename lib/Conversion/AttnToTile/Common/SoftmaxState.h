//===- SoftmaxState.h - Attention over some of the keys ---------*- C++ -*-===//

#ifndef ATTN_LIB_CONVERSION_ATTNTOTILE_COMMON_SOFTMAXSTATE_H
#define ATTN_LIB_CONVERSION_ATTNTOTILE_COMMON_SOFTMAXSTATE_H

#include "KernelBuilder.h"

#include <limits>

namespace mlir::attn {

/// The base of a row without keys. It is finite, so that no difference of two
/// bases is NaN, and no finite score lies below it.
constexpr double kNoBase = std::numeric_limits<float>::lowest();

/// With weights `w[j] = exp(x[j] - base)`, each row has
/// `acc = sum(w[j] * V[j])` and `total = sum(w[j])`. Such states can be
/// combined in any grouping, which is what lets warps and blocks divide the
/// keys.
struct SoftmaxState {
  Value acc, base, total;

  static SoftmaxState fromValues(ValueRange values) {
    return {values[0], values[1], values[2]};
  }
  SmallVector<Value> getValues() const { return {acc, base, total}; }

  /// No keys yet. `total` may be kept in several columns.
  static SoftmaxState empty(TileBuilder &b, TileShape acc,
                            int64_t totalColumns);

  /// From normalised `values`, whose rows weigh `sum * exp(logarithm)`. Rows
  /// from `present` on are empty, as are those with an infinite logarithm.
  static SoftmaxState fromResults(TileBuilder &b, Value values, Value logarithm,
                                  Value sum, Value present);

  SoftmaxState combine(TileBuilder &b, const SoftmaxState &other) const;
  /// A sink is a key whose value is zero. `sinks` is a column, or null.
  SoftmaxState addSinks(TileBuilder &b, Value sinks) const;
  /// The same weights, measured from a base that is no lower.
  SoftmaxState rebase(TileBuilder &b, Value higher) const;
  /// Combines the states of a cluster, for this block's share of the columns.
  SoftmaxState combineBlocks(TileBuilder &b, int64_t blocks) const;
  /// Combines all rows into one.
  SoftmaxState combineRows(TileBuilder &b) const;

  Value getOutput(TileBuilder &b) const;
  Value getLse(TileBuilder &b) const;
  /// The base, or -inf without keys.
  Value getMax(TileBuilder &b) const;
};

/// `tile` times the broadcast `factor`, if that is not null.
Value multiply(TileBuilder &b, Value tile, Value factor);

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_ATTNTOTILE_COMMON_SOFTMAXSTATE_H
