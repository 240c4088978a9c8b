//===- Cpu.cpp - The one schedule for the CPU -----------------------------===//

#include "attn/Scheduling/Families.h"

using namespace mlir;
using namespace mlir::attn;

/// Enough rows to repay widening K and V, in tiles that stay in the L2 cache.
static constexpr TileShape kLargestTile = {64, 64};

Schedule attn::getCpuSchedule(AttentionOpInterface op) {
  Schedule schedule{.tile = kLargestTile};
  schedule.tile.rows = std::min(Traits(op).mostRows, kLargestTile.rows);
  ScheduleAttr written = op.getScheduleAttr();
  if (written)
    schedule.splits = written.getSplits();
  else if (!op.isRagged())
    schedule.splits = kAutoSplits;
  // On the CPU, the two merges are the same.
  schedule.merge = MergeKind::Wide;
  return schedule;
}
