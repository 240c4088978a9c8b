//===- Visibility.h - Which keys a tile of queries sees ---------*- C++ -*-===//

#ifndef ATTN_LIB_CONVERSION_ATTNTOTILE_MASKS_VISIBILITY_H
#define ATTN_LIB_CONVERSION_ATTNTOTILE_MASKS_VISIBILITY_H

#include "Regions.h"
#include "attn/Analysis/MaskBounds.h"

namespace mlir::attn {

/// Joins a mask with the ends of the keys at hand.
class Visibility {
public:
  /// Key positions from `begin` up to `end`.
  struct Range {
    Scalar begin, end;
  };

  /// For the queries of a `sequence` at some `positions`, and the keys `owned`.
  Visibility(TileBuilder &b, Region &mask, Scalar sequence, Span positions,
             Range owned);

  const MaskBounds bounds;

  /// No query sees a key outside this.
  Range seenByAny;
  /// Inside this, only the unreadable conjuncts hide a key from any query.
  Range passedByAll;

  /// Applies the mask's bounds where they are weakest between two query
  /// positions. With the two exchanged, that is where they are strongest.
  /// `isRow` says that both are the same one of the tile's positions.
  Range getRange(Scalar first, Scalar last, bool isRow = false);

  /// Whether a lone token sees all of `seenByAny`.
  bool hasExactRanges() const {
    return bounds.unreadable.empty() && bounds.mayWrap.empty();
  }

  Scalar isVisible(Scalar head, Scalar position, KeyPlace key);

private:
  IRMapping evaluateTerms(Value position);
  /// Gives `otherwise` if the bound does not hold.
  Scalar evaluate(const KeyBound &bound, Scalar position, int64_t otherwise,
                  bool isRow);

  TileBuilder &b;
  Region &mask;
  Scalar sequence, firstPosition;
  Range owned;
  /// The values of the bounds' terms.
  IRMapping terms;
  /// Whether the bounds that have wide terms hold.
  Scalar wideTermsFit;
};

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_ATTNTOTILE_MASKS_VISIBILITY_H
