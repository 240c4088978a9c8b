//===- TileAccess.cpp - What the ops that address a tile share ------------===//

#include "attn/Dialect/Tile/IR/Tile.h"

using namespace mlir;
using namespace mlir::attn_tile;

Access AccessOpInterface::getAccess() {
  return {getMemref(),     getIndices(),
          getGather(),     SmallVector<int64_t>(getBox()),
          getRowBegin(),   getRowEnd(),
          getTransposed(), getWrap(),
          getColumnDims(), getRecordAttr(),
          getTail()};
}

SmallVector<Value *> Access::getPlace() {
  SmallVector<Value *> operands = {&rowBegin, &rowEnd};
  llvm::append_range(operands, llvm::make_pointer_range(indices));
  if (gather)
    operands.push_back(&gather);
  return operands;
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
  bool movesTwice = gather && gather.getType().getDimSize(1) == 2 &&
                    !access.getWrap() && box.size() > 1 && box[1] == 1;
  if (gather && ((gather.getType().getDimSize(1) != 1 && !movesTwice) ||
                 access.getBox().front() != 1))
    return access.emitOpError(
        "gathers by one column or two, of boxes whose extents there are 1");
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

static LogicalResult verifyRecords(AccessOpInterface access) {
  ShapedType tile = access.getTileType();
  attn::RecordAttr record = access.getRecordAttr();
  if (isa<StoreOp>(access) || access.getTransposed() ||
      access.getColumnDims() != 1 || tile.getElementTypeBitWidth() != 16 ||
      tile.getDimSize(1) != record.getColumns() ||
      access.getCoveredRows() != tile.getDimSize(0) ||
      access.getBox().back() != access.getMemref().getType().getShape().back())
    return access.emitOpError(
        "reads whole records, into a 16-bit tile that they fill");
  return record.verifyBuffers(access, access.getMemref(), access.getTail());
}

attn::FieldAttr LoadOp::getPacking() {
  return getPacked() && getRecord()
             ? getRecordAttr().getBlocks(getMemref(), getTail())
             : nullptr;
}

LogicalResult LoadOp::verify() {
  attn::FieldAttr packing = getPacking();
  if (getPacked() &&
      !(packing && packing.widensExactlyTo(getType().getElementType())))
    return emitOpError("can pack only block-scaled records that its elements "
                       "hold exactly, with a multiple of 4 scales");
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
  if (access.getRecordAttr())
    return failure(failed(verifyRecords(access)) ||
                   failed(verifyGather(access)));
  if (access.getTail())
    return op->emitOpError("takes a tail only with records");
  bool storesBytes = isa<StoreOp>(op) && tile.getElementType().isInteger(32) &&
                     memory.getElementType().isInteger(8);
  if (tile.getElementType() != memory.getElementType() && !storesBytes)
    return op->emitOpError("tile and buffer must have one element type");
  if (access.getCoveredRows() > tile.getDimSize(access.getTransposed()) ||
      access.getCoveredColumns() > tile.getDimSize(!access.getTransposed()))
    return op->emitOpError("the boxes overflow the tile");
  if (access.hasColumnDim() && access.getCoveredColumns() % 8 != 0)
    return op->emitOpError("columns must be a multiple of 8");
  return verifyGather(access);
}
