//===- TileLocator.cpp - The elements of a tile in its buffer -------------===//

#include "TileLocator.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::attn;

TileLocator::TileLocator(ThreadBuilder &b, attn_tile::AccessOpInterface access,
                         Value memref, ArrayRef<ValueRange> indices,
                         ValueRange gather, Value rowBegin, Value rowEnd)
    : b(b), access(access), memref(memref), gather(gather),
      rowBegin(b.wrap(rowBegin)), rowEnd(b.wrap(rowEnd)),
      origin(b.frame.getAddress(b, memref)) {
  for (int64_t dimension : llvm::seq(std::ssize(indices))) {
    Scalar index = b.wrap(indices[dimension].front());
    // A column may start before its buffer, with rows that are left out.
    bool isSigned = !access.hasColumnDim() && !matchPattern(rowBegin, m_Zero());
    if (dimension == 1 && access.getWrap())
      firstSlot = index;
    else
      origin = origin + (isSigned ? index.toI64() : index.zeroExtend()) *
                            getStride(dimension);
  }
}

// The sum is ordered so that a thread's elements share all but the last terms.
Place TileLocator::locate(Position row, Position column) {
  if (access.getTransposed())
    std::swap(row, column);
  Place place{origin, b.i1(true)};
  Scalar rowStep = b.i64(0), columnStep = rowStep;
  addColumn(column, place, columnStep);
  addRow(row, place, rowStep);
  if (!column.isAlwaysBelow(access.getCoveredColumns()))
    place.isPresent =
        place.isPresent & (column.get() < access.getCoveredColumns());
  return {place.address + rowStep + columnStep, place.isPresent};
}

void TileLocator::addCoordinate(int64_t dimension, Position coordinate,
                                Place &place, Scalar &step) {
  place.address =
      place.address + coordinate.base.zeroExtend() * getStride(dimension);
  step = step + getStride(dimension) * coordinate.offset;
}

void TileLocator::addColumn(Position column, Place &place, Scalar &step) {
  ArrayRef<int64_t> box = access.getBox();
  int64_t outermost = std::ssize(access.getRowBox());
  for (int64_t dimension :
       llvm::reverse(llvm::seq(outermost, std::ssize(box)))) {
    Position coordinate = column;
    if (dimension > outermost)
      std::tie(column, coordinate) = column.divide(b, box[dimension]);
    addCoordinate(dimension, coordinate, place, step);
  }
}

void TileLocator::addRow(Position row, Place &place, Scalar &step) {
  place.isPresent = row.base < rowEnd - row.offset;
  if (!matchPattern(rowBegin, m_Zero()))
    place.isPresent = place.isPresent & (row.base >= rowBegin - row.offset);
  if (!row.isAlwaysBelow(access.getCoveredRows()))
    place.isPresent = place.isPresent & (row.get() < access.getCoveredRows());

  ArrayRef<int64_t> box = access.getRowBox();
  Position number = row;
  if (access.getWrap()) {
    int64_t slots = access.getMemref().getType().getDimSize(1);
    // A thread's rows share one division.
    Scalar slot = (firstSlot + row.base) % slots + row.offset % slots;
    addCoordinate(1, {(slot < slots).select(slot, slot - slots), slots}, place,
                  step);
    number = row.divide(b, box[1]).first;
  } else {
    int64_t outermost =
        llvm::find_if(box, [](int64_t extent) { return extent > 1; }) -
        box.begin();
    for (int64_t dimension :
         llvm::reverse(llvm::seq(outermost, std::ssize(box)))) {
      Position coordinate = number;
      if (dimension > outermost || !gather.empty())
        std::tie(number, coordinate) = number.divide(b, box[dimension]);
      addCoordinate(dimension, coordinate, place, step);
    }
  }
  if (gather.empty())
    return;

  auto &indices = number.bound == 1 ? gatherIndices[{Value(), number.offset}]
                                    : gatherIndices[{row.base, row.offset}];
  while (std::ssize(indices) < access.getGather().getType().getDimSize(1))
    indices.push_back(getGatherIndex(number, std::ssize(indices)));
  for (int64_t dimension : llvm::seq(std::ssize(indices))) {
    Scalar index = indices[dimension];
    place.isPresent =
        place.isPresent &
        index.below(b.frame.getSize(b, memref, dimension).toI32());
    place.address = place.address + index.zeroExtend() * getStride(dimension);
  }
}

Scalar TileLocator::getGatherIndex(Position box, int64_t dimension) {
  ShapedType type = access.getGather().getType();
  if (type.getDimSize(0) == 1)
    return b.wrap(gather[dimension]);
  return askLanes(b, gather, type.getDimSize(1), box, dimension);
}

Scalar attn::askLanes(ScalarBuilder &b, ValueRange tile, int64_t columns,
                      Position row, int64_t column) {
  int64_t holders = std::ssize(tile) / columns;
  auto [holder, lane] = row.divide(b, kWarpSize);
  Scalar element =
      b.wrap(arith::ConstantOp::create(b, b.getZeroAttr(tile[0].getType())));
  for (int64_t choice = 0;
       choice < std::min(holder.bound, holders - holder.offset); ++choice)
    element = holder.base.equals(choice).select(
        ptx::shuffleFrom(b, tile[(holder.offset + choice) * columns + column],
                         lane.get()),
        element);
  return element;
}
