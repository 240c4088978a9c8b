//===- Verifiers.h - What the verifiers of the attn ops share ---*- C++ -*-===//

#ifndef ATTN_LIB_DIALECT_ATTN_IR_VERIFIERS_H
#define ATTN_LIB_DIALECT_ATTN_IR_VERIFIERS_H

#include "attn/Dialect/Attn/IR/Attn.h"

namespace mlir::attn {

constexpr int64_t kAny = ShapedType::kDynamic;
constexpr int64_t kMaxHeads = 4096;

/// Checks the layout of an optional buffer, and each extent that is not `kAny`.
LogicalResult verifyBuffer(Operation *op, StringRef name, Value buffer,
                           ArrayRef<int64_t> shape);

/// The same for a buffer whose last dimension is a head's elements.
LogicalResult verifyRows(Operation *op, StringRef name, Value buffer,
                         ArrayRef<int64_t> shape);

/// Checks that `pool` has one of the layouts of `attn.paged_kv`.
LogicalResult verifyPool(Operation *op, StringRef name, Value pool,
                         int64_t page, int64_t heads, int64_t dim);

} // namespace mlir::attn

#endif // ATTN_LIB_DIALECT_ATTN_IR_VERIFIERS_H
