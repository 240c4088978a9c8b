//===- ParameterBlock.h - How a kernel receives its arguments ---*- C++ -*-===//
//
// A kernel takes one block of bytes. The lowerings read it, and the bundle
// tells the runtime how to fill it, both from this one description.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_CONVERSION_PARAMETERBLOCK_H
#define ATTN_CONVERSION_PARAMETERBLOCK_H

#include "attn/Dialect/Tile/IR/Tile.h"

namespace mlir::attn {

class ParameterBlock {
public:
  enum class Kind : uint8_t { Scalar, Address, Size, Stride, TensorMap };

  /// A scalar argument, or one run-time fact about a memref argument. Indices,
  /// addresses, sizes and strides take 8 bytes; strides count elements. Tensor
  /// maps come first, since they need the most alignment.
  struct Field {
    unsigned argument;
    Kind kind;
    unsigned dimension;
    int64_t offset;
    int64_t bytes;
  };

  explicit ParameterBlock(TypeRange arguments);

  ArrayRef<Field> getFields() const { return fields; }
  /// The field must exist: static sizes and strides have none.
  int64_t getOffset(unsigned argument, Kind kind, unsigned dimension = 0) const;
  int64_t getBytes() const { return llvm::alignTo(end, 8); }

private:
  SmallVector<Field> fields;
  int64_t end = 0;
};

/// Reports an argument that no parameter block can hold, or a buffer that is no
/// argument.
LogicalResult verifyParameters(attn_tile::KernelOp kernel);

/// A lowered kernel is an `llvm.func` that keeps what the bundle records in
/// these attributes: a ScheduleAttr, and an integer.
constexpr StringLiteral kScheduleAttrName = "attn.schedule";
constexpr StringLiteral kSmemBytesAttrName = "attn.smem_bytes";

} // namespace mlir::attn

#endif // ATTN_CONVERSION_PARAMETERBLOCK_H
