//===- Preconditions.cpp - What the last passes assume of a kernel --------===//

#include "attn/Dialect/GPU/Transforms/Preconditions.h"
#include "attn/Dialect/GPU/Transforms/SharedMemory.h"

using namespace mlir;
using namespace mlir::attn_gpu;

LogicalResult attn_gpu::verifyAllocatable(attn_tile::KernelOp kernel) {
  WalkResult result = kernel.walk([](Operation *op) -> WalkResult {
    for (Value memory : op->getOperands())
      if (isa<RingType, StackType, BufferType>(memory.getType()) &&
          !isa_and_present<RingOp, ScratchOp>(getAllocation(memory)))
        return op->emitOpError("uses shared memory that does not come straight "
                               "from a ring or scratch op");
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

LogicalResult attn_gpu::verifyAllocated(attn_tile::KernelOp kernel) {
  WalkResult result = kernel->walk([&](Operation *op) -> WalkResult {
    if ((op == kernel && !kernel.getSmemBytes()) ||
        (isa<RingOp, ScratchOp>(op) && !op->hasAttr("offset")))
      return op->emitOpError(
          "has no place in shared memory; run attn-allocate-smem first");
    return WalkResult::advance();
  });
  return result.wasInterrupted() ? failure() : verifyAllocatable(kernel);
}
