//===- AsyncCopy.cpp - Tiles into shared memory, by their team's threads --===//
//
// A chunk is what one thread moves at once: up to 16 bytes of a row of the
// buffer. In a transposed copy, the range of rows to be read therefore begins
// and ends inside chunks.
//
//===----------------------------------------------------------------------===//

#include "TileLocator.h"
#include "mlir/IR/Matchers.h"

#include <numeric>

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn_gpu;

/// The least that `cp.async` moves.
static constexpr int64_t kSmallestChunkBytes = 4;

namespace {
class CopyLowering {
public:
  CopyLowering(ThreadBuilder &b, CopyOp op, Converted<CopyOp> operands)
      : b(b), op(op), operands(operands),
        type(op.getBuffer().getType().getCodes()),
        element(type.getElementType()), chunk(getVectorWidth(op)),
        condition(op.getCondition() ? operands.getCondition().front()
                                    : Value()) {}

  void lower() {
    if (countBytes(chunk, element) < kSmallestChunkBytes)
      return copyByElements();
    Scalar rowBegin = b.wrap(operands.getRowBegin().front());
    if (!op.getTransposed() || matchPattern(rowBegin, m_Zero()))
      return copyByChunks();
    // cp.async can put zeros in a chunk's end, but not in its start.
    b.enterElse(rowBegin.max(0) % chunk > 0, [&] { copyByElements(); });
    copyByChunks();
  }

private:
  /// Neighbouring threads take chunks that are neighbours in global memory:
  /// those of a row of a panel, and then those of the next rows.
  void copyByChunks() {
    bool isPacked = type.getPanelColumns() == chunk;
    int64_t across = isPacked ? std::gcd(type.getColumns() / chunk, 4)
                              : std::gcd(type.getPanelColumns() / chunk, 8);
    int64_t down = kWarpSize / across;
    Axis rows{.extent = type.getRows(),
              .lanes = down,
              .laneStride = isPacked ? 1 : across,
              .warps = op.getWarpsAttr().getInt()};
    Axis columns{.extent = type.getColumns(),
                 .vector = chunk,
                 .lanes = across,
                 .laneStride = isPacked ? down : 1};
    Position firstRow = rows.getPosition(b, 0);
    Position firstColumn = columns.getPosition(b, 0);

    TileLocator locator(b, op, operands);
    auto copyRow = [&](Position row) {
      SmallVector<std::pair<Position, Place>> chunks;
      for (int64_t at = 0; at < columns.extent; at += columns.getPeriod())
        chunks.emplace_back(firstColumn + at,
                            locator.locate(row, firstColumn + at));
      OpBuilder::InsertionGuard guard(b);
      if (!row.isAlwaysBelow(rows.extent))
        b.enterIf(row.get() < rows.extent);
      for (auto [column, from] : chunks)
        copyChunk(row, column, from);
    };
    // A helper warp has few registers, and copies like this only at the edges.
    if (b.frame.hasRoles() && op.getWarps() == 1) {
      Scalar first = b.enterRolledLoop(rows.extent, rows.getPeriod());
      copyRow({firstRow.base + first, rows.getCount() * rows.getPeriod()});
      return;
    }
    for (int64_t index : llvm::seq(rows.getCount()))
      copyRow(firstRow + index * rows.getPeriod());
  }

  void copyChunk(Position row, Position column, const Place &from) {
    Scalar elements = b.i32(chunk);
    if (op.getTransposed())
      elements =
          (b.wrap(operands.getRowEnd().front()) - column.get()).min(chunk);
    // ptxas miscompiles a cache hint unless the address can be made opaque.
    bool streaming = op.getStreaming() && type.isSwizzled() &&
                     countBytes(chunk, element) == kVectorBytes;
    Value to = (streaming ? getOpaqueSharedAddress : getSharedAddress)(
        b, type, operands.getBuffer().front(), row, column);
    ptx::copyAsync(b, to, from.address, countBytes(chunk, element),
                   from.isPresent.select(countBytes(elements, element), 0),
                   condition, streaming);
  }

  /// Assumes nothing of strides or alignment, and is done when it returns.
  void copyByElements() {
    if (condition)
      b.enterIf(condition);
    int64_t width = countElements(kVectorBytes, element),
            perWord = countElements(4, element);
    int64_t threads = kWarpSize * op.getWarpsAttr().getInt();
    int64_t chunks = type.getRows() * type.getColumns() / width;
    TileLocator locator(b, op, operands);
    Scalar thread = b.getThread() % threads;
    Scalar number = b.enterRolledLoop(chunks, threads) + thread;
    Position row{number % type.getRows(), type.getRows()};
    Position column{number / type.getRows() * width,
                    (chunks + threads) * width};

    Values elements;
    for (int64_t offset : llvm::seq(width)) {
      Place from = locator.locate(row, column + offset);
      elements.append(ptx::loadGlobal(b, from.address,
                                      b.getIntegerType(getBits(element)), 1,
                                      from.isPresent));
    }
    Values words;
    for (int64_t first = 0; first < width; first += perWord)
      words.push_back(
          ptx::packWord(b, ArrayRef(elements).slice(first, perWord)));
    b.enterIf(number < chunks);
    ptx::storeShared(
        b, getSharedAddress(b, type, operands.getBuffer().front(), row, column),
        words);
  }

  ThreadBuilder &b;
  CopyOp op;
  Converted<CopyOp> operands;
  BufferType type;
  Type element;
  /// In elements.
  int64_t chunk;
  /// May be null.
  Value condition;
};
} // namespace

/// Each lane takes a row.
void attn::copyScales(ThreadBuilder &b, TileLocator tail, BufferType type,
                      Value buffer, int64_t warps, Value condition) {
  int64_t count = type.getPacking().getScales().getCount();
  int64_t width = getScalesWidth(type.getPacking());
  Axis rows{.extent = type.getRows(), .lanes = kWarpSize, .warps = warps};
  auto copyRow = [&](Position row) {
    Place from = tail.locate(row, {b.i32(0), 1});
    OpBuilder::InsertionGuard guard(b);
    if (!row.isAlwaysBelow(rows.extent))
      b.enterIf(row.get() < rows.extent);
    for (int64_t at = 0; at < count; at += width)
      ptx::copyAsync(b,
                     getScaleAddress(b, type, buffer, row, {b.i32(0), 1, at}),
                     from.address + at, width,
                     from.isPresent.select(b.i32(width), 0), condition,
                     /*evictFirst=*/false);
  };
  OpBuilder::InsertionGuard guard(b);
  if (b.frame.hasRoles()) {
    Scalar first = b.enterRolledLoop(rows.extent, rows.getPeriod());
    return copyRow({rows.getPosition(b, 0).base + first,
                    rows.getCount() * rows.getPeriod()});
  }
  for (int64_t index : llvm::seq(rows.getCount()))
    copyRow(rows.getPosition(b, index));
}

static Values lowerCopy(ThreadBuilder &b, CopyOp op,
                        Converted<CopyOp> operands) {
  BufferType type = op.getBuffer().getType();
  if (type.getPacking())
    copyScales(b, TileLocator(b, op, operands, op.getTail()), type,
               operands.getBuffer().front(), op.getWarpsAttr().getInt(),
               op.getCondition() ? operands.getCondition().front() : Value());
  if (op.getRecord() && !type.getPacking())
    copyRecords(b, op, operands);
  else
    CopyLowering(b, op, operands).lower();
  return {};
}

void attn::addAsyncCopyLowering(Lowerings &lowerings) {
  lowerings.add(lowerCopy);
}
