//===- SharedMemory.cpp - Buffers, their swizzle, reads and writes --------===//

#include "Patterns.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn_gpu;

// A panel's 16-byte chunks are permuted as the hardware's own swizzles do it:
// the number of each 128-byte line is XORed into the numbers of its chunks.
Scalar attn::getSharedAddress(ScalarBuilder &b, BufferType type, Value buffer,
                              Position row, Position column) {
  int64_t pitch = type.getPitch();
  if (!type.isSwizzled())
    return row.base * pitch + column.base * 4 + buffer +
           (row.offset * pitch + column.offset * 4);
  auto [panel, inPanel] = column.divide(b, type.getPanelColumns());
  // The pattern repeats every 8 rows, so whole groups of them only add.
  Scalar line = (row.base + row.offset % 8) * pitch;
  Scalar chunk = inPanel.get() * 2 ^ line / 128 % (pitch / 16) * 16;
  int64_t panelBytes = type.getRows() * pitch;
  return line + chunk + panel.base * panelBytes + buffer +
         (row.offset / 8 * 8 * pitch + panel.offset * panelBytes);
}

static Values lowerScratch(ThreadBuilder &b, ScratchOp op,
                           Converted<ScratchOp>) {
  return {b.wrap(b.frame.getSharedBase()) + op.getOffsetAttr().getInt()};
}

static Values lowerSlot(ThreadBuilder &b, SlotOp op,
                        Converted<SlotOp> operands) {
  return {b.wrap(operands.getIndex().front()) * op.getType().getBytes() +
          operands.getStack().front()};
}

/// Calls `visit` for each run of adjacent columns, with its first register.
static void
forEachVector(ScalarBuilder &b, const Distribution &tile,
              function_ref<void(Position, Position, int64_t, int64_t)> visit) {
  int64_t width = std::min(tile.columns.vector, tile.columns.extent);
  for (int64_t row : llvm::seq(tile.rows.getCount()))
    for (int64_t column = 0; column < tile.columns.getCount(); column += width)
      visit(tile.rows.getPosition(b, row), tile.columns.getPosition(b, column),
            tile.getRegister(row, column), width);
}

static Values lowerWrite(ThreadBuilder &b, WriteOp op,
                         Converted<WriteOp> operands) {
  Distribution tile(op.getValue().getType());
  OpBuilder::InsertionGuard guard(b);
  Scalar isFirst = tile.rows.isFirstCopy(b);
  b.setInsertionPoint(
      scf::IfOp::create(b, isFirst & tile.columns.isFirstCopy(b)).thenYield());
  forEachVector(
      b, tile,
      [&](Position row, Position column, int64_t first, int64_t width) {
        OpBuilder::InsertionGuard guard(b);
        if (!row.isAlwaysBelow(tile.rows.extent))
          b.setInsertionPoint(
              scf::IfOp::create(b, row.get() < tile.rows.extent).thenYield());
        ptx::storeShared(b,
                         getSharedAddress(b, op.getBuffer().getType(),
                                          operands.getBuffer().front(), row,
                                          column),
                         operands.getValue().slice(first, width));
      });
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
            getSharedAddress(b, op.getBuffer().getType(),
                             operands.getBuffer().front(), row, column),
            width));
      });
  return results;
}

void attn::addSharedMemoryLowerings(Lowerings &lowerings) {
  lowerings.add(lowerScratch);
  lowerings.add(lowerSlot);
  lowerings.add(lowerWrite);
  lowerings.add(lowerRead);
}
