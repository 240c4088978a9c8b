//===- SharedMemory.h - The shared-memory allocator -------------*- C++ -*-===//

#ifndef ATTN_DIALECT_GPU_TRANSFORMS_SHAREDMEMORY_H
#define ATTN_DIALECT_GPU_TRANSFORMS_SHAREDMEMORY_H

#include "attn/Dialect/GPU/IR/GPU.h"

namespace mlir::attn_gpu {

struct SharedMemoryUse {
  int64_t bytes = 0;
  /// The buffers and their sizes, in words.
  std::string items;

  InFlightDiagnostic emitOverBudget(Location location,
                                    attn::ScheduleAttr schedule,
                                    int64_t budget) const;
};

/// Gives each ring and scratch of `kernel` its offset, whatever the budget.
SharedMemoryUse allocateSharedMemory(attn_tile::KernelOp kernel);

/// The bytes that a ring or scratch op takes, for all teams together.
int64_t getAllocationBytes(Operation *allocation);

/// The ring or scratch op that a ring, stack or buffer comes from.
Operation *getAllocation(Value memory);

/// The part of a block's `bytes` that each of its `items` may use.
int64_t getBytesPerItem(int64_t bytes, int64_t items);

} // namespace mlir::attn_gpu

#endif // ATTN_DIALECT_GPU_TRANSFORMS_SHAREDMEMORY_H
