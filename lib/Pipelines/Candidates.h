//===- Candidates.h - The schedules worth trying for an op ------*- C++ -*-===//

#ifndef ATTN_LIB_PIPELINES_CANDIDATES_H
#define ATTN_LIB_PIPELINES_CANDIDATES_H

#include "attn/Dialect/Attn/IR/Attn.h"

namespace mlir::attn {

/// Legal schedules for `op` on a GPU, the most promising first. They are
/// expected to fit the registers; nothing here knows if they fit shared memory.
SmallVector<Schedule> rankGpuCandidates(AttentionOpInterface op,
                                        const Chip &chip);

/// Reports why a GPU cannot run `op` by the schedule that the user wrote.
LogicalResult verifyGpuSchedule(AttentionOpInterface op, const Chip &chip);

Schedule getCpuSchedule(AttentionOpInterface op);

} // namespace mlir::attn

#endif // ATTN_LIB_PIPELINES_CANDIDATES_H
