//===- Classifier.h - How much of a tile a mask leaves ----------*- C++ -*-===//
//
// One warp takes a few tiles of keys for one tile of queries. Its lanes try to
// settle a tile each by intervals. For each that is left, they evaluate the
// scores side by side, until they have met a visible and a hidden one.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_LIB_CONVERSION_ATTNTOTILE_MASKS_CLASSIFIER_H
#define ATTN_LIB_CONVERSION_ATTNTOTILE_MASKS_CLASSIFIER_H

#include "Visibility.h"

namespace mlir::attn {

enum TileState : uint8_t { kHiddenTile, kPartialTile, kWholeTile };

/// The states of some neighbouring tiles, in two bits each.
struct TileStates {
  static constexpr int64_t kMostTiles = 15;

  Scalar bits;

  Scalar get(Scalar tile) const { return bits >> tile * 2 & 3; }
};

/// The schedule of a kernel in which a warp is an item.
ScheduleAttr getClassifyingSchedule(MLIRContext *context, const Chip &chip);

/// On the host: among how many items the `tiles` of each of `rows` are divided.
Scalar countClassifyingItems(ScalarBuilder &host, Scalar rows, Scalar tiles);

class Classifier {
public:
  /// For the queries of some `heads` at some `positions`, on so many `keys`.
  Classifier(TileBuilder &b, Region &mask, Scalar sequence, Span heads,
             Span positions, Scalar keys, int64_t keysPerTile);

  /// All tiles outside these are hidden.
  Span getCandidates();

  /// For up to `kMostTiles`.
  TileStates classify(Span tiles);

private:
  /// Gives `kPartialTile` if it cannot tell.
  Scalar estimate(Scalar tile);
  Scalar examine(Scalar tile);

  TileBuilder &b;
  Region &mask;
  Scalar sequence;
  Span heads, positions;
  int64_t keysPerTile;
  Visibility visibility;
};

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_ATTNTOTILE_MASKS_CLASSIFIER_H
