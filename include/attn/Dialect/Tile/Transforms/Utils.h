//===- Utils.h - Rewrites that several passes share -------------*- C++ -*-===//

#ifndef ATTN_DIALECT_TILE_TRANSFORMS_UTILS_H
#define ATTN_DIALECT_TILE_TRANSFORMS_UTILS_H

#include "attn/Dialect/Tile/IR/Tile.h"

namespace mlir::attn_tile {

/// Replaces `mask` by a map, for a tile that is known to be an edge tile.
MapOp applyMask(MaskOp mask);

/// Replaces each mask within `root` by a map under an `scf.if`.
void expandMasks(Operation *root);

/// Erases the ops within `root` that have neither uses nor effects.
void eraseDeadOps(Operation *root);

} // namespace mlir::attn_tile

#endif // ATTN_DIALECT_TILE_TRANSFORMS_UTILS_H
