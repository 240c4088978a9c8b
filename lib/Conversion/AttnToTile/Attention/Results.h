//===- Results.h - What a finished row is stored as -------------*- C++ -*-===//

#ifndef ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_RESULTS_H
#define ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_RESULTS_H

#include "../Common/SoftmaxState.h"

namespace mlir::attn {

/// The buffers of an op's results. All but the first may be null.
struct Results {
  Value out, lse, keyLse = {}, keyMax = {};

  /// Locates the rows at hand in one of them.
  using Locator = function_ref<Access(Value buffer, bool hasColumns)>;

  /// `keys` has all the keys of its rows, and `sinks` is a column or null.
  void store(TileBuilder &b, const SoftmaxState &keys, Value sinks,
             Locator locate) const;
};

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_RESULTS_H
