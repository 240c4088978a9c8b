//===- Preconditions.cpp - What the last passes assume of a kernel --------===//

#include "attn/Dialect/GPU/Transforms/Preconditions.h"
#include "attn/Dialect/Attn/IR/ScalarOps.h"
#include "attn/Dialect/GPU/Transforms/SharedMemory.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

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

static bool isParameter(Type type) {
  if (auto buffer = dyn_cast<MemRefType>(type))
    return buffer.isStrided() && buffer.getElementType().isIntOrFloat();
  return attn::isScalarType(type) || isa<TensorMapType>(type);
}

LogicalResult attn_gpu::verifyParameters(attn_tile::KernelOp kernel) {
  Region &body = kernel.getBodyRegion();
  for (BlockArgument argument : body.getArguments())
    if (!isParameter(argument.getType()))
      return emitError(argument.getLoc())
             << "a kernel takes scalars and strided memrefs, not "
             << argument.getType();
  WalkResult result = body.walk([&](Operation *op) -> WalkResult {
    if (!isa<attn_tile::AccessOpInterface, attn_tile::FetchOp, ClaimOp,
             memref::DimOp>(op))
      return WalkResult::advance();
    for (Value operand : op->getOperands())
      if (isa<BaseMemRefType>(operand.getType()) &&
          !llvm::is_contained(body.getArguments(), operand))
        return op->emitOpError(
            "needs a buffer that is an argument of the kernel");
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}
