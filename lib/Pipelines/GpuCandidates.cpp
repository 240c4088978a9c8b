//===- GpuCandidates.cpp - The schedules worth trying on a GPU ------------===//

#include "Candidates.h"
#include "attn/Analysis/WorkDivision.h"
#include "attn/Support/Formats.h"

#include <cmath>
#include <numeric>

using namespace mlir;
using namespace mlir::attn;

/// Of a thread's 255 registers, those that tiles may take.
static constexpr int64_t kTileRegisters = 200;

/// The columns of f32 that each of two warpgroups can hold, if another widens.
static constexpr int64_t kColumnsBesideWidening = 352;

/// What a block keeps in flight. 64 KiB on each processor saturate an H100's
/// memory, and at the end of a launch not every processor has a block.
static constexpr double kSaturatingBytes = 80 * 1024;

/// Smaller keys take more instructions a byte, so they need more blocks on a
/// processor rather than deeper rings.
static constexpr int64_t kSmallKeyBytes = 256;
static constexpr double kSmallBlockBytes = 32 * 1024;
static constexpr double kEightWarpBytes = 64 * 1024;

/// A third step has gained nothing more.
static constexpr int64_t kPrefetchedSteps = 2;

/// More early exponentials outlast the product that they are to overlap.
static constexpr int64_t kMostEarly = 48;

/// Fewer would gain nothing, and may spill.
static constexpr int64_t kFewestEarly = 16;

/// The most columns that one warp accumulates without help.
static constexpr int64_t kWidestAccumulator = 256;

/// A third of the L2 cache of an H100, and less than half of that of an A100.
static constexpr int64_t kSectionMiB = 16;

/// Blocks that read the same keys together load the L2 cache less, which saves
/// power. Only equal work items can afford that: others would end unevenly.
static constexpr int64_t kUnmaskedSectionMiB = 4;

static int64_t chooseSection(AttentionOpInterface op) {
  if (!op.isRagged())
    return 0;
  return isMasked(op) ? kSectionMiB : kUnmaskedSectionMiB;
}

/// Whether a tile cuts pages no finer than one of a power of two would.
static bool suitsPages(int64_t keys, int64_t page) {
  return std::gcd(page, keys) >= std::min(std::gcd(page, 128), keys);
}

static bool hasBytes(AttentionOpInterface op) {
  return isByteFormat(op.getKeys().getType().getElementType());
}

/// Why the op's types rule out wgmma; empty if they do not.
static StringRef getObstacleToWgmma(AttentionOpInterface op) {
  if (op.getOperandType().isF32())
    return "wgmma does not multiply f32";
  if (hasBytes(op) && (op.getKeys().getType().getDim() % 16 != 0 ||
                       op.getValues().getType().getDim() % 16 != 0))
    return "wgmma needs the head sizes of an 8-bit cache to be multiples of 16";
  if (hasBytes(op) && (getView(op.getValues()) == getView(op.getKeys()) ||
                       op.getValues().getType().getDim() > kWidestAccumulator))
    return "wgmma reads no 8-bit cache with a kv_slice or values wider than "
           "256";
  return {};
}

/// Each column warp takes whole panels of the tile that holds the values.
static bool suitsColumnWarps(AttentionOpInterface op, int64_t warps) {
  KVType stored = getView(op.getValues()).getViewType();
  int64_t panel =
      std::gcd(llvm::alignTo(stored.getDim(), 16), hasBytes(op) ? 128 : 64);
  return warps == 1 ||
         (!op.getOperandType().isF32() &&
          op.getValues().getType().getDim() % (warps * panel) == 0);
}

