//===- Widening.h - A copy of 8-bit tokens in 16 bits -----------*- C++ -*-===//

#ifndef ATTN_LIB_CONVERSION_ATTNTOTILE_COMMON_WIDENING_H
#define ATTN_LIB_CONVERSION_ATTNTOTILE_COMMON_WIDENING_H

#include "KernelBuilder.h"

namespace mlir::attn {

/// Gives `tokens`, a `[tokens, heads, dim]` buffer, with `element`s. Unless it
/// has those, a kernel copies it to the workspace before the op `before`.
Value widenInWorkspace(Operation *before, TypedValue<MemRefType> tokens,
                       Type element);

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_ATTNTOTILE_COMMON_WIDENING_H
