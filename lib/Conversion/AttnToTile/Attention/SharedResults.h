//===- SharedResults.h - What a member takes from its group -----*- C++ -*-===//

#ifndef ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_SHAREDRESULTS_H
#define ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_SHAREDRESULTS_H

#include "../Common/SoftmaxState.h"
#include "WorkItem.h"

namespace mlir::attn {

/// Adds the results for the keys that the item has skipped. They belong to
/// partition 0, whose slices, if it has any, divide them. A sequence that the
/// plan no longer describes becomes NaN.
SoftmaxState addSharedResults(KernelBuilder &kernel, AttentionOpInterface op,
                              WorkItem &item, const SoftmaxState &state,
                              Value slice);

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_SHAREDRESULTS_H
