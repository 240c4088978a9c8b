//===- Split.h - Which sequence and partition a block takes -----*- C++ -*-===//

#ifndef ATTN_LIB_CONVERSION_ATTNTOTILE_SPLIT_H
#define ATTN_LIB_CONVERSION_ATTNTOTILE_SPLIT_H

#include "AttnToTile.h"

namespace mlir::attn {

/// Whether so many `queries` and `keys` make a short sequence. `fewKeys` is the
/// host's.
Scalar isShort(KernelBuilder &kernel, Scalar queries, uint64_t tokens,
               Scalar keys, Value fewKeys);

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
  Scalar countSequences() const { return sequences; }

  /// A share is one partition of one sequence. Those of split sequences come
  /// first, since they tend to be the longest.
  Place locateShare(Scalar number);
  /// These two give fewer than 2 partitions if there is nothing to merge.
  Place locateSlot(Scalar slot);
  Place locateSequence(Scalar sequence);

  /// No rows, unless the split applies to the sequence.
  Span getQueries(Scalar sequence);

private:
  /// Sequences that share their extra partitions.
  struct Group {
    Scalar firstSequence, sequences, firstSlot, totalWeight;
    int64_t bound;
  };

  /// It has at most `bound` sequences.
  Group getGroup(Scalar number, int64_t bound);
  /// Takes `ifEven` unless the device deals. Then each group has `perGroup`
  /// numbers, which the host knows, and `find` gets the rank among them.
  Place locate(Scalar number, Scalar perGroup, function_ref<Place()> ifEven,
               function_ref<Place(const Group &, Scalar)> find);
  Scalar getWeight(Scalar sequence);
  uint64_t getPieceWeight() {
    return llvm::divideCeil(op.getPiece(), op.getGranule());
  }

  Scalar isSplit(const Group &group, Scalar member);
  /// 0 for a sequence that is not split.
  Scalar countPartitions(const Group &group, Scalar member);
  Scalar countSplit(const Group &group);

  /// Past the slots in use, it has no partitions, and `partition` is how far.
  Place findSlot(const Group &group, Scalar slot);
  /// Numbers the sequences that are not split.
  Place findWhole(const Group &group, Scalar number);
  Place takeWhole(const Group &group, Scalar member);
  /// Each sequence has `even` shares, and as many slots.
  Place locateEvenly(Scalar number);
  Place choose(Value condition, function_ref<Place()> yes,
               function_ref<Place()> no);

  KernelBuilder &kernel;
  TileBuilder &b;
  SplitOp op;
  /// On the host.
  Scalar sequences, even, extra, fill, sharesPerGroup, slotsPerGroup;
};

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_ATTNTOTILE_SPLIT_H
