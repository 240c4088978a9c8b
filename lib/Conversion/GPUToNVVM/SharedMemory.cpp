//===- SharedMemory.cpp - Buffers, their swizzle, reads and writes --------===//

#include "Patterns.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn_gpu;

namespace {
/// `start + (column ^ swizzle) + offset`.
struct SwizzledAddress {
  Scalar start, column, swizzle;
  int64_t offset;
};
} // namespace

// A panel's 16-byte chunks are permuted as the hardware's own swizzles do it:
// the number of each 128-byte line is XORed into the numbers of its chunks.
static SwizzledAddress locateSwizzled(ScalarBuilder &b, BufferType type,
                                      Position row, Position column) {
  int64_t pitch = type.getPitch();
  auto [panel, inPanel] = column.divide(b, type.getPanelColumns());
  // The pattern repeats every 8 rows, so whole groups of them only add.
  Scalar line = (row.base + row.offset % 8) * pitch, start = line;
  if (type.getInterleaved())
    start = start + line / (8 * pitch) * (type.getGroupStride() - 8 * pitch);
  return {start + panel.base * type.getPanelStride(),
          countBytes(inPanel.get(), type.getElementType()),
          line / 128 % (pitch / 16) * 16,
          row.offset / 8 * type.getGroupStride() +
              panel.offset * type.getPanelStride()};
}

Scalar attn::getSharedAddress(ScalarBuilder &b, BufferType type, Value buffer,
                              Position row, Position column) {
  int64_t pitch = type.getPitch();
  if (!type.isSwizzled())
    return row.base * pitch + column.base * 4 + buffer +
           (row.offset * pitch + column.offset * 4);
  SwizzledAddress at = locateSwizzled(b, type, row, column);
  return at.start + (at.column ^ at.swizzle) + buffer + at.offset;
}

Scalar attn::getScaleAddress(ScalarBuilder &b, BufferType type, Value buffer,
                             Position row, Position scale) {
  int64_t count = type.getPacking().getScales().getCount();
  return row.base * count + scale.base + buffer +
         (type.getCodes().getBytes() + row.offset * count + scale.offset);
}

Scalar attn::getOpaqueSharedAddress(ScalarBuilder &b, BufferType type,
                                    Value buffer, Position row,
                                    Position column) {
  SwizzledAddress at = locateSwizzled(b, type, row, column);
  // A panel of one chunk has no column, so take a zero that no compiler knows.
  if (type.getPitch() == kVectorBytes) {
    Scalar block = b.wrap(NVVM::BlockIdXOp::create(b, b.getI32Type()));
    Value blocks = NVVM::GridDimXOp::create(b, b.getI32Type());
    at.column = (block - blocks + 1).max(0);
  }
  return ((at.start + at.swizzle + buffer) ^ at.column) + at.offset;
}

Scalar attn::getOwnPart(ThreadBuilder &b, BufferType type, Value buffer,
                        const Distribution &acc, bool transposed) {
  int64_t extent = acc.columns.getPartExtent();
  int64_t bytes = transposed
                      ? extent / 8 * type.getGroupStride()
                      : extent / type.getPanelColumns() * type.getPanelStride();
  return b.wrap(b.frame.getWarp()) / acc.columns.partWarps % acc.columns.parts *
             bytes +
         buffer;
}

static Values lowerScratch(ThreadBuilder &b, ScratchOp op,
                           Converted<ScratchOp>) {
  return {b.wrap(b.frame.getSharedBase()) + op.getOffsetAttr().getInt()};
}

static Values lowerPick(ThreadBuilder &b, PickOp op,
                        Converted<PickOp> operands) {
  return {b.wrap(operands.getIndex().front()) * op.getType().getBytes() +
          operands.getStack().front()};
}

/// Calls `visit` for each run of adjacent columns, with its first register.
static void
forEachVector(ThreadBuilder &b, const Distribution &tile,
              function_ref<void(Position, Position, int64_t, int64_t)> visit) {
  int64_t width =
      std::min({tile.columns.vector, tile.columns.extent, 4 * tile.packing});
  for (int64_t row : llvm::seq(tile.rows.getCount()))
    for (int64_t column = 0; column < tile.columns.getCount(); column += width)
      visit(tile.rows.getPosition(b, row), tile.columns.getPosition(b, column),
            tile.getRegister(row, column), width);
}

