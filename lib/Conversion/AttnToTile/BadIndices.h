//===- BadIndices.h - What makes a work item's rows NaN ---------*- C++ -*-===//
//
// A kernel cannot raise an error, and clamping alone would give a plausible
// result. So an item counts the indices that lie outside their buffers, apart
// from its loop over the keys.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_LIB_CONVERSION_ATTNTOTILE_BADINDICES_H
#define ATTN_LIB_CONVERSION_ATTNTOTILE_BADINDICES_H

#include "Visibility.h"

namespace mlir::attn {

/// One of several that attend to the same keys, and whose results are combined.
struct Worker {
  Scalar number, count;
};

/// An i32 that is positive if `item` has bad indices. The workers divide the
/// pages that hold `keys`, so only one of them may find a bad one.
Scalar countBadIndices(KernelBuilder &kernel, AttentionOpInterface op,
                       const WorkItem &item, Visibility::Range keys,
                       Worker worker);

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_ATTNTOTILE_BADINDICES_H
