//===- WorkItem.h - The queries and keys of one work item -------*- C++ -*-===//

#ifndef ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_WORKITEM_H
#define ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_WORKITEM_H

#include "KeyView.h"
#include "Split.h"
#include "TileLists.h"
#include "attn/Analysis/WorkDivision.h"

namespace mlir::attn {

/// One tile of queries, against one partition of their sequence's keys.
/// Whatever the lengths and offsets on the device hold, all of it lies within
/// the buffers.
class WorkItem {
public:
  /// Builds the code that finds the item from its number, and leaves the
  /// builder in a branch that spare items skip.
  WorkItem(KernelBuilder &kernel, AttentionOpInterface op,
           const std::optional<TileLists> &lists);

  /// The number of items, on the host.
  Scalar count;

  Scalar sequence, headTile, kvHead;
  /// Of the whole sequence.
  Span queries;
  KeySequence keys;
  /// How many of the first keys a group has attended to; null without groups.
  Scalar sharedKeys;
  Scalar partition, partitions;
  /// The sequence's tokens that come before the item's.
  Scalar skipped;
  /// How many of the tile's tokens exist.
  Scalar tokenCount;
  /// Of the first of them: its row of the query, and its position.
  Scalar firstToken, firstPosition;
  /// Whether nothing had to be clamped to find all of the above.
  Scalar isValid;

  Scalar getHead(Scalar row) const {
    return row % work.headsPerTile + firstHead;
  }
  Scalar getPosition(Scalar row) const {
    return row / work.headsPerTile + firstPosition;
  }

  /// Its tile of tokens as WorkDivision numbers them, or -1 if that has none.
  Scalar getNumberedTile() const;

  /// The item's rows of the query, or of a result.
  Access accessRows(Value buffer, bool hasColumns);

  /// Rows that two sequences claim, or that none finds, may escape being NaN.
  /// This comes last, where nothing waits for it.
  void reportDecreasingOffsets();

private:
  void requireShapes();
  SplitOp getSplit() {
    return partial && partial.getSplit()
               ? partial.getSplit().getDefiningOp<SplitOp>()
               : nullptr;
  }

  void enterIf(Scalar exists);
  /// Each takes the item's number without its head.
  void locateAmongDecodes(Scalar number);
  void locateAmongPrompts(Scalar number);
  /// A group stands for a sequence, and its queries are those of a list.
  void locateAmongGroups();
  /// Gives all `units` the same partitions, and returns the item's unit.
  Scalar takeEvenPartition(Scalar number, Scalar units);
  void locateSequence();
  Scalar ownsItsRows();
  /// By how much the offsets of sequence `number` decrease, if there is one.
  Scalar findDecrease(Scalar number);
  void takeLongSequenceInRounds();
  /// Renumbers the `tiles` of a sequence, and their heads.
  Scalar orderBySections(Scalar tile, Scalar tiles, Scalar isMixed);
  Scalar orderByWork(Scalar tile, Scalar tiles);
  Scalar isMappingIrregular();

  KernelBuilder &kernel;
  TileBuilder &b;
  AttentionOpInterface op;
  PartialOp partial;
  WorkDivision work;
  std::optional<TileLists> lists;
  Scalar firstHead, rowCount;
  /// The partition's index in the partial results.
  Scalar part;
  /// Its first row there, if that is not `firstToken`.
  Scalar firstPartialRow;
  /// Null unless the host's count of items rests on the hint `longest`. Rounds
  /// after the first take what a sequence has beyond that.
  Scalar round;
  /// Of the sequence whose offsets this item answers for; null without any.
  Scalar decrease;
};

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_WORKITEM_H