/// The same with the run's `values`, but for each element of the tile only
/// once.
static void
forEachOwnVector(ThreadBuilder &b, Type type, ValueRange values,
                 function_ref<void(Position, Position, ValueRange)> visit) {
  Distribution tile(type);
  OpBuilder::InsertionGuard guard(b);
  Scalar isFirst = tile.rows.isFirstCopy(b);
  b.enterIf(isFirst & tile.columns.isFirstCopy(b));
  forEachVector(
      b, tile,
      [&](Position row, Position column, int64_t first, int64_t width) {
        OpBuilder::InsertionGuard guard(b);
        if (!row.isAlwaysBelow(tile.rows.extent))
          b.enterIf(row.get() < tile.rows.extent);
        visit(row, column, values.slice(first, width / tile.packing));
      });
}

static Values lowerWrite(ThreadBuilder &b, WriteOp op,
                         Converted<WriteOp> operands) {
  auto write = [&](Position row, Position column, ValueRange run) {
    ptx::storeShared(b,
                     getSharedAddress(b, op.getBuffer().getType(),
                                      operands.getBuffer().front(), row,
                                      column),
                     run);
  };
  forEachOwnVector(b, op.getValue().getType(), operands.getValue(), write);
  return {};
}

static Values lowerSend(ThreadBuilder &b, SendOp op,
                        Converted<SendOp> operands) {
  Value signal = operands.getSignal().front();
  int64_t bytes = 0;
  for (size_t number : llvm::seq(op.getTiles().size())) {
    auto stack = cast<StackType>(op.getInboxes()[number].getType());
    BufferType share = stack.getBuffer();
    bytes += 4 * stack.getSize() * share.getRows() * share.getColumns();
    Scalar own = b.frame.getBlockInCluster(b) * share.getBytes() +
                 operands.getInboxes()[number].front();
    auto send = [&](Position row, Position column, ValueRange run) {
      auto [block, inShare] = column.divide(b, share.getColumns());
      Scalar address = getSharedAddress(b, share, own, row, inShare);
      if (share.getColumns() > 1)
        return ptx::send(b, block.get(), address, run, signal);
      for (int64_t each : llvm::seq(stack.getSize()))
        ptx::send(b, b.i32(each), address, run, signal);
    };
    forEachOwnVector(b, op.getTiles()[number].getType(),
                     operands.getTiles()[number], send);
  }
  OpBuilder::InsertionGuard guard(b);
  b.enterIf(b.getThread().equals(0));
  ptx::expectBytes(b, signal, bytes);
  return {};
}

static Values lowerRead(ThreadBuilder &b, ReadOp op,
                        Converted<ReadOp> operands) {
  Distribution tile(op.getType());
  Values results;
  forEachVector(
      b, tile, [&](Position row, Position column, int64_t, int64_t width) {
        // Nothing stores what a thread holds beyond the last row.
        if (!row.isAlwaysBelow(tile.rows.extent))
          row = {row.get().min(tile.rows.extent - 1), tile.rows.extent};
        results.append(ptx::loadShared(
            b,
            getSharedAddress(b, BufferType::get(op.getType()),
                             operands.getBuffer().front(), row, column),
            b.getF32Type(), width));
      });
  return results;
}

static Values lowerPut(ThreadBuilder &b, PutOp op, Converted<PutOp> operands) {
  OpBuilder::InsertionGuard guard(b);
  b.enterIf(ptx::getLane(b).equals(0));
  ptx::storeShared(b, b.wrap(operands.getBuffer().front()) + 4 * op.getRow(),
                   operands.getValue());
  return {};
}

/// Only the lane that later arrives at the ring's barrier reads. The shuffle
/// also shows ptxas that the warp agrees on the value.
static Values lowerGet(ThreadBuilder &b, GetOp op, Converted<GetOp> operands) {
  Value address = b.wrap(operands.getBuffer().front()) + 4 * op.getRow();
  Value number = ptx::loadSharedIf(b, address, ptx::getLane(b).equals(0));
  return {ptx::shuffleFrom(b, number, b.i32(0))};
}

void attn::addSharedMemoryLowerings(Lowerings &lowerings) {
  lowerings.add(lowerPut);
  lowerings.add(lowerGet);
  lowerings.add(lowerScratch);
  lowerings.add(lowerPick);
  lowerings.add(lowerWrite);
  lowerings.add(lowerRead);
  lowerings.add(lowerSend);
}
