//===- Visibility.h - Which keys a work item's rows see ---------*- C++ -*-===//

#ifndef ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_VISIBILITY_H
#define ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_VISIBILITY_H

#include "WorkItem.h"
#include "attn/Analysis/MaskBounds.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::attn {

/// Builds the body of a `score` or `mask` region on the given arguments, with
/// its loads guarded. Returns where each of the region's values went.
IRMapping inlineScalarRegion(TileBuilder &b, Region &region,
                             ValueRange arguments);

/// Joins the op's mask with the ends of the sequence and of the partition.
class Visibility {
public:
  /// For a segment in which the sequence has so many `keys`.
  Visibility(TileBuilder &b, AttentionOpInterface op, const WorkItem &item,
             Scalar keys);

  /// Key positions from `begin` up to `end`.
  struct Range {
    Scalar begin, end;
  };

  /// No row sees a key outside this.
  Range seenByAny;
  /// Every row sees every key inside this.
  Range seenByAll;

  /// No query of the sequence sees an earlier key, so those may be stale.
  Scalar firstLiveKey;

  /// Whether a lone token sees all of `seenByAny`.
  bool hasExactRanges() const {
    return bounds.unreadable.empty() && bounds.mayWrap.empty();
  }

  /// Whether `row` sees the key `firstKey + column`.
  Scalar isVisible(Scalar row, Scalar firstKey, Scalar column);

private:
  /// Applies the mask's bounds where they are weakest between two query
  /// positions. With the two exchanged, that is where they are strongest.
  Range getRange(Scalar first, Scalar last);
  IRMapping evaluateTerms(Value position);
  /// Gives `otherwise` if the bound does not hold.
  Scalar evaluate(const KeyBound &bound, Scalar position, int64_t otherwise);

  TileBuilder &b;
  Region &mask;
  const WorkItem &item;
  MaskBounds bounds;
  /// The values of the bounds' terms.
  IRMapping terms;
  /// Whether the bounds that have wide terms hold.
  Scalar wideTermsFit;
  /// The keys of the item's partition.
  Range owned;
};

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_VISIBILITY_H
