//===- Split.h - Which sequence and partition a block takes -----*- C++ -*-===//

#ifndef ATTN_LIB_CONVERSION_ATTNTOTILE_SPLIT_H
#define ATTN_LIB_CONVERSION_ATTNTOTILE_SPLIT_H

#include "AttnToTile.h"

namespace mlir::attn {

/// A sequence's query rows.
struct Queries {
  Scalar first, count;

  /// As `starts` has them, clamped to the buffer's `rows`.
  static Queries read(TileBuilder &b, Value starts, Scalar rows,
                      Scalar sequence);

  /// Whether they, with that many `keys`, make a short sequence.
  Scalar areShort(uint64_t tokens, Scalar keys, Scalar fewKeys) const {
    return (count <= tokens) & (keys > fewKeys);
  }
};

/// Evaluates an `attn.split` in a kernel. Each block does so for itself from at
/// most 128 lengths, which is faster than a launch that plans for all.
class Split {
public:
  Split(KernelBuilder &kernel, SplitOp op);

  struct Place {
    Scalar sequence, partition;
    /// 0 if the number is a spare one.
    Scalar partitions;
    /// That of partition 0.
    Scalar firstSlot;
  };

  /// The host's upper bounds on the numbers below.
  Scalar countShares();
  Scalar countMerges();

  /// A share is one partition of one sequence. Those of split sequences come
  /// first, since they tend to be the longest.
  Place locateShare(Scalar number);
  /// Numbers the sequences that have several partitions.
  Place locateMerge(Scalar number);

  /// No rows, unless the split applies to the sequence.
  Queries getQueries(Scalar sequence);

private:
  /// Sequences that share their slots.
  struct Group {
    Scalar firstSequence, sequences, firstSlot, totalWeight;
  };

  Group getGroup(Scalar number);
  Scalar getWeight(Scalar sequence);
  uint64_t getPieceWeight() {
    return llvm::divideCeil(op.getPiece(), op.getGranule());
  }
  Scalar isSplit(const Group &group, Scalar member);
  /// 0 for a sequence that is not split.
  Scalar countPartitions(const Group &group, Scalar member);
  Place locateDealtShare(const Group &group, Scalar rank);
  Place choose(Value condition, function_ref<Place()> yes,
               function_ref<Place()> no);

  KernelBuilder &kernel;
  TileBuilder &b;
  SplitOp op;
  /// On the host.
  Scalar sequences, even, slots, fill, groups, sharesPerGroup, mergesPerGroup;
};

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_ATTNTOTILE_SPLIT_H
