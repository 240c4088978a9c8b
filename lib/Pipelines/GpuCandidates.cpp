//===- GpuCandidates.cpp - The schedules worth trying on a GPU ------------===//

#include "Candidates.h"

#include <cmath>

using namespace mlir;
using namespace mlir::attn;

/// Of a thread's 255 registers, those that tiles may take.
static constexpr int64_t kTileRegisters = 200;

/// What one block must keep in flight for the blocks of an H100, one to each
/// processor, to saturate its memory.
static constexpr double kSaturatingBytes = 64 * 1024;

namespace {
class Ranking {
public:
  explicit Ranking(AttentionOpInterface op)
      : keyDim(op.getKeys().getType().getDim()),
        valueDim(op.getValues().getType().getDim()),
        rows(op.getQueryStarts()
                 ? INT32_MAX
                 : op.getGroup() * static_cast<int64_t>(op.getTokens())),
        splits(op.getQueryStarts() ? 1 : kAutoSplits) {}

  /// Few rows are bound by memory: each warp streams keys of its own.
  void addStreaming() {
    if (rows > 32)
      return;
    for (int64_t warps : {4, 8, 2, 1})
      for (int64_t keys : {16, 32})
        for (int64_t depth : {1, 2, 3, 4}) {
          auto inFlight = static_cast<double>(warps * depth * keys *
                                              (keyDim + valueDim) * 2);
          add({.tile = {llvm::divideCeilSigned(rows, 8) * 8, keys},
               .kvWarps = warps,
               .mma = MmaKind::Swapped,
               .query = Residence::Registers,
               .depth = depth,
               .rescale = Rescale::Lazy},
              std::abs(std::log2(inFlight / kSaturatingBytes)) +
                  (warps == 4 ? 0 : 0.25));
        }
  }

  /// Many rows are bound by the traffic through shared memory, for each score.
  void addSharing() {
    for (int64_t warps : {4, 8, 2, 1})
      for (int64_t rowsPerWarp : {32, 16})
        for (int64_t keys : {128, 64, 32, 16})
          for (Residence query : {Residence::Shared, Residence::Registers}) {
            int64_t tileRows = warps * rowsPerWarp;
            if (tileRows >= 2 * rows && tileRows > 16)
              continue;
            double operandReads = 16.0 / static_cast<double>(rowsPerWarp);
            double fills = 32.0 / static_cast<double>(std::min(tileRows, rows));
            double perStep = (query == Residence::Shared ? 24 : 22) /
                             static_cast<double>(keys);
            // Two blocks of four warps on a processor hide each other's
            // barriers.
            add({.tile = {tileRows, keys},
                 .rowWarps = warps,
                 .query = query,
                 .rescale = Rescale::Lazy},
                operandReads + fills + perStep + (warps == 4 ? 0 : 0.2));
          }
  }

  /// Candidates rank after all those of earlier tiers.
  void closeTier() {
    llvm::stable_sort(tier, llvm::less_first());
    llvm::append_range(ranked, llvm::make_second_range(tier));
    tier.clear();
  }

  SmallVector<Schedule> ranked;

private:
  void add(Schedule schedule, double cost) {
    int64_t columns = valueDim + schedule.tile.columns;
    if (schedule.query == Residence::Registers)
      columns += keyDim / 2;
    if (schedule.tile.rows / schedule.rowWarps * columns / kWarpSize >
        kTileRegisters)
      return;
    schedule.splits = splits;
    tier.emplace_back(cost, schedule);
  }

  int64_t keyDim, valueDim, rows, splits;
  SmallVector<std::pair<double, Schedule>> tier;
};
} // namespace

SmallVector<Schedule> attn::rankGpuCandidates(AttentionOpInterface op,
                                              const Chip &chip) {
  Ranking ranking(op);
  ranking.addStreaming();
  ranking.closeTier();
  ranking.addSharing();
  ranking.closeTier();
  return ranking.ranked;
}

LogicalResult attn::verifyGpuSchedule(AttentionOpInterface op,
                                      const Chip &chip) {
  ScheduleAttr schedule = op.getScheduleAttr();
  TileShape tile = schedule.getTile();
  if (tile.columns < 16 || !llvm::isPowerOf2_64(tile.columns))
    return op.emitOpError("a tile's keys must be a power of two from 16");
  int64_t rows =
      schedule.getMma() == MmaKind::Swapped ? 8 : 16 * schedule.getRowWarps();
  if (tile.rows % rows != 0)
    return op.emitOpError()
           << "this schedule's tile rows must be a multiple of " << rows;
  return success();
}
