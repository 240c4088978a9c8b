//===- ParameterBlock.cpp - How a kernel receives its arguments -----------===//

#include "attn/Conversion/ParameterBlock.h"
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
      add(Kind::Scalar, 0,
          type.isIndex() ? 8
                         : llvm::divideCeil(type.getIntOrFloatBitWidth(), 8));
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
