//===- WorkDivision.h - How an op's queries form tiles ----------*- C++ -*-===//

#ifndef ATTN_ANALYSIS_WORKDIVISION_H
#define ATTN_ANALYSIS_WORKDIVISION_H

#include "attn/Dialect/Attn/IR/Attn.h"
#include "attn/Support/Scalar.h"

namespace mlir::attn {

/// The query heads of a group read the same keys, so a tile packs them: row `r`
/// is head `r % headsPerTile` of token `r / headsPerTile`. A group that exceeds
/// a tile is cut into chunks, with one token a tile.
class WorkDivision {
public:
  /// `op` must have a schedule.
  explicit WorkDivision(AttentionOpInterface op);

  int64_t headsPerTile;
  int64_t tokensPerTile;
  int64_t chunksPerGroup;
  /// Tiles side by side on the same tokens.
  int64_t headTiles;
  /// Only for sequences of equal length.
  int64_t tilesPerSequence;

  // These build host arithmetic, on indices.
  Scalar countSequences(ScalarBuilder &b);
  /// The host does not know ragged lengths, so it allows each sequence a
  /// started tile, and some tiles stay empty.
  Scalar countTokenTiles(ScalarBuilder &b);
  /// An upper bound on every sequence's length.
  Scalar getKeyCapacity(ScalarBuilder &b);

private:
  AttentionOpInterface op;
};

} // namespace mlir::attn

#endif // ATTN_ANALYSIS_WORKDIVISION_H