namespace {
class Ranking {
public:
  Ranking(AttentionOpInterface op, const Chip &chip)
      : keyDim(op.getKeys().getType().getDim()),
        valueDim(op.getValues().getType().getDim()),
        page(op.getKeys().getType().getPage()),
        kvHeads(op.getKeys().getType().getHeads()),
        rows(op.isRagged()
                 ? INT32_MAX
                 : op.getGroup() * static_cast<int64_t>(op.getTokens())),
        bytesPerKey(getBytesPerKey(op)), section(chooseSection(op)),
        isQuantized(hasBytes(op)), isF32(op.getOperandType().isF32()),
        hasTokenScales(getView(op.getValues()).getTokenScales()),
        allowsTensorCopies(suitsTensorCopies(op)),
        // Without a cache, a prompt has about as many queries as keys.
        isSplit(!op.isRagged() || !isa<RaggedKVOp>(getView(op.getKeys()))),
        isRare(op.getIfIrregular()),
        isLarge(op->hasAttr(AttnDialect::LargeAttrHelper::getNameStr())),
        hasDependentLaunch(chip.hasDependentLaunch()) {
    for (int64_t warps : {1, 2, 3, 4, 5, 7})
      if ((warps == 1 || valueDim > kWidestAccumulator) &&
          suitsColumnWarps(op, warps))
        columnWarps.push_back(warps);
  }

  /// Few rows are bound by memory: each warp streams keys of its own.
  void addStreaming() {
    for (int64_t warps : {4, 8, 2, 1})
      for (int64_t keys : {16, 32})
        for (int64_t depth : {1, 2, 3, 4})
          addStreaming(/*items=*/1, warps, keys, depth,
                       getStreamingCost(warps, keys, depth) +
                           // Small blocks with nothing to do pass fastest.
                           (isRare ? 4 * warps * depth : 0));
  }

  /// The same for small heads, of which a block of 8 warps takes several.
  void addStreamingSideBySide() {
    if (bytesPerKey > kSmallKeyBytes || isRare)
      return;
    for (int64_t items : {4, 2})
      for (int64_t keys : {32, 16})
        for (int64_t depth : {1, 2})
          if (kvHeads % items == 0) {
            double cost = getMisfit(8 * depth * keys, kEightWarpBytes);
            // Left alone, ptxas may take too many registers for two blocks.
            if (!isQuantized && !isF32 && rows <= 8)
              addStreaming(items, 8 / items, keys, depth, cost,
                           /*occupancy=*/2);
            addStreaming(items, 8 / items, keys, depth, cost);
          }
  }

  /// On Hopper the tensor cores bound many rows, and wide steps feed them best.
  void addWarpgroups() {
    bool isWide = valueDim > kWidestAccumulator;
    if (rows <= (isWide ? 16 : 32))
      return;
    if (isWide)
      return addWideWarpgroups();
    // A third warpgroup hides more of the softmax, and of an item's two ends.
    if (rows > 128 && !isQuantized && allowsTensorCopies) {
      bool hasSmallHeads = keyDim <= 64 && valueDim <= 64;
      if (hasSmallHeads)
        addWarpgroups(12, 96, /*rank=*/0);
      if (hasSmallHeads || isLarge)
        addWarpgroups(12, 64, /*rank=*/0, /*depth=*/4);
    }
    for (int64_t keys : {128, 112, 96, 80, 64, 48})
      if (keys != 112 || isQuantized)
        addWarpgroups(rows > 64 ? 8 : 4, keys, 1 / static_cast<double>(keys));
  }

  /// Each warpgroup accumulates some of the columns, for the same 64 rows.
  void addWideWarpgroups() {
    for (int64_t groups : columnWarps)
      for (auto [keys, depth] : {std::pair(64, 2), {32, 4}, {32, 2}})
        for (bool shares : {true, false})
          if (groups <= 3 && valueDim <= groups * kWidestAccumulator &&
              suitsPages(keys, page) && allowsTensorCopies)
            add({.tile = {64, keys},
                 .rowWarps = kWarpgroup,
                 .colWarps = groups,
                 .mma = MmaKind::Wgmma,
                 .depth = depth,
                 .load = LoadKind::Tma,
                 .rescale = Rescale::Lazy,
                 .pingPong = !shares,
                 .shareScores = shares,
                 .persistent = true},
                static_cast<double>(groups));
  }

  /// The same by mma.sync. Every column warp computes the scores again.
  void addWideSharing() {
    for (int64_t columns : columnWarps)
      for (int64_t warps : {4, 2, 1})
        for (auto [keys, depth] : {std::pair(32, 2), {32, 3}, {16, 2}, {16, 1}})
          if (warps * columns <= 8 && (warps == 1 || 8 * warps < rows))
            add({.tile = {16 * warps, keys},
                 .rowWarps = warps,
                 .colWarps = columns,
                 .depth = depth,
                 .load =
                     rows <= 16 * warps ? LoadKind::Streaming : LoadKind::Async,
                 .rescale = Rescale::Lazy},
                1 / static_cast<double>(warps) + (columns == 1 ? 0.1 : 0));
  }

