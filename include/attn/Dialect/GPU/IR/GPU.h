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

/// Of a tile or a buffer.
Type getOperandElement(Value operand);

bool isFilled(Value ring);

/// Whether one of `Ops` takes a buffer of `ring`. That, and never the width of
/// its elements, says what a ring is for.
template <typename... Ops>
bool isReadBy(Value ring) {
  return llvm::any_of(ring.getUsers(), [](Operation *user) {
    return isa<AcquireOp>(user) &&
           llvm::any_of(user->getUsers(), llvm::IsaPred<Ops...>);
  });
}

/// The number of teams that run `op`, each for itself.
int64_t getTeamCount(Operation *op);

/// The number of warps in a team that runs `op`.
int64_t getTeamWarps(Operation *op);

/// The most that a thread moves to or from global memory at once.
constexpr int64_t kVectorBytes = 16;

/// How many elements of a tile's row a thread may move at once.
/// attn-require-alignment has the host check what that assumes.
int64_t getVectorWidth(attn_tile::AccessOpInterface access);

/// The same for the scales of a packed buffer, in bytes.
int64_t getScalesWidth(attn::FieldAttr packing);

/// Whether each row of the tile is one run of memory.
bool hasWholeRows(attn_tile::AccessOpInterface access);

} // namespace mlir::attn_gpu

#endif // ATTN_DIALECT_GPU_IR_GPU_H
