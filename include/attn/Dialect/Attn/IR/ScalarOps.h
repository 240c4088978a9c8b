//===- ScalarOps.h - The arithmetic that programs may use -------*- C++ -*-===//

#ifndef ATTN_DIALECT_ATTN_IR_SCALAROPS_H
#define ATTN_DIALECT_ATTN_IR_SCALAROPS_H

#include "mlir/IR/Operation.h"

namespace mlir::attn {

/// Whether every target, and the reference, can compute in `type`.
bool isScalarType(Type type);

/// Whether every target, and the reference, can evaluate `op` on such types.
bool isScalarOp(Operation *op);

/// Whether a region may hold the op of this name because `attn-expand-math`
/// replaces it.
bool isExpandedOp(StringRef name);

} // namespace mlir::attn

#endif // ATTN_DIALECT_ATTN_IR_SCALAROPS_H
