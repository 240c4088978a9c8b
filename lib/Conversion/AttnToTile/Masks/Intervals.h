//===- Intervals.h - A mask on a whole tile at once -------------*- C++ -*-===//
//
// Builds a region's arithmetic on intervals instead of numbers, so that one
// evaluation may settle a tile. That covers unions and negations of linear
// conditions, divisions, and tables with an entry for each block. Of any other
// op, the result is known only where each operand is a single number.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_LIB_CONVERSION_ATTNTOTILE_MASKS_INTERVALS_H
#define ATTN_LIB_CONVERSION_ATTNTOTILE_MASKS_INTERVALS_H

#include "../Common/KernelBuilder.h"

namespace mlir::attn {

/// Signed, with both ends included. Of a condition, the two say whether it
/// surely holds, and whether it may.
struct Interval {
  Scalar low, high;
};

/// An interval for each of the `wanted` integers of `region`.
SmallVector<Interval> buildIntervals(TileBuilder &b, Region &region,
                                     ArrayRef<Interval> arguments,
                                     ArrayRef<Value> wanted);

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_ATTNTOTILE_MASKS_INTERVALS_H
