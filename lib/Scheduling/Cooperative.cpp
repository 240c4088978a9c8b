//===- Cooperative.cpp - Many rows, by mma.sync on shared keys ------------===//

#include "attn/Scheduling/Families.h"

using namespace mlir;
using namespace mlir::attn;

/// Warps divide the values' columns. Two may as well both compute the scores.
static Candidates proposeWide(const Traits &op) {
  int64_t rows = op.mostRows;
  Candidates candidates;
  // Where ptxas spills, more warps cost less than fewer keys in flight.
  for (auto [keys, depth] : {std::pair(32, 2), {32, 3}, {16, 2}, {16, 1}})
    for (int64_t columns : {1, 2, 3, 4, 5, 7})
      for (int64_t warps : {4, 2, 1})
        if (warps * columns <= 8 && (warps == 1 || 8 * warps < rows))
          candidates.push_back(
              {1 / static_cast<double>(warps) + (columns == 1 ? 0.1 : 0),
               {.tile = {16 * warps, keys},
                .rowWarps = warps,
                .colWarps = columns,
                .depth = depth,
                .load =
                    rows <= 16 * warps ? LoadKind::Streaming : LoadKind::Async,
                .rescale = Rescale::Lazy,
                .shareScores = columns > 2 && !op.needsGain}});
  return candidates;
}

/// A gather waits for memory rather than for the tensor cores. So blocks are
/// small enough that several share an SM, and decode records with more warps.
static Candidates proposeGathering(const Traits &op) {
  Candidates candidates;
  for (int64_t warps : {4, 2, 1})
    for (int64_t keys : {32, 16})
      if (warps == 1 || 8 * warps < op.mostRows)
        candidates.push_back({0,
                              {.tile = {16 * warps, keys},
                               .rowWarps = warps,
                               .colWarps = op.hasRecords && warps < 4 ? 4 : 2,
                               .rescale = Rescale::Lazy,
                               .shareScores = true}});
  return candidates;
}

/// The cost is the traffic through shared memory, for each score.
static Candidates propose(const Traits &op) {
  int64_t rows = op.mostRows;
  Candidates candidates;
  if (op.valueDim > kWidestAccumulator) {
    if (op.isIndexed)
      candidates = proposeGathering(op);
    candidates.append(proposeWide(op));
    return candidates;
  }
  for (int64_t warps : {4, 8, 2, 1})
    for (int64_t rowsPerWarp : {32, 16})
      for (int64_t keys : {128, 64, 32, 16})
        for (Residence query : {Residence::Shared, Residence::Registers}) {
          int64_t tileRows = warps * rowsPerWarp;
          if (tileRows >= 2 * rows && tileRows > 16)
            continue;
          // These spill, and each would cost a run of ptxas to find out.
          if (rowsPerWarp > 16 && op.valueDim >= 128 && keys > 16)
            continue;
          if (rowsPerWarp > 16 && (op.hasIrregularMask || op.hasKeyBias) &&
              keys > 32)
            continue;
          double operandReads = 16.0 / static_cast<double>(rowsPerWarp);
          double fills = 32.0 / static_cast<double>(std::min(tileRows, rows));
          double perStep = (query == Residence::Shared ? 24 : 22) /
                           static_cast<double>(keys);
          // Two blocks of four warps hide each other's barriers.
          candidates.push_back(
              {operandReads + fills + perStep + (warps == 4 ? 0 : 0.2),
               {.tile = {tileRows, keys},
                .rowWarps = warps,
                .query = query,
                .rescale = Rescale::Lazy}});
        }
  return candidates;
}

const Family attn::kCooperative = {propose, MmaKind::Sync, /*productRows=*/16};
