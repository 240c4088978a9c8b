//===- Warpgroups.cpp - Many rows, by wgmma in wide steps -----------------===//

#include "attn/Scheduling/Families.h"

#include <numeric>

using namespace mlir;
using namespace mlir::attn;

/// The rows of a usual tile for prompts, and of one for three warpgroups.
static constexpr int64_t kUsualRows = 128, kTallRows = 192;

/// The columns of f32 that each of two warpgroups can hold, if another
/// widens, or gathers.
static constexpr int64_t kColumnsBesideWidening = 352,
                         kColumnsBesideGathering = 328;

/// Fewer early exponentials gain nothing, and may spill. More outlast the
/// product that they are to overlap.
static constexpr int64_t kFewestEarly = 16, kMostEarly = 48;

/// With this many tiles for each SM and each sequence, little is lost to an
/// uneven last wave or to a sequence's last tile.
static constexpr int64_t kManyTiles = 8;

/// The fewest heads in a group with which a tall tile has so few tokens that it
/// wastes no more than a usual one along a mask's edge.
static constexpr int64_t kMaskedGroup = 4;

/// The keys that one SM streams in about a tenth of a millisecond. A longer
/// decode is worth splitting, whatever else the batch holds.
static constexpr int64_t kOverlappedKeys = 8192;

/// The keys of a tall tile's step for small heads, and of the widest step that
/// its registers allow.
static constexpr int64_t kTallKeys = 96, kShortWindow = 160;

/// A run is the keys of one KV head of one sequence.
static Scalar countRuns(ScalarBuilder &b, AttentionOpInterface op) {
  return op.countSequences(b) * (op.getHeads() / op.getGroup());
}

static Scalar isLargeCall(ScalarBuilder &b, AttentionOpInterface op) {
  Scalar tiles = b.dim(op.getQuery(), 0) * op.getHeads() / kTallRows;
  return tiles >= countProcessors(b).max(countRuns(b, op)) * kManyTiles;
}

/// The schedule of an invariant op must not depend on the batch.
static bool mayTreatLargeCalls(const Traits &op) {
  return op.isRagged && !op.isInvariant && !op.isPartial && !op.isRare;
}

/// Whether a tile cuts pages no finer than one of a power of two would.
static bool suitsPages(const Traits &op, int64_t keys) {
  return op.isIndexed ||
         std::gcd(op.page, keys) >= std::min(std::gcd(op.page, 128), keys);
}

/// Whether a step of so many keys suits a block that widens them.
static bool suitsWidening(const Traits &op, int64_t warps, int64_t keys) {
  // Scores, and the weights of two steps; token scales take a little more.
  int64_t columns =
      op.valueDim + 2 * keys +
      (op.hasValueTokenScales && keys > (op.needsGain ? 80 : 96) ? keys / 2
                                                                 : 0);
  return warps == kWarpgroup || columns <= kColumnsBesideWidening;
}

/// The same for one that gathers them, and overlaps its steps.
static bool suitsGathering(const Traits &op, int64_t warps, int64_t keys) {
  // The narrow panels of the legacy layout need more descriptors.
  int64_t columns = op.valueDim + keys * (op.hasLegacyLayout ? 4 : 3) / 2;
  return op.hasAlignedInputs && !op.hasBytes && !op.hasRecords &&
         !op.isIndexed &&
         (warps == kWarpgroup || columns <= kColumnsBesideGathering);
}

