//===- RegionRanges.h - The ranges of a region's integers -------*- C++ -*-===//
//
// Upstream's inference of integer ranges, started from what is known of the
// arguments of a `score` or `mask` region. Such a region has no control flow,
// so it needs no solver, and values that are added later can be asked for too.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_ANALYSIS_REGIONRANGES_H
#define ATTN_ANALYSIS_REGIONRANGES_H

#include "mlir/IR/Region.h"
#include "mlir/Interfaces/InferIntRangeInterface.h"

namespace mlir::attn {

/// Results are kept, so no value that was asked for may be erased meanwhile.
class RegionRanges {
public:
  explicit RegionRanges(Region &region);

  /// `value` is an integer or an index.
  ConstantIntRanges get(Value value);
  bool fitsI32(Value value);

private:
  DenseMap<Value, ConstantIntRanges> ranges;
};

} // namespace mlir::attn

#endif // ATTN_ANALYSIS_REGIONRANGES_H