  /// Many rows are bound by the traffic through shared memory, for each score.
  void addSharing() {
    if (valueDim > kWidestAccumulator)
      return addWideSharing();
    for (int64_t warps : {4, 8, 2, 1})
      for (int64_t rowsPerWarp : {32, 16})
        for (int64_t keys : {128, 64, 32, 16})
          for (Residence query : {Residence::Shared, Residence::Registers}) {
            int64_t tileRows = warps * rowsPerWarp;
            if (tileRows >= 2 * rows && tileRows > 16)
              continue;
            // These spill, and each would cost a run of ptxas to find out.
            if (rowsPerWarp > 16 && valueDim >= 128 && keys > 16)
              continue;
            double operandReads = 16.0 / static_cast<double>(rowsPerWarp);
            double fills = 32.0 / static_cast<double>(std::min(tileRows, rows));
            double perStep = (query == Residence::Shared ? 24 : 22) /
                             static_cast<double>(keys);
            // Two blocks of four warps hide each other's barriers.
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
  /// How far so many keys in flight are from the `wanted` bytes.
  double getMisfit(int64_t keys, double wanted) const {
    return std::abs(
        std::log2(static_cast<double>(keys * bytesPerKey) / wanted));
  }

  double getStreamingCost(int64_t warps, int64_t keys, int64_t depth) const {
    int64_t inFlight = warps * depth * keys;
    // More warps and fewer steps make up for the instructions that widen.
    if (isQuantized)
      return getMisfit(inFlight, kEightWarpBytes) + (warps == 8 ? 0 : 0.25) +
             (keys == 32 ? 0 : 0.1);
    double wanted =
        bytesPerKey > kSmallKeyBytes ? kSaturatingBytes : kSmallBlockBytes;
    return getMisfit(inFlight, wanted) + (warps == 4 ? 0 : 0.25);
  }

  void addStreaming(int64_t items, int64_t warps, int64_t keys, int64_t depth,
                    double cost, int64_t occupancy = 0) {
    if (rows <= 32 && valueDim <= kWidestAccumulator)
      add({.tile = {llvm::divideCeilSigned(rows, 8) * 8, keys},
           .kvWarps = warps,
           .mma = MmaKind::Swapped,
           .query = Residence::Registers,
           .depth = depth,
           .load = LoadKind::Streaming,
           .rescale = Rescale::Lazy,
           .occupancy = occupancy,
           .items = items},
          cost);
  }

  /// Whether a step of so many keys suits a block that widens them.
  bool suitsWidening(int64_t warps, int64_t keys) const {
    // Scores, and the weights of two steps; token scales take a little more.
    int64_t columns =
        valueDim + 2 * keys + (hasTokenScales && keys > 80 ? keys / 2 : 0);
    return allowsTensorCopies &&
           (warps == kWarpgroup || columns <= kColumnsBesideWidening);
  }

  void addWarpgroups(int64_t warps, int64_t keys, double rank,
                     int64_t depth = 2) {
    if (isQuantized ? !suitsWidening(warps, keys) : !suitsPages(keys, page))
      return;
    Schedule schedule{.tile = {16 * warps, keys},
                      .rowWarps = warps,
                      .mma = MmaKind::Wgmma,
                      .depth = depth,
                      .rescale = Rescale::Lazy};
    if (!allowsTensorCopies)
      return add(schedule, rank);
    schedule.load = LoadKind::Tma;
    if (!hasTokenScales)
      schedule.rescale = Rescale::Speculative;
    schedule.overlap = schedule.persistent = true;
    schedule.pingPong = warps > kWarpgroup;
    // Early exponentials take what registers the tiles leave.
    if (warps <= 8 && !isQuantized)
      schedule.early =
          std::clamp<int64_t>(2 * kTileRegisters - valueDim - keys * 3 / 2 - 16,
                              0, std::min(keys, kMostEarly)) /
          8 * 8;
    if (schedule.early < kFewestEarly)
      schedule.early = 0;

    // A large call waits longer for its next queries than for its next keys.
    if (isQuantized && isLarge) {
      Schedule large = schedule;
      large.widen = 1;
      large.queryDepth = 2;
      large.early = kFewestEarly;
      add(large, rank);
    }
    for (int64_t widen :
         isQuantized ? SmallVector<int64_t>{2, 1} : SmallVector<int64_t>{0})
      for (int64_t queryDepth : {2, 1}) {
        schedule.widen = widen;
        schedule.queryDepth = queryDepth;
        add(schedule, rank);
      }
  }

  void add(Schedule schedule, double cost) {
    int64_t columns = valueDim / schedule.colWarps + schedule.tile.columns;
    if (schedule.query == Residence::Registers)
      columns += isF32 ? keyDim : keyDim / 2;
    // The weights of the step before are still in use.
    if (schedule.overlap)
      columns += schedule.tile.columns / 2;
    // A second kind of result takes some addresses.
    if (schedule.mma == MmaKind::Wgmma && isSplit && schedule.widen == 0)
      columns += 32;
    if (schedule.tile.rows / schedule.rowWarps * columns / kWarpSize >
        kTileRegisters)
      return;
    // Products in f32 are written out term by term.
    if (isF32 && (schedule.tile.columns > 16 ||
                  schedule.tile.rows > 16 * schedule.rowWarps))
      return;
    schedule.splits = isSplit ? kAutoSplits : 1;
    schedule.section = section;
    // Kernels with roles have not gained from it.
    if (schedule.load == LoadKind::Streaming && hasDependentLaunch && !isRare)
      schedule.prefetch = kPrefetchedSteps;
    tier.emplace_back(cost, schedule);
  }

  int64_t keyDim, valueDim, page, kvHeads, rows, bytesPerKey, section;
  bool isQuantized, isF32, hasTokenScales, allowsTensorCopies, isSplit, isRare,
      isLarge, hasDependentLaunch;
  SmallVector<int64_t> columnWarps;
  SmallVector<std::pair<double, Schedule>> tier;
};
} // namespace

SmallVector<Schedule> attn::rankGpuCandidates(AttentionOpInterface op,
                                              const Chip &chip) {
  Ranking ranking(op, chip);
  ranking.addStreamingSideBySide();
  ranking.closeTier();
  ranking.addStreaming();
  ranking.closeTier();
  if (chip.hasWgmma() && getObstacleToWgmma(op).empty())
    ranking.addWarpgroups();
  ranking.closeTier();
  ranking.addSharing();
  ranking.closeTier();
  return ranking.ranked;
}

LogicalResult attn::verifyGpuSchedule(AttentionOpInterface op,
                                      const Chip &chip) {
  ScheduleAttr schedule = op.getScheduleAttr();
  TileShape tile = schedule.getTile();
  if (tile.columns % 16 != 0)
    return op.emitOpError("a tile's keys must be a multiple of 16");
  if (schedule.getMma() == MmaKind::Wgmma && !chip.hasWgmma())
    return op.emitOpError() << chip.name << " has no wgmma";
  if (StringRef obstacle = getObstacleToWgmma(op);
      schedule.getMma() == MmaKind::Wgmma && !obstacle.empty())
    return op.emitOpError(obstacle);
  if ((schedule.getWiden() > 0) !=
      (schedule.getMma() == MmaKind::Wgmma && hasBytes(op)))
    return op.emitOpError("needs widen exactly if wgmma reads an 8-bit cache");
  if (schedule.getLoad() == LoadKind::Tma && !suitsTensorCopies(op))
    return op.emitOpError("load = tma needs contiguous, aligned rows, and "
                          "pages of a multiple of 8 tokens");
  if (!suitsColumnWarps(op, schedule.getColWarps()))
    return op.emitOpError("col_warps must divide the values into whole panels, "
                          "which have up to 128 bytes, and does not take f32");
  if (schedule.getMma() == MmaKind::Wgmma &&
      op.getValues().getType().getDim() >
          schedule.getColWarps() * kWidestAccumulator)
    return op.emitOpError("wgmma needs col_warps enough for 256 columns each");
  int64_t rows =
      schedule.getMma() == MmaKind::Swapped ? 8 : 16 * schedule.getRowWarps();
  if (tile.rows % rows != 0)
    return op.emitOpError()
           << "this schedule's tile rows must be a multiple of " << rows;
  return success();
}
