//===- ParameterBlock.cpp - How a kernel receives its arguments -----------===//

#include "attn/Conversion/ParameterBlock.h"
#include "attn/Dialect/Attn/IR/ScalarOps.h"
#include "attn/Dialect/GPU/IR/GPU.h"

using namespace mlir;
using namespace mlir::attn;

ParameterBlock::ParameterBlock(TypeRange arguments) {
  constexpr int64_t kTensorMapBytes = 128;
  for (auto [argument, type] : llvm::enumerate(arguments))
    if (isa<attn_gpu::TensorMapType>(type))
      fields.push_back({unsigned(argument), Kind::TensorMap, 0,
                        std::exchange(end, end + kTensorMapBytes),
                        kTensorMapBytes});
  for (auto [argument, type] : llvm::enumerate(arguments)) {
    if (isa<attn_gpu::TensorMapType>(type))
      continue;
    auto add = [&, number = unsigned(argument)](Kind kind, unsigned dimension,
                                                int64_t bytes) {
      int64_t offset = llvm::divideCeilSigned(end, bytes) * bytes;
      fields.push_back({number, kind, dimension, offset, bytes});
      end = offset + bytes;
    };
    auto buffer = dyn_cast<MemRefType>(type);
    if (!buffer) {
      add(Kind::Scalar, 0, countBytes(1, type));
      continue;
    }
    add(Kind::Address, 0, 8);
    SmallVector<int64_t> strides = buffer.getStridesAndOffset().first;
    for (unsigned dimension = 0; dimension < buffer.getRank(); ++dimension) {
      if (buffer.isDynamicDim(dimension))
        add(Kind::Size, dimension, 8);
      if (ShapedType::isDynamic(strides[dimension]))
        add(Kind::Stride, dimension, 8);
    }
  }
}

int64_t ParameterBlock::getOffset(unsigned argument, Kind kind,
                                  unsigned dimension) const {
  auto isWanted = [&](const Field &field) {
    return field.argument == argument && field.kind == kind &&
           field.dimension == dimension;
  };
  return llvm::find_if(fields, isWanted)->offset;
}

static bool isParameter(Type type) {
  if (auto buffer = dyn_cast<MemRefType>(type))
    return buffer.isStrided() && buffer.getElementType().isIntOrFloat();
  return isScalarType(type) || isa<attn_gpu::TensorMapType>(type);
}

LogicalResult attn::verifyParameters(attn_tile::KernelOp kernel) {
  Region &body = kernel.getBodyRegion();
  for (BlockArgument argument : body.getArguments())
    if (!isParameter(argument.getType()))
      return emitError(argument.getLoc())
             << "a kernel takes scalars and strided memrefs, not "
             << argument.getType();
  WalkResult result = body.walk([&](Operation *op) -> WalkResult {
    if (!isa<attn_tile::AccessOpInterface, attn_tile::FetchOp,
             attn_gpu::ClaimOp, memref::DimOp>(op))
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
