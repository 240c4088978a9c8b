//===- Preconditions.h - What the last passes assume of a kernel *- C++ -*-===//
//
// The earlier passes see to all this, but a kernel may be written by hand.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_DIALECT_GPU_TRANSFORMS_PRECONDITIONS_H
#define ATTN_DIALECT_GPU_TRANSFORMS_PRECONDITIONS_H

#include "attn/Dialect/Tile/IR/Tile.h"

namespace mlir::attn_gpu {

/// Reports shared memory that does not come straight from a ring or scratch op.
LogicalResult verifyAllocatable(attn_tile::KernelOp kernel);

/// The same, and whatever the allocator has not placed.
LogicalResult verifyAllocated(attn_tile::KernelOp kernel);

} // namespace mlir::attn_gpu

#endif // ATTN_DIALECT_GPU_TRANSFORMS_PRECONDITIONS_H
