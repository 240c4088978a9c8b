//===- Verifiers.cpp - What the verifiers of the attn ops share -----------===//

#include "Verifiers.h"

using namespace mlir;
using namespace mlir::attn;

LogicalResult attn::verifyBuffer(Operation *op, StringRef name, Value buffer,
                                 ArrayRef<int64_t> shape) {
  if (!buffer)
    return success();
  auto type = cast<MemRefType>(buffer.getType());
  SmallVector<int64_t> strides;
  int64_t offset = 0;
  if (failed(type.getStridesAndOffset(strides, offset)) || offset != 0 ||
      type.getMemorySpace())
    return op->emitOpError()
           << name << " must be strided, with no offset and no memory space";
  for (auto [dim, extent] : llvm::enumerate(shape))
    if (extent != kAny && type.getDimSize(dim) != extent)
      return op->emitOpError()
             << "dimension " << dim << " of " << name << " must be " << extent
             << ", but it is " << type;
  return success();
}

LogicalResult attn::verifyRows(Operation *op, StringRef name, Value buffer,
                               ArrayRef<int64_t> shape) {
  if (failed(verifyBuffer(op, name, buffer, shape)))
    return failure();
  if (!cast<MemRefType>(buffer.getType()).isLastDimUnitStride())
    return op->emitOpError() << "the last stride of " << name << " must be 1";
  return success();
}

LogicalResult attn::verifyPool(Operation *op, StringRef name, Value pool,
                               int64_t page, int64_t heads, int64_t dim) {
  auto type = cast<MemRefType>(pool.getType());
  if (type.getRank() == 5) {
    int64_t x = type.getDimSize(4);
    if (x < 1 || dim % x != 0)
      return op->emitOpError() << "the last dimension of " << name
                               << " must be static, and divide " << dim;
    return verifyRows(op, name, pool, {kAny, page, heads, dim / x});
  }
  if (failed(verifyBuffer(op, name, pool, {kAny, page, heads, dim})))
    return failure();
  if (!type.isLastDimUnitStride() && type.getStridesAndOffset().first[1] != 1)
    return op->emitOpError() << "the last stride of " << name
                             << " must be 1, or else that of its tokens";
  return success();
}
