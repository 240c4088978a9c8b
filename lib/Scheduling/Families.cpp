//===- Families.cpp - What holds for every family on a GPU ----------------===//

#include "attn/Scheduling/Families.h"

#include <numeric>

using namespace mlir;
using namespace mlir::attn;

/// Steps beyond these are too far off to gain from a prefetch.
static constexpr int64_t kPrefetchedSteps = 2;

/// A third of the L2 cache of an H100, and less than half of that of an A100.
static constexpr int64_t kSectionMiB = 16;

/// Blocks that read the same keys together load the L2 cache less, which saves
/// power. Only equal work items can afford that: others would end unevenly.
static constexpr int64_t kUnmaskedSectionMiB = 4;

static bool multipliesFp8(const Chip &chip, MmaKind mma) {
  return mma == MmaKind::Wgmma || (mma == MmaKind::Sync && chip.hasFp8Mma());
}

std::string attn::findObstacle(const Traits &op, const Chip &chip,
                               const Schedule &schedule) {
  if (schedule.tile.columns % 16 != 0)
    return "a tile's keys must be a multiple of 16";
  for (const Family *family : kFamilies) {
    if (family->mma != schedule.mma)
      continue;
    if (int64_t rows = family->productRows * schedule.rowWarps;
        schedule.tile.rows % rows != 0)
      return "this schedule's tile rows must be a multiple of " +
             std::to_string(rows);
    if (family->findObstacle)
      if (std::string own = family->findObstacle(op, chip, schedule);
          !own.empty())
        return own;
  }
  if (schedule.shareScores && op.needsGain)
    return "share_scores takes no token scales on values that are multiplied "
           "in f16";
  if (schedule.fp8Scores && !op.hasFp8Operands)
    return "fp8_scores needs queries and keys of one FP8 type, in dense rows "
           "of a multiple of 32, and no kv_slice or list of keys";
  if (schedule.fp8Scores && !multipliesFp8(chip, schedule.mma))
    return "the target " + chip.name.str() + " has no fp8_scores with this mma";
  if (schedule.cluster > 1 && !chip.hasClusters())
    return "the target " + chip.name.str() + " does not use clusters";
  if (schedule.cluster > 1 && (op.valueDim != op.accumulatorDim ||
                               op.valueDim % (8 * schedule.cluster) != 0))
    return "a cluster's blocks must each get a multiple of 8 columns, of a "
           "head size that is a multiple of 16";
  if (schedule.colWarps > 1 && op.packsBlocks)
    return "col_warps cannot divide packed values";
  int64_t panel = std::gcd(op.valueTileDim, op.hasBytes ? 128 : 64);
  if (schedule.colWarps > 1 &&
      (op.isF32 || op.accumulatorDim % (schedule.colWarps * panel) != 0))
    return "col_warps must divide the values into whole panels, which have up "
           "to 128 bytes, and does not take f32";
  return {};
}

static bool fitsRegisters(const Traits &op, const Family &family,
                          const Schedule &schedule) {
  int64_t rows = schedule.tile.rows / schedule.rowWarps,
          keys = schedule.tile.columns;
  // Products in f32 are written out term by term.
  if (op.isF32 && (rows > 16 || keys > 16))
    return false;
  int64_t columns = op.valueDim / schedule.colWarps + keys;
  if (schedule.query == Residence::Registers)
    columns += op.keyDim * (schedule.fp8Scores ? 8 : op.queryBits) / 32;
  if (family.countExtraColumns)
    columns += family.countExtraColumns(schedule);
  return rows * columns / kWarpSize <= kTileRegisters;
}

Candidates attn::rankGpuCandidates(const Traits &op, const Chip &chip) {
  Candidates ranked;
  for (const Family *family : kFamilies) {
    Candidates candidates = family->propose(op);
    std::ranges::stable_sort(candidates, {}, &Candidate::cost);
    for (auto &[cost, schedule, condition, staysWhole] : candidates) {
      // Without a cache, a prompt has about as many queries as keys.
      if (!staysWhole && (op.hasCache || !op.isRagged))
        schedule.splits = kAutoSplits;
      // A team that fills its own ring does so `depth` steps ahead already.
      if (op.hasRecords)
        schedule.ahead = schedule.hasRoles() ? 1 : schedule.depth + 1;
      schedule.fp8Scores =
          op.hasFp8Operands && multipliesFp8(chip, schedule.mma);
      schedule.backward = op.hasKeyBias && op.isRagged;
      if (op.isRagged)
        schedule.section = op.isMasked ? kSectionMiB : kUnmaskedSectionMiB;
      if (schedule.load == LoadKind::Streaming && chip.hasDependentLaunch() &&
          !op.isRare)
        schedule.prefetch = kPrefetchedSteps;
      if (findObstacle(op, chip, schedule).empty() &&
          fitsRegisters(op, *family, schedule))
        ranked.push_back({cost, schedule, condition});
    }
  }
  return ranked;
}
