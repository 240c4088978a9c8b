//===- TileAccess.cpp - What the ops that address a tile share ------------===//

#include "attn/Dialect/Tile/IR/Tile.h"

using namespace mlir;
using namespace mlir::attn_tile;

Access AccessOpInterface::getAccess() {
  return {getMemref(),     getIndices(),
          getGather(),     SmallVector<int64_t>(getBox()),
          getRowBegin(),   getRowEnd(),
          getTransposed(), getWrap(),
          getColumnDims()};
}

int64_t AccessOpInterface::getAdjacentColumns() {
  return hasColumnDim() && getMemref().getType().isLastDimUnitStride()
             ? getBox().back()
             : 1;
}

int64_t AccessOpInterface::getAdjacentRows() {
  SmallVector<int64_t> strides =
      getMemref().getType().getStridesAndOffset().first;
  for (auto [extent, stride] :
       llvm::reverse(llvm::to_vector(llvm::zip(getRowBox(), strides))))
    if (extent > 1)
      return stride == 1 ? extent : 1;
  return 1;
}

static LogicalResult verifyGather(AccessOpInterface access) {
  ArrayRef<int64_t> box = access.getRowBox();
  auto gather = access.getGather();
  bool scatters = gather && gather.getType().getDimSize(1) == 2 &&
                  isa<StoreOp>(access) && !access.getWrap() && box.size() > 1 &&
                  box[1] == 1;
  if (gather && ((gather.getType().getDimSize(1) != 1 && !scatters) ||
                 access.getBox().front() != 1))
    return access.emitOpError(
        "gathers by one column, of boxes whose first extent is 1");
  if (!access.getWrap())
    return success();
  MemRefType memory = access.getMemref().getType();
  if (!gather || box.size() < 2 || box[1] != access.getRowsPerBox() ||
      memory.isDynamicDim(1) || memory.getDimSize(1) < 1 ||
      memory.getDimSize(1) % box[1] != 0)
    return access.emitOpError("wraps gathered boxes whose rows run along the "
                              "second dimension, and divide its static extent");
  return success();
}

LogicalResult attn_tile::detail::verifyAccess(Operation *op) {
  auto access = cast<AccessOpInterface>(op);
  MemRefType memory = access.getMemref().getType();
  ShapedType tile = access.getTileType();
  ArrayRef<int64_t> box = access.getBox();
  if (box.empty() || std::ssize(box) != memory.getRank() ||
      access.getIndices().size() != box.size() || *llvm::min_element(box) < 1)
    return op->emitOpError(
        "needs an index and a positive box extent for each dimension");
  if (access.getColumnDims() < 1 || access.getColumnDims() > box.size())
    return op->emitOpError("column_dims must be from 1 to the buffer's rank");
  if (tile.getElementType() != memory.getElementType())
    return op->emitOpError("tile and buffer must have one element type");
  if (access.getCoveredRows() > tile.getDimSize(access.getTransposed()) ||
      access.getCoveredColumns() > tile.getDimSize(!access.getTransposed()))
    return op->emitOpError("the boxes overflow the tile");
  if (access.hasColumnDim() && access.getCoveredColumns() % 8 != 0)
    return op->emitOpError("columns must be a multiple of 8");
  return verifyGather(access);
}
