//===- Widen.cpp - From an 8-bit buffer to a 16-bit one -------------------===//
//
// Each thread turns 16 bytes into 32 at a time. Eight neighbouring lanes take
// the same columns of eight rows, which the swizzles of both buffers spread
// over all banks.
//
//===----------------------------------------------------------------------===//

#include "Bytes.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

#include <numeric>

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn_gpu;

static constexpr int64_t kChunkColumns = 16;
/// Loads run this many chunks ahead. Each takes four registers.
static constexpr size_t kLookahead = 2;

static Values lowerWiden(ThreadBuilder &b, WidenOp op,
                         Converted<WidenOp> operands) {
  BufferType from = op.getFrom().getType(), to = op.getTo().getType();
  int64_t threads = getTeamWarps(op) * kWarpSize;
  int64_t across = std::gcd(from.getColumns() / kChunkColumns, threads / 16);
  int64_t period = threads / across;
  Scalar thread = ptx::getThread(b) % threads;
  Position row{thread % 8 + thread / (8 * across) * 8, period};
  Position column{thread / 8 % across * kChunkColumns,
                  (across - 1) * kChunkColumns + 1};

  auto widenRows = [&](int64_t first, int64_t end) {
    SmallVector<std::pair<Position, Position>> chunks;
    for (int64_t down = first; down < end; down += period)
      for (int64_t along = 0; along < from.getColumns();
           along += across * kChunkColumns)
        chunks.emplace_back(row + down, column + along);
    SmallVector<Values> loaded;
    for (auto [index, chunk] : llvm::enumerate(chunks)) {
      for (auto [nextRow, nextColumn] : ArrayRef(chunks)
                                            .take_front(index + 1 + kLookahead)
                                            .drop_front(loaded.size()))
        loaded.push_back(ptx::loadShared(
            b,
            getSharedAddress(b, from, operands.getFrom().front(), nextRow,
                             nextColumn),
            b.getI32Type(), 4));
      for (int64_t half : {0, 1}) {
        Values pairs;
        for (Value bytes : ArrayRef(loaded[index]).slice(2 * half, 2))
          pairs.append(
              widenBytes(b, bytes, from.getElementType(), to.getElementType()));
        ptx::storeShared(b,
                         getSharedAddress(b, to, operands.getTo().front(),
                                          chunk.first, chunk.second + 8 * half),
                         pairs);
      }
    }
  };
  int64_t whole = from.getRows() / period * period;
  widenRows(0, whole);
  if (whole < from.getRows()) {
    b.setInsertionPoint(
        scf::IfOp::create(b, row.base < from.getRows() - whole).thenYield());
    widenRows(whole, from.getRows());
  }
  return {};
}

void attn::addWidenLowering(Lowerings &lowerings) { lowerings.add(lowerWiden); }
