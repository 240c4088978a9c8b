//===- Distribution.h - The elements that one thread holds ------*- C++ -*-===//
//
// A layout gives each thread a grid of elements, the same rows of the same
// columns. Along either axis, a position is a number in mixed radix:
//
//   position = ((repeat * warps + warp) * blocks + block) * lanes * vector
//              + lane * vector + element
//
// The lane and the warp differ between threads; the other digits number the
// thread's registers. So each position is a run-time base, the same for all of
// a thread's elements, plus a constant, which lets addresses fold to
// immediates.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_LIB_CONVERSION_GPUTONVVM_DISTRIBUTION_H
#define ATTN_LIB_CONVERSION_GPUTONVVM_DISTRIBUTION_H

#include "KernelFrame.h"
#include "attn/Dialect/GPU/IR/GPU.h"

namespace mlir::attn {

/// `base + offset`, where the base is below `bound`.
struct Position {
  Scalar base;
  int64_t bound;
  int64_t offset = 0;

  Scalar get() const { return base + offset; }
  Position operator+(int64_t more) const {
    return {base, bound, offset + more};
  }
  bool isAlwaysBelow(int64_t limit) const { return offset + bound <= limit; }
  /// Quotient and remainder, with as much as possible kept constant.
  std::pair<Position, Position> divide(ScalarBuilder &b, int64_t divisor) const;
};

struct Axis {
  int64_t extent;
  int64_t vector = 1;
  int64_t lanes = 1;
  /// The distance in a warp between two lanes that are neighbours on this axis.
  int64_t laneStride = 1;
  int64_t blocks = 1;
  int64_t warps = 1;

  /// Contiguous parts of the extent, each with `partWarps` warps of its own.
  int64_t parts = 1;
  int64_t partWarps = 1;

  int64_t getPartExtent() const { return extent / parts; }
  /// The positions that all threads together cover without repeating.
  int64_t getPeriod() const { return vector * lanes * blocks * warps; }
  /// Whether the two differ at most in their extent.
  bool isArrangedLike(const Axis &other) const {
    return vector == other.vector && lanes == other.lanes &&
           laneStride == other.laneStride && blocks == other.blocks &&
           warps == other.warps && parts == other.parts;
  }
  /// How many positions a thread holds. Some may lie beyond the extent.
  int64_t getCount() const;
  Position getPosition(ThreadBuilder &b, int64_t index) const;
  /// Whether this thread is the first of those that hold the same positions.
  Scalar isFirstCopy(ThreadBuilder &b) const;

private:
  Position getBase(ThreadBuilder &b) const;
};

struct Distribution {
  /// `type` is a tile with a layout.
  explicit Distribution(Type type);

  Axis rows, columns;
  /// Elements in a register: as many neighbouring columns as fit 32 bits.
  int64_t packing;

  int64_t getRegistersPerRow() const { return columns.getCount() / packing; }
  int64_t getRegisterCount() const {
    return rows.getCount() * getRegistersPerRow();
  }
  /// The register with that row and column of the thread's own, after
  /// broadcasting or wrapping around.
  int64_t getRegister(int64_t row, int64_t column) const {
    return row % rows.getCount() * getRegistersPerRow() +
           column % columns.getCount() / packing;
  }
};

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_GPUTONVVM_DISTRIBUTION_H
