//===- CpuSchedule.cpp - Tile sizes for the CPU ---------------------------===//

#include "Candidates.h"

using namespace mlir;
using namespace mlir::attn;

Schedule attn::getCpuSchedule(AttentionOpInterface op) {
  constexpr int64_t kMaxRows = 64;
  int64_t rows =
      op.getQueryStarts() ? kMaxRows : op.getGroup() * op.getTokens();
  Schedule schedule{.tile = {std::min(rows, kMaxRows), 64}};
  schedule.splits = op.getQueryStarts() ? 1 : kAutoSplits;
  if (ScheduleAttr written = op.getScheduleAttr())
    schedule.splits = written.getSplits();
  return schedule;
}
