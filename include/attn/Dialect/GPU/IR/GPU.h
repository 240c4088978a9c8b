//===- GPU.h - The attn_gpu dialect -----------------------------*- C++ -*-===//

#ifndef ATTN_DIALECT_GPU_IR_GPU_H
#define ATTN_DIALECT_GPU_IR_GPU_H

#include "attn/Dialect/Tile/IR/Tile.h"

#include "attn/Dialect/GPU/IR/GPUDialect.h.inc"
#include "attn/Dialect/GPU/IR/GPUEnums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "attn/Dialect/GPU/IR/GPUAttrs.h.inc"
#define GET_TYPEDEF_CLASSES
#include "attn/Dialect/GPU/IR/GPUTypes.h.inc"

namespace mlir::attn_gpu {
/// The buffer that holds one mbarrier.
BufferType getBarrierType(MLIRContext *context);
} // namespace mlir::attn_gpu

#define GET_OP_CLASSES
#include "attn/Dialect/GPU/IR/GPUOps.h.inc"

namespace mlir::attn_gpu {

/// Null unless `type` is a tile with a layout.
LayoutAttr getLayout(Type type);

/// The number of teams that run `op`, each for itself.
int64_t getTeamCount(Operation *op);

/// The number of warps in a team that runs `op`.
int64_t getTeamWarps(Operation *op);

} // namespace mlir::attn_gpu

#endif // ATTN_DIALECT_GPU_IR_GPU_H
