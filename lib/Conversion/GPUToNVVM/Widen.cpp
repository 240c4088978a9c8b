//===- Widen.cpp - From an 8-bit buffer to a 16-bit one -------------------===//
//
// Each thread turns 16 bytes into 32 at a time. Eight neighbouring lanes take
// the same columns of eight rows, which the swizzles of both buffers spread
// over all banks.
//
//===----------------------------------------------------------------------===//

#include "Bytes.h"

#include <numeric>

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn_gpu;

static constexpr int64_t kChunkColumns = 16;
/// Loads run this many chunks ahead. Each takes four registers.
static constexpr size_t kLookahead = 2;

namespace {
/// The way from a thread's first chunk to another. It is made of whole groups
/// of rows and whole panels, so it leaves the swizzle alone.
struct Step {
  int64_t rows, columns;

  int64_t getBytes(BufferType type) const {
    return rows / 8 * type.getGroupStride() +
           columns / type.getPanelColumns() * type.getPanelStride();
  }
};
} // namespace

static Values lowerWiden(ThreadBuilder &b, WidenOp op,
                         Converted<WidenOp> operands) {
  BufferType from = op.getFrom().getType(), to = op.getTo().getType();
  int64_t threads = getTeamWarps(op) * kWarpSize;
  int64_t across = std::gcd(from.getColumns() / kChunkColumns, 8);
  int64_t period = threads / across;
  Scalar thread = b.getThread() % threads;
  Position row{thread % 8 + thread / (8 * across) * 8, period};
  Position column{thread / 8 % across * kChunkColumns,
                  (across - 1) * kChunkColumns + 1};

  // LLVM would take these sums apart, and keep each part in a register.
  Values starts = ptx::pin(
      b, {getSharedAddress(b, from, operands.getFrom().front(), row, column),
          getSharedAddress(b, to, operands.getTo().front(), row, column)});
  Scalar source = b.wrap(starts[0]), target = b.wrap(starts[1]);
  int64_t span = across * kChunkColumns, unrolled = from.getRows();
  // Given all chunks of wide rows at once, ptxas runs out of registers.
  if (span < from.getColumns() || from.getRows() % period != 0) {
    Scalar first = b.enterRolledLoop(from.getRows(), period);
    source = source + first * (from.getGroupStride() / 8);
    target = target + first * (to.getGroupStride() / 8);
    unrolled = period;
    if (from.getRows() % period != 0)
      b.enterIf(first + row.base < from.getRows());
  }
  SmallVector<Step> steps;
  for (int64_t down = 0; down < unrolled; down += period)
    for (int64_t along = 0; along < from.getColumns(); along += span)
      steps.push_back({down, along});

  SmallVector<Values> loaded;
  for (auto [index, step] : llvm::enumerate(steps)) {
    for (Step next : ArrayRef(steps)
                         .take_front(index + 1 + kLookahead)
                         .drop_front(loaded.size()))
      loaded.push_back(
          ptx::loadShared(b, source + next.getBytes(from), b.getI32Type(), 4));
    for (int64_t half : {0, 1}) {
      Values pairs;
      for (Value bytes : ArrayRef(loaded[index]).slice(2 * half, 2))
        pairs.append(
            widenBytes(b, bytes, from.getElementType(), to.getElementType()));
      ptx::storeShared(b, (target ^ (16 * half)) + step.getBytes(to), pairs);
    }
  }
  return {};
}

void attn::addWidenLowering(Lowerings &lowerings) { lowerings.add(lowerWiden); }