/// Adds the schedules of one tile, those that take more shared memory first.
static void addTile(Candidates &candidates, const Traits &op, TileShape tile,
                    int64_t depth, double cost, Condition condition = nullptr) {
  int64_t warps = tile.rows / 16, keys = tile.columns;
  if (op.hasBytes ? !suitsWidening(op, warps, keys) : !suitsPages(op, keys))
    return;
  Schedule schedule{.tile = tile,
                    .rowWarps = warps,
                    .mma = MmaKind::Wgmma,
                    .depth = depth,
                    .rescale = Rescale::Lazy};
  if (op.hasRecords) {
    schedule.load = LoadKind::Gather;
    schedule.persistent = true;
  }
  // Without tensor copies, a crew can still load for the others. The warps
  // that load for themselves are left with what it cannot do.
  bool gathers = !op.suitsTensorCopies;
  if (gathers) {
    candidates.push_back({cost + 1, schedule, condition});
    if (!suitsGathering(op, warps, keys))
      return;
  }
  schedule.load = gathers ? LoadKind::Gather : LoadKind::Tma;
  if (!op.needsGain)
    schedule.rescale = Rescale::Speculative;
  schedule.overlap = schedule.persistent = true;
  schedule.pingPong = warps > kWarpgroup;
  // Early exponentials take what registers the tiles leave.
  int64_t spare = 2 * kTileRegisters - op.valueDim - keys * 3 / 2 - 16;
  SmallVector<int64_t> earlies = {0};
  if (warps <= 8 && !gathers && !op.hasBytes && !op.hasValueTokenScales &&
      spare >= kFewestEarly) {
    if (!op.hasScoreRegion)
      earlies = {std::min({spare, keys, kMostEarly}) / 8 * 8};
    else if (op.hasKeyBias && !op.loadsKeyBias)
      earlies = {kFewestEarly, 0};
  }

  SmallVector<int64_t> widens = {2, 1};
  if (!op.hasBytes)
    widens = {0};
  else if (op.cacheBits == 4 && depth > 2)
    widens = {depth};
  for (int64_t early : earlies)
    for (int64_t widen : widens)
      for (int64_t queryDepth : {2, 1}) {
        schedule.early = early;
        schedule.widen = widen;
        schedule.queryDepth = queryDepth;
        candidates.push_back({cost, schedule, condition});
      }
}

/// A third warpgroup hides more of the softmax, and of an item's two ends.
/// Heads above 128 lack the registers for it, as do a bias that is loaded and
/// the values' token scales. Masks that need lists tend to have blocks of a
/// power of two, and prefixes are dealt by usual tiles.
static void addTallTiles(Candidates &candidates, const Traits &op) {
  if (op.loadsKeyBias || op.hasValueTokenScales || op.hasIrregularMask ||
      op.isForPrefixes)
    return;
  int64_t dim = std::max(op.keyDim, op.valueDim);
  if (dim <= 64) {
    if (!op.hasKeyBias)
      addTile(candidates, op, {kTallRows, kTallKeys}, /*depth=*/2, /*cost=*/0);
    addTile(candidates, op, {kTallRows, 64}, /*depth=*/4, /*cost=*/0);
  } else if (dim <= 128 && mayTreatLargeCalls(op) && !op.hasCache &&
             (!op.isMasked || op.group >= kMaskedGroup)) {
    addTile(candidates, op, {kTallRows, 64}, /*depth=*/4, /*cost=*/0,
            isLargeCall);
  }
}

static Scalar hasShortWindow(ScalarBuilder &b, AttentionOpInterface op) {
  Scalar left = getLeftBound(b, op), isBounded = left >= 0;
  return isBounded & (left <= kShortWindow);
}

/// Whether a tall tile's queries see one such step of keys, but more than a
/// usual one.
static Scalar fitsOneWideStep(ScalarBuilder &b, AttentionOpInterface op) {
  int64_t tokens = std::max<int64_t>(kTallRows / op.getGroup(), 1);
  Scalar keys = getLeftBound(b, op) + (tokens + kFinestBox - 1);
  Scalar fits = keys <= kShortWindow;
  return fits & (keys > std::max(kTallKeys, tokens + kFinestBox - 2));
}

/// An item then has few steps, all masked, in which speculation and overlap
/// have no time to pay.
static void addShortWindows(Candidates &candidates, const Traits &op) {
  bool isSmall = std::max(op.keyDim, op.valueDim) <= 64;
  TileShape tile = isSmall ? TileShape{kTallRows, kShortWindow}
                           : TileShape{kUsualRows, kShortWindow / 2};
  if (!op.hasWindow || !mayTreatLargeCalls(op) || op.hasScoreRegion ||
      op.hasMaskRegion || (isSmall && kTallRows / op.group > kTallKeys))
    return;
  candidates.push_back({.cost = -1,
                        .schedule = {.tile = tile,
                                     .rowWarps = tile.rows / 16,
                                     .mma = MmaKind::Wgmma,
                                     .depth = 2,
                                     .queryDepth = isSmall ? 3 : 2,
                                     .load = LoadKind::Tma,
                                     .persistent = true},
                        .condition = isSmall ? fitsOneWideStep : hasShortWindow,
                        .staysWhole = true});
}

