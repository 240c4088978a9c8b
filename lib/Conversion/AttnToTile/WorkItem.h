//===- WorkItem.h - The queries and keys of one work item -------*- C++ -*-===//

#ifndef ATTN_LIB_CONVERSION_ATTNTOTILE_WORKITEM_H
#define ATTN_LIB_CONVERSION_ATTNTOTILE_WORKITEM_H

#include "KeyView.h"
#include "attn/Analysis/WorkDivision.h"

namespace mlir::attn {

/// One tile of queries, against one partition of their sequence's keys.
/// Whatever the lengths and offsets on the device hold, all of it lies within
/// the buffers.
class WorkItem {
public:
  /// Builds the code that finds the item from its number.
  WorkItem(KernelBuilder &kernel, AttentionOpInterface op);

  /// The number of items, on the host.
  Scalar count;

  Scalar sequence, kvHead;
  KeySequence keys;
  Scalar partition, partitions;
  /// Of the whole sequence.
  Scalar queryCount, keyCount;
  /// How many of the tile's tokens exist; 0 in a spare item.
  Scalar tokenCount;
  Scalar firstPosition;

  Scalar getHead(Scalar row) const {
    return row % work.headsPerTile + firstHead;
  }
  Scalar getPosition(Scalar row) const {
    return row / work.headsPerTile + firstPosition;
  }

  /// The item's rows of the query, or of a result.
  Access accessRows(Value buffer, bool hasColumns);
  /// `count` keys from `first`, a multiple of `count`. Those before `begin` and
  /// after the sequence read as zeros.
  Access accessKeys(Value view, Scalar first, int64_t count, Scalar begin);

private:
  /// Tokens from `begin` up to `end`.
  struct Span {
    Scalar begin, end;
  };

  void requireShapes();
  Span readSpan(Value starts, Scalar limit);
  Scalar findSequence(Scalar tokenTile, Scalar tokens);
  void locateKeys();
  /// Each gives the sequence's tokens that come before the item's.
  Scalar locateInEqualSequences(Scalar tokenTile);
  Scalar locateInRaggedSequences(Scalar tokenTile, Scalar tokenTiles);
  /// Renumbers the `tiles` of a sequence, and their heads.
  Scalar orderBySections(Scalar tile, Scalar tiles);

  KernelBuilder &kernel;
  TileBuilder &b;
  AttentionOpInterface op;
  WorkDivision work;
  Scalar headTile, firstToken, firstHead, rowCount;
};

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_ATTNTOTILE_WORKITEM_H
