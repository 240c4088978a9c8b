//===- Widen.cpp - From an 8-bit or packed buffer to a 16-bit one ---------===//
//
// Each thread turns 16 columns into 32 bytes at a time. Eight neighbouring
// lanes take the same columns of eight rows, which the swizzles of both buffers
// spread over all banks.
//
//===----------------------------------------------------------------------===//

#include "Blocks.h"

#include <numeric>

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn_gpu;

static constexpr int64_t kChunkColumns = 16;
/// Loads run ahead by so many registers of codes.
static constexpr int64_t kLookahead = 8;

namespace {
/// The way from a thread's first chunk to another. It is made of whole groups
/// of rows and whole panels, so it leaves the swizzle alone.
struct Step {
  int64_t rows, columns;

  int64_t getBytes(BufferType type) const {
    return rows / 8 * type.getGroupStride() +
           columns / type.getPanelColumns() * type.getPanelStride();
  }

  /// Of 4-bit codes, a step may be half a panel.
  Scalar moveInCodes(Scalar address, BufferType type) const {
    BufferType codes = type.getCodes();
    int64_t bytes = columns * type.getStoredBits() / 8;
    return (address ^ (bytes % codes.getPanelColumns())) +
           Step{rows, bytes}.getBytes(codes);
  }
};
} // namespace

/// `chunk` is the registers of 16 codes and then, if `from` is packed, their
/// scale. Stores them as 16-bit elements, 16 bytes at a time.
static void widenChunk(ThreadBuilder &b, BufferType from, Type element,
                       ArrayRef<Value> chunk,
                       function_ref<void(int64_t half, ValueRange)> store) {
  Value scales;
  if (from.getPacking()) {
    Scalar scale = b.wrap(chunk.consume_back()).toI32();
    scales = widenScales(b, ptx::permuteBytes(b, scale, scale, {}), from)[0];
  }
  for (int64_t half : {0, 1}) {
    Values pairs;
    for (Value codes : chunk.slice(half * chunk.size() / 2, chunk.size() / 2))
      pairs.append(scales
                       ? widenCodes(b, codes, scales, from, Pairing::Neighbours)
                       : widenBytes(b, codes, from.getElementType(), element));
    store(half, pairs);
  }
}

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

  FieldAttr packing = from.getPacking();
  int64_t bits = from.getStoredBits(), words = kChunkColumns * bits / 32;
  Value buffer = operands.getFrom().front();

  // LLVM would take these sums apart, and keep each part in a register.
  Values starts = ptx::pin(
      b, {getSharedAddress(b, from.getCodes(), buffer, row,
                           column.divide(b, 8 / bits).first),
          getSharedAddress(b, to, operands.getTo().front(), row, column)});
  Scalar source = b.wrap(starts[0]), target = b.wrap(starts[1]);
  Scalar scales;
  if (packing)
    scales = b.wrap(
        ptx::pin(b, getScaleAddress(b, from, buffer, row,
                                    column.divide(b, packing.getGroup()).first))
            .front());
  int64_t span = across * kChunkColumns, unrolled = from.getRows();
  // Given all chunks of wide rows at once, ptxas runs out of registers.
  if (span < from.getColumns() || from.getRows() % period != 0) {
    Scalar first = b.enterRolledLoop(from.getRows(), period);
    source = source + first * (from.getCodes().getGroupStride() / 8);
    if (packing)
      scales = scales + first * packing.getScales().getCount();
    target = target + first * (to.getGroupStride() / 8);
    unrolled = period;
    if (from.getRows() % period != 0)
      b.enterIf(first + row.base < from.getRows());
  }
  SmallVector<Step> steps;
  for (int64_t down = 0; down < unrolled; down += period)
    for (int64_t along = 0; along < from.getColumns(); along += span)
      steps.push_back({down, along});

  auto load = [&](Step step) {
    Values chunk = ptx::loadShared(b, step.moveInCodes(source, from),
                                   b.getI32Type(), words);
    if (packing)
      chunk.append(
          ptx::loadShared(b,
                          scales + (step.rows * packing.getScales().getCount() +
                                    step.columns / packing.getGroup()),
                          b.getI8Type(), 1));
    return chunk;
  };
  SmallVector<Values> loaded;
  for (auto [index, step] : llvm::enumerate(steps)) {
    for (Step next : ArrayRef(steps)
                         .take_front(index + 1 + kLookahead / words)
                         .drop_front(loaded.size()))
      loaded.push_back(load(next));
    widenChunk(b, from, to.getElementType(), loaded[index],
               [&](int64_t half, ValueRange pairs) {
                 ptx::storeShared(b, (target ^ (16 * half)) + step.getBytes(to),
                                  pairs);
               });
  }
  return {};
}

void attn::addWidenLowering(Lowerings &lowerings) { lowerings.add(lowerWiden); }