/// Each warpgroup accumulates some of the columns, for the same 64 rows.
static Candidates proposeWide(const Traits &op) {
  Candidates candidates;
  for (int64_t groups : {2, 3})
    for (auto [keys, depth] : {std::pair(64, 2), {64, 1}, {32, 4}, {32, 2}})
      for (bool shares : {true, false})
        // Keys and values that are apart take turns, as two buffers would.
        if ((depth > 1 || !op.hasValuesInKeys) &&
            (op.mostRows > 16 || op.hasRecords) && suitsPages(op, keys) &&
            (op.suitsTensorCopies || groups == 2))
          candidates.push_back(
              {static_cast<double>(groups),
               {.tile = {64, keys},
                .rowWarps = kWarpgroup,
                .colWarps = groups,
                .mma = MmaKind::Wgmma,
                .depth = depth,
                .load = op.suitsTensorCopies ? LoadKind::Tma : LoadKind::Gather,
                .rescale = Rescale::Lazy,
                .pingPong = !shares,
                .shareScores = shares,
                .persistent = true}});
  return candidates;
}

/// The tensor cores bound many rows, and wide steps feed them best.
static Candidates propose(const Traits &op) {
  if (op.valueDim > kWidestAccumulator)
    return proposeWide(op);
  Candidates candidates;
  int64_t rows = op.mostRows;
  if (rows > kUsualRows && !op.hasBytes && op.suitsTensorCopies) {
    addShortWindows(candidates, op);
    addTallTiles(candidates, op);
  }
  // Keys that stay FP8 leave room for a third tile. A crew that widens 4 bits
  // is the slowest role, and gains more from one than from wide steps.
  bool isCrewSlow = op.cacheBits == 4;
  for (int64_t keys : {128, 112, 96, 80, 64, 48})
    for (int64_t depth : {3, 2})
      if (rows > 32 && (keys != 112 || op.hasBytes || op.hasValueTokenScales) &&
          (keys != 128 || op.hasBytes || !op.hasValueTokenScales) &&
          (depth == 2 || op.hasFp8Operands || isCrewSlow))
        addTile(candidates, op, {rows > 64 ? kUsualRows : 64, keys}, depth,
                (isCrewSlow && depth > 2 ? 0.8 : 1) /
                    static_cast<double>(keys));
  return candidates;
}

static std::string findObstacleToWgmma(const Traits &op, const Chip &chip,
                                       const Schedule &schedule) {
  if (!chip.hasWgmma())
    return chip.name.str() + " has no wgmma";
  if (op.isF32)
    return "wgmma does not multiply f32";
  if (op.hasBytes && (op.keyDim % 16 != 0 || op.valueDim % 16 != 0))
    return "wgmma needs the head sizes of an 8-bit cache to be multiples of 16";
  if (op.hasBytes && (op.hasValuesInKeys || op.valueDim > kWidestAccumulator))
    return "wgmma reads no 8-bit cache with a kv_slice or values wider than "
           "256";
  if ((schedule.widen > 0) != op.hasBytes)
    return "needs widen exactly if wgmma reads an 8-bit cache";
  if (op.hasFp8Operands && !op.hasBytes && !schedule.fp8Scores)
    return "wgmma needs fp8_scores for FP8 keys beside 16-bit values";
  if (schedule.load == LoadKind::Tma && !op.suitsTensorCopies)
    return "load = tma needs contiguous, aligned rows, and pages of a multiple "
           "of 8 tokens";
  if (schedule.load == LoadKind::Gather && !op.hasAlignedInputs)
    return "load = gather needs aligned buffers";
  if (op.valueDim > schedule.colWarps * kWidestAccumulator)
    return "wgmma needs col_warps enough for 256 columns each";
  return {};
}

static int64_t countExtraColumns(const Schedule &schedule) {
  int64_t lastWeights = schedule.overlap ? schedule.tile.columns / 2 : 0;
  int64_t partialAddresses =
      schedule.splits != 1 && schedule.widen == 0 ? 32 : 0;
  return lastWeights + partialAddresses;
}

const Family attn::kWarpgroups = {propose, MmaKind::Wgmma, /*productRows=*/16,
                                  countExtraColumns, findObstacleToWgmma};

/// These kernels stream keys as fast as those for decodes. So if the prompts
/// occupy the device, some SMs may wait for memory while others multiply. But a
/// crew that widens the keys would take longer than the memory does.
Scalar attn::getOverlappedKeys(ScalarBuilder &b, AttentionOpInterface op,
                               const Chip &chip) {
  if (!chip.hasWgmma() || isQuantized(op))
    return b.index(-1);
  Scalar tiles = b.dim(op.getQuery(), 0) * op.getHeads() / kUsualRows;
  Scalar items = tiles + countRuns(b, op);
  return (items >= countProcessors(b) * 2).select(b.index(kOverlappedKeys), -1);
}
