//===- Draw.h - Makes and draws the arguments of a function -----*- C++ -*-===//

#ifndef ATTN_TOOLS_RUN_CHECK_DRAW_H
#define ATTN_TOOLS_RUN_CHECK_DRAW_H

#include "Record.h"

#include <random>

namespace mlir::attn::run {

/// Rows after the last sequence, which a kernel must leave alone.
constexpr int64_t kSpareRows = 3;
constexpr int64_t kWildPage = 2147480000;

/// The extent that the type of `buffer` fixes, or else `otherwise`.
int64_t getExtent(Value buffer, int64_t dimension, int64_t otherwise);

/// A buffer with several roles is made for the first, and the others adapt.
class Draw {
public:
  Draw(ValueMap<Tensor> &tensors, uint64_t seed)
      : tensors(tensors), random(seed) {}

  /// Null unless `buffer` is an argument that has no value yet. Extents that
  /// `shape` leaves out must be static.
  Tensor *create(Value buffer, SmallVector<int64_t> shape);
  /// Null if `buffer` has no value.
  Tensor *find(Value buffer);

  /// If `query` is FP8, later FP8 numbers are so coarse that the tensor cores
  /// sum their products exactly. The usual bounds then hold for those too.
  void suitFp8Products(TypedValue<MemRefType> query);

  /// Of unit normal numbers, or of integers that use most of 8 bits.
  void makeNormal(Value buffer, int64_t rows);
  void makeList(Value buffer, ArrayRef<int64_t> entries);
  /// Returns the last start.
  int64_t makeStarts(Value buffer, ArrayRef<int64_t> lengths);
  /// Keeps the entries of `list`, if there is one, within a static extent.
  void limit(Value list, int64_t most);
  /// Makes a page table, or a list, that gives each sequence its count of
  /// pages. Returns the pages that `pool` needs.
  int64_t makeTable(Value buffer, ArrayRef<int64_t> counts, Value pool);
  /// Makes the memory, tables and scales of sequences with these lengths.
  void makeView(TypedValue<KVType> view, ArrayRef<int64_t> lengths);

  /// The numbers below `count` in a random order; at least one.
  SmallVector<int64_t> shuffle(int64_t count);
  int64_t drawBelow(int64_t count) {
    return std::uniform_int_distribution<int64_t>(0, count - 1)(random);
  }
  double drawNormal() { return normal(random); }
  void drawRow(Tensor &tensor, Index index, double deviation = 1);
  void drawRecord(RecordAttr record, Tensor &memory, Tensor *tail, Index index);

  ValueMap<Tensor> &tensors;
  std::mt19937_64 random;

private:
  // These make the tables, and return the leading extents of the memory.
  SmallVector<int64_t> place(PagedKVOp view, ArrayRef<int64_t> lengths);
  SmallVector<int64_t> place(RaggedKVOp view, ArrayRef<int64_t> lengths);
  SmallVector<int64_t> place(BatchedKVOp view, ArrayRef<int64_t> lengths);
  SmallVector<int64_t> place(PooledKVOp view, ArrayRef<int64_t> lengths);

  void makeSegment(TypedValue<KVType> view, ArrayRef<int64_t> lengths);
  void drawCacheRow(Tensor &cache, Index index, double deviation);

  bool hasCoarseFp8 = false;
  std::normal_distribution<double> normal;
  std::optional<Tensor> stock;
  double stockDeviation = 0;
  DenseMap<RecordAttr, std::vector<RecordBytes>> recordStock;
};

} // namespace mlir::attn::run

#endif // ATTN_TOOLS_RUN_CHECK_DRAW_H
