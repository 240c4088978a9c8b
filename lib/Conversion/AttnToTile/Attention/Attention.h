//===- Attention.h - The kernels of attention and its merge -----*- C++ -*-===//

#ifndef ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_ATTENTION_H
#define ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_ATTENTION_H

#include "attn/Dialect/Attn/IR/Attn.h"

namespace mlir::attn {

/// Builds the kernel of an op that has a schedule and no short forms.
void tileAttention(AttentionOpInterface op, const Chip &chip);

void tileMerge(MergeOp op, const Chip &chip);
void tileWidenKV(WidenKVOp op);

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_ATTENTION_H
