//===- ClassifyBlocks.h - The kernel of attn.classify_blocks ----*- C++ -*-===//

#ifndef ATTN_LIB_CONVERSION_ATTNTOTILE_MASKS_CLASSIFYBLOCKS_H
#define ATTN_LIB_CONVERSION_ATTNTOTILE_MASKS_CLASSIFYBLOCKS_H

#include "attn/Dialect/Attn/IR/Attn.h"

namespace mlir::attn {

void tileClassifyBlocks(ClassifyBlocksOp op, const Chip &chip);

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_ATTNTOTILE_MASKS_CLASSIFYBLOCKS_H
