//===- Scales.h - The scales of a quantised cache ---------------*- C++ -*-===//
//
// No scale multiplies the keys or values themselves, which therefore reach the
// products exactly. A key's scale multiplies its scores. The values' multiplies
// the output or, if each token has its own, that token's weights.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_SCALES_H
#define ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_SCALES_H

#include "WorkItem.h"

namespace mlir::attn {

/// The operands of a step's product with the values.
struct Weighted {
  Value weights, acc;
  /// Null, or a tile of one element by which the other two are too large. It
  /// keeps scaled weights in the range of f16.
  Value gain;
};

/// From an access to the view's tokens, the one to their scales.
Access accessTokenScales(ViewOpInterface view, Access access);

/// The scales of the tokens that `access` takes from `view`, as a row; null if
/// the view has none. Tokens that are not read have 0.
Value loadTokenScales(TileBuilder &b, ViewOpInterface view,
                      const Access &access, int64_t count);

class Scales {
public:
  Scales(TileBuilder &b, AttentionOpInterface op, const WorkItem &item);

  /// What all scores are multiplied by, the op's own scale included.
  Value getScoreFactor() const { return scoreFactor; }

  bool hasGain() const { return needsGain; }
  Value getFirstGain();
  /// Multiplies the weights by `tokenScales`, if that is not null.
  Weighted scaleWeights(Weighted step, Value tokenScales);
  /// Removes the last gain, and applies the values' common scale.
  Value finish(Value acc, Value gain);

private:
  TileBuilder &b;
  bool needsGain;
  Value scoreFactor, valueScale;
};

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_SCALES_H
