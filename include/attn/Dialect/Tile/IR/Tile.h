//===- Tile.h - The attn_tile dialect ---------------------------*- C++ -*-===//

#ifndef ATTN_DIALECT_TILE_IR_TILE_H
#define ATTN_DIALECT_TILE_IR_TILE_H

#include "attn/Dialect/Attn/IR/Attn.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"

namespace mlir::attn_tile {

/// The operands that loads and stores share.
struct Access {
  Value memref;
  SmallVector<Value> indices;
  Value gather;
  SmallVector<int64_t> box;
  Value rowBegin;
  Value rowEnd;
  bool transposed = false;
  bool wrap = false;
  uint64_t columnDims = 1;
  attn::RecordAttr record = {};
  Value tail = {};

  /// The operands that say where in the buffer the tile lies.
  SmallVector<Value *> getPlace();
};

/// Checks the shapes of `acc + lhs * rhs`.
LogicalResult verifyProduct(Operation *op, ShapedType lhs, ShapedType rhs,
                            ShapedType acc, bool transposed);

namespace detail {
LogicalResult verifyAccess(Operation *op);
} // namespace detail

} // namespace mlir::attn_tile

#include "attn/Dialect/Tile/IR/TileDialect.h.inc"
#include "attn/Dialect/Tile/IR/TileEnums.h.inc"
#include "attn/Dialect/Tile/IR/TileInterfaces.h.inc"
#define GET_OP_CLASSES
#include "attn/Dialect/Tile/IR/TileOps.h.inc"

#endif // ATTN_DIALECT_TILE_IR_TILE_H
