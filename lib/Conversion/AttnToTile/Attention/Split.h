//===- Split.h - Which sequence and partition a block takes -----*- C++ -*-===//

#ifndef ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_SPLIT_H
#define ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_SPLIT_H

#include "../Common/KernelBuilder.h"

namespace mlir::attn {

/// Whether so many `queries` and `keys`, of which some may be `shared`, make a
/// short sequence. `fewKeys` is the host's.
Scalar isShort(KernelBuilder &kernel, Scalar queries, uint64_t tokens,
               Scalar keys, Scalar shared, Value fewKeys);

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
    Scalar firstPart;
  };

  /// The host's upper bounds on the numbers below.
  Scalar countAllPartitions();
  Scalar countSequences() const { return sequences; }

  /// Numbers the partitions of all sequences. Those of split sequences come
  /// first, since they tend to be the longest.
  Place locatePartition(Scalar number);
  /// A part is where a partition leaves its results, along the third dimension
  /// of their buffers. These two give fewer than 2 partitions if there is
  /// nothing to merge.
  Place locatePart(Scalar part);
  Place locateSequence(Scalar sequence);

  /// No rows, unless the split applies to the sequence.
  Span getQueries(Scalar sequence);

private:
  /// Sequences that share their extra partitions.
  struct Group {
    Scalar firstSequence, sequences, firstPart, totalWeight;
    int64_t bound;
  };

  /// It has at most `bound` sequences.
  Group getGroup(Scalar number, int64_t bound);
  /// Takes `ifEven` unless the device deals. Then each group has `perGroup`
  /// numbers, which the host knows, and `find` gets the rank among them.
  Place locate(Scalar number, Scalar perGroup, function_ref<Place()> ifEven,
               function_ref<Place(const Group &, Scalar)> find);
  /// Null without prefixes.
  Scalar getSharedKeys(Scalar sequence);
  Scalar getWeight(Scalar sequence);
  uint64_t getPieceWeight() {
    return llvm::divideCeil(op.getPiece(), op.getGranule());
  }

  Scalar isSplit(const Group &group, Scalar member);
  /// 0 for a sequence that is not split.
  Scalar countPartitions(const Group &group, Scalar member);
  Scalar countSplit(const Group &group);

  /// Past the parts in use, it has no partitions, and `partition` is how far.
  Place findPart(const Group &group, Scalar part);
  /// Numbers the sequences that are not split.
  Place findWhole(const Group &group, Scalar number);
  Place takeWhole(const Group &group, Scalar member);
  /// Each sequence has `even` partitions, and as many parts.
  Place locateEvenly(Scalar number);
  Place choose(Value condition, function_ref<Place()> yes,
               function_ref<Place()> no);

  KernelBuilder &kernel;
  TileBuilder &b;
  SplitOp op;
  /// On the host.
  Scalar sequences, even, extra, firstWave, partitionsPerGroup, partsPerGroup;
};

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_SPLIT_H
