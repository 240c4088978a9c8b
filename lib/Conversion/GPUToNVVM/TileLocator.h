//===- TileLocator.h - The elements of a tile in its buffer -----*- C++ -*-===//

#ifndef ATTN_LIB_CONVERSION_GPUTONVVM_TILELOCATOR_H
#define ATTN_LIB_CONVERSION_GPUTONVVM_TILELOCATOR_H

#include "Patterns.h"

namespace mlir::attn {

/// Where an element is, and whether it is to be accessed at all.
struct Place {
  Scalar address;
  Scalar isPresent;
};

class TileLocator {
public:
  /// In the op's buffer, or at the same indices of `other`.
  template <typename Op>
  TileLocator(ThreadBuilder &b, Op op, Converted<Op> operands, Value other = {})
      : TileLocator(b, op, other ? other : op.getMemref(),
                    operands.getIndices(), operands.getGather(),
                    operands.getRowBegin().front(),
                    operands.getRowEnd().front()) {}

  /// All lanes must take part. What this builds is used again by later calls,
  /// so it must dominate them.
  Place locate(Position row, Position column);

private:
  TileLocator(ThreadBuilder &b, attn_tile::AccessOpInterface access,
              Value memref, ArrayRef<ValueRange> indices, ValueRange gather,
              Value rowBegin, Value rowEnd);

  /// Each adds what varies between threads to the place's address, and what
  /// does not to `step`.
  void addRow(Position row, Place &place, Scalar &step);
  void addColumn(Position column, Place &place, Scalar &step);
  void addCoordinate(int64_t dimension, Position coordinate, Place &place,
                     Scalar &step);

  Scalar getStride(int64_t dimension) {
    return b.frame.getStride(b, memref, dimension);
  }
  /// Asks the lane that holds the index of `box` along `dimension`.
  Scalar getGatherIndex(Position box, int64_t dimension);

  ThreadBuilder &b;
  attn_tile::AccessOpInterface access;
  Value memref;
  ValueRange gather;
  Scalar rowBegin, rowEnd, origin;
  /// The index along the dimension that wraps, which the origin leaves out.
  Scalar firstSlot;
  DenseMap<std::pair<Value, int64_t>, SmallVector<Scalar, 2>> gatherIndices;
};

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_GPUTONVVM_TILELOCATOR_H
