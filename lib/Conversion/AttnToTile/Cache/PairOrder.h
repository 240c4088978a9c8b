//===- PairOrder.h - Copies that read what others write ---------*- C++ -*-===//
//
// The pairs of attn.copy_blocks copy as if at once, with no memory to spare.
// Mostly no pair touches another's destination, and each has its own items.
//
// Otherwise, call the pair that writes a pair's source its parent: it must come
// later. Pairs then form trees, perhaps hanging from a cycle. The root, or the
// first pair of the cycle, leads. Its item reads its own source, copies all the
// others from the leaves up, and then writes its own destination.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_LIB_CONVERSION_ATTNTOTILE_CACHE_PAIRORDER_H
#define ATTN_LIB_CONVERSION_ATTNTOTILE_CACHE_PAIRORDER_H

#include "../Common/KernelBuilder.h"

namespace mlir::attn {

/// Block numbers, as i64.
struct Pair {
  Scalar from, to;

  /// Whether it is no padding.
  Scalar exists() const { return from.min(to) >= 0; }
};

class PairOrder {
public:
  /// For the item of pair `number`.
  PairOrder(KernelBuilder &kernel, CopyBlocksOp op, Scalar number);

  Pair own;
  /// Whether another pair may touch its blocks.
  Scalar isTangled();
  /// If so: whether the item copies its pair, and all that must come before it.
  Scalar isLeader();
  /// Builds `copy` for each other pair that a leader takes, in a safe order.
  void forEachFollower(function_ref<void(Pair)> copy);

private:
  using Predicate = function_ref<Scalar(Scalar number, Pair pair)>;

  Pair fetch(Scalar pair);
  /// Of the pairs that exist: the first for which it `holds`, or else `count`.
  Scalar findFirst(Predicate holds);
  /// The pair that counts among those that write `block`, or else `count`.
  Scalar findWriter(Scalar block);
  Scalar isFirstOfItsGroup();

  TileBuilder &b;
  Value pairs;
  bool isInPlace;
  Scalar number, count;
};

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_ATTNTOTILE_CACHE_PAIRORDER_H
