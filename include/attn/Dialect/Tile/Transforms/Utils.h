//===- Utils.h - Rewrites that several passes share -------------*- C++ -*-===//

#ifndef ATTN_DIALECT_TILE_TRANSFORMS_UTILS_H
#define ATTN_DIALECT_TILE_TRANSFORMS_UTILS_H

#include "attn/Dialect/Tile/IR/Tile.h"
#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/MapVector.h"

namespace mlir::attn_tile {

/// Replaces `mask` by a map, for a tile that is known to be an edge tile.
MapOp applyMask(MaskOp mask);

/// Replaces each mask within `root` by a map under an `scf.if`.
void expandMasks(Operation *root);

/// Whether `tile` is a splat of 0.
bool isZero(Value tile);

/// The operands of `op`, and the values that its regions capture.
SetVector<Value> getInputs(Operation *op);

/// Whether `value` can be computed for any iteration of `loop`, at any time.
bool isPredictable(Value value, scf::ForOp loop);

/// Builds `value` again from what `mapping` holds, by cloning the ops within
/// `scope` that lead to it.
Value recompute(OpBuilder &builder, Value value, Region &scope,
                IRMapping &mapping);

/// The kernels of `module` that are launched, and where.
llvm::MapVector<KernelOp, SmallVector<LaunchOp>> getLaunches(ModuleOp module);

/// Erases the ops within `root` that have neither uses nor effects.
void eraseDeadOps(Operation *root);

bool hasJoin(KernelOp kernel);

} // namespace mlir::attn_tile

#endif // ATTN_DIALECT_TILE_TRANSFORMS_UTILS_H
