//===- Splits.cpp - How many partitions, and which merge ------------------===//

#include "attn/Scheduling/Splits.h"
#include "attn/Analysis/WorkDivision.h"
#include "attn/Scheduling/Prefixes.h"
#include "attn/Scheduling/Traits.h"

#include <numeric>

using namespace mlir;
using namespace mlir::attn;

/// A block reads this much in about 10 microseconds, so work items that are no
/// larger need no balancing.
static constexpr int64_t kEvenBytes = 1 << 20;

/// Ragged batches end no sooner in pieces smaller than this.
static constexpr int64_t kPieceBytes = 1 << 19;

/// A block reads this much in the time that it takes to split it and merge.
static constexpr int64_t kWholeBytes = 1 << 18;

/// The device reads this much in the time that a merge adds. It takes about 6
/// of 11 SMs to read at that rate.
static constexpr int64_t kMergeBytes = 6 << 20;

/// Several groups of sequences use the ends of one another's waves, so each
/// needs fewer. With only one each, ragged batches take up to 5% longer.
static constexpr int64_t kMostWaves = 4, kMostWavesAmongGroups = 2;

/// Up to this many partitions, more SMs gain more than their idle warps and the
/// longer merge cost.
static constexpr int64_t kThinPartitions = 16;

/// An invariant op has a partition for each so many keys, up to the most.
static constexpr int64_t kInvariantKeys = 1024, kInvariantPartitions = 16;

/// A partition of a prompt repays its partial results after this many tiles.
static constexpr int64_t kTilesForPrompts = 4;

/// More partial results than this take longer to write and merge than a second
/// step does.
static constexpr int64_t kCheapPartBytes = 4 << 20;

/// The work items of a narrow merge that an SM runs at once.
static constexpr int64_t kNarrowItems = 8;

bool attn::shouldSplit(AttentionOpInterface op) {
  ScheduleAttr schedule = op.getScheduleAttr();
  // A merge would not know whether the op has run. What it writes for a cache
  // that was copied is replaced.
  bool isOnCopy =
      op.getUnless() &&
      getView(op.getKeys()).getMemory().getDefiningOp<memref::AllocOp>();
  if (isa<PartialOp>(op) || !schedule || schedule.getSplits() == 1 ||
      op.getIfIrregular() || isOnCopy)
    return false;
  return !(isSplitEvenly(op) && op.getInvariant() &&
           schedule.getSplits() == kAutoSplits);
}

bool attn::isSplitEvenly(AttentionOpInterface op) {
  return op.isRagged() || op.isIndexed();
}

/// A list's partitions all have its width, and as few as one step of each warp.
static Scalar countListPartitions(ScalarBuilder &b, AttentionOpInterface op) {
  ScheduleAttr schedule = op.getScheduleAttr();
  WorkDivision work(op);
  Scalar items = b.dim(op.getQuery(), 0) * work.headTiles;
  // Without roles, an SM needs two blocks to hide their latencies.
  Scalar places =
      countProcessors(b) * (schedule.hasRoles() ? 1 : 2) * schedule.getItems();
  Scalar steps = getReach(b, op).ceilDiv(schedule.getTile().columns *
                                         schedule.getSlices());
  int64_t partBytes = op.getHeads() * op.getValues().getType().getDim() * 4;
  Scalar isCheap =
      b.dim(op.getQuery(), 0) * steps <= kCheapPartBytes / partBytes;
  Scalar each = steps.ceilDiv((places / items.max(1)).max(1))
                    .max(isCheap.select(b.index(1), 2));
  return steps.ceilDiv(each).max(1);
}

/// Only few tiles of queries are split at all.
Scalar attn::countEvenPartitions(ScalarBuilder &b, AttentionOpInterface op) {
  ScheduleAttr schedule = op.getScheduleAttr();
  if (schedule.getSplits() != kAutoSplits)
    return b.index(schedule.getSplits());
  if (op.isIndexed())
    return countListPartitions(b, op);
  WorkDivision work(op);
  Scalar items = work.countTokenTiles(b) * work.headTiles;
  return (countProcessors(b) * schedule.getItems() / items.max(1))
      .min(getReach(b, op) / (schedule.getTile().columns * kTilesForPrompts))
      .max(1);
}

namespace {
class Dealer {
public:
  Dealer(ScalarBuilder &b, AttentionOpInterface op)
      : b(b), op(op), schedule(op.getScheduleAttr()), work(op),
        items(work.headTiles * work.tilesPerSequence),
        bytesPerKey(getBytesPerKey(op)), sequences(work.countSequences(b)),
        members(sequences.clamp(1, SplitOp::kGroup)), reach(getReach(b, op)),
        places(countProcessors(b) * schedule.getItems()) {}

  SplitOp deal() {
    Scalar none = b.index(0);
    if (schedule.getSplits() != kAutoSplits)
      return build(b.index(schedule.getSplits()), none, none, none);
    if (!op.getInvariant())
      return dealByLoad();
    Scalar most = reach.ceilDiv(kInvariantKeys).min(kInvariantPartitions);
    SplitOp split = build((most <= 1).select(b.index(1), 0),
                          members * (most - 1).max(0), none, none);
    split.setGranule(kInvariantKeys);
    split.setMost(kInvariantPartitions);
    return split;
  }

private:
  SplitOp dealByLoad() {
    Scalar wanted = countWantedPartitions(), whole = getWholeKeys();
    Scalar tiles = reach.ceilDiv(schedule.getTile().columns);
    Scalar useful =
        tiles.ceilDiv(schedule.getKvWarps()).max(tiles.min(kThinPartitions));
    Scalar even = (wanted / sequences.max(1)).min(useful).max(1);
    even = (even > kNarrowMerge.rows)
               .select(even - even % kNarrowMerge.rows, even);
    even = (reach > whole).select(even, 1);
    Scalar isEven =
        (sequences <= 1) | (reach <= even * (kEvenBytes / bytesPerKey));
    // Blocks that start early pile up on some SMs unless they occupy all.
    Scalar wave = schedule.hasRoles() ? wanted : wanted.max(places * 2 / items);
    // A split that the device deals pays for most of the merge in any case.
    return build(isEven.select(even, 0), getExtra(countWaves(wave) * wave),
                 getExtra(wave), whole.min(kWholeBytes / bytesPerKey));
  }

  /// How many partitions, of all sequences, occupy the device once; or twice,
  /// if equal sequences would otherwise leave much of it idle.
  Scalar countWantedPartitions() {
    Scalar once = places / items, count = sequences.max(1);
    Scalar busy = (once / count).max(1) * count * items;
    return (busy * 8 < places * 7).select(places * 2 / items, once).max(1);
  }

  /// The keys below which a merge costs more than the idle SMs do.
  Scalar getWholeKeys() {
    Scalar idle = places * 6 / 11 - sequences * items;
    return (b.index(kMergeBytes) / idle.max(1)).min(kEvenBytes) / bytesPerKey;
  }

  /// The fewest waves of so many partitions that equal sequences would nearly
  /// use up. A last wave that is mostly empty cannot keep the memory busy.
  Scalar countWaves(Scalar wave) {
    Scalar waves = b.index(kMostWaves);
    for (int64_t fewer = kMostWaves - 1; fewer > 0; --fewer) {
      Scalar total = wave * fewer;
      waves = (total % members * 12 <= total).select(b.index(fewer), waves);
    }
    return (sequences > SplitOp::kGroup)
        .select(waves.min(kMostWavesAmongGroups), waves);
  }

  /// A number of extra partitions with which equal sequences make at most
  /// `total`, or else stay whole. The highest such number balances unequal
  /// ones best. But what equal ones leave unused are spare blocks, which queue
  /// for the few free SMs and hold up the merge.
  Scalar getExtra(Scalar total) {
    Scalar each = (total / members).max(1);
    Scalar highest = (each * members - 1).min(total);
    Scalar extra = schedule.getPersistent()
                       ? highest
                       : (each > 1).select(total - members, highest);
    return extra.min(SplitOp::kMaxExtra);
  }

  SplitOp build(Value even, Value extra, Value firstWave, Value whole) {
    // The partial results of a piece cost next to nothing beside its keys.
    int64_t results = work.headsPerTile * work.tokensPerTile *
                      op.getValues().getType().getDim() * 4;
    Scalar shares = countSharedResults(b, op);
    return SplitOp::create(b, b.getType<SplitType>(), op.getKeys(),
                           b.dim(op.getQuery(), 0), op.getQueryStarts(),
                           op.getFewKeys(), even, extra, firstWave, reach,
                           whole, shares ? op.getPrefixes() : nullptr, shares,
                           op.getTokens(), schedule.getTile().columns,
                           std::max(kPieceBytes, 128 * results) / bytesPerKey,
                           /*most=*/nullptr);
  }

  ScalarBuilder &b;
  AttentionOpInterface op;
  ScheduleAttr schedule;
  WorkDivision work;
  /// The work items of one partition.
  int64_t items;
  int64_t bytesPerKey;
  Scalar sequences;
  /// The sequences of the largest group that the device deals among.
  Scalar members;
  Scalar reach;
  /// The work items of one block on each SM.
  Scalar places;
};
} // namespace

SplitOp attn::splitDecodes(ScalarBuilder &b, AttentionOpInterface op) {
  return Dealer(b, op).deal();
}

SmallVector<MergeCase> attn::chooseMerges(ScalarBuilder &b,
                                          AttentionOpInterface op) {
  MergeKind kind = op.getScheduleAttr().getMerge();
  // The two merges add in different orders.
  if (kind != MergeKind::Auto || op.getInvariant() ||
      (op.isRagged() && !op.isIndexed()))
    return {{b.i1(true), kind != MergeKind::Narrow}};
  // A list has many partitions only if there are few tokens.
  if (op.isIndexed()) {
    Scalar isWide = countEvenPartitions(b, op) <= 2 * kWideMerge.rows;
    return {{~isWide, /*isWide=*/false}, {isWide, /*isWide=*/true}};
  }
  int64_t perSequence =
      static_cast<int64_t>(op.getTokens()) * op.getHeads() *
      llvm::divideCeilSigned(op.getValues().getType().getDim(),
                             kNarrowMerge.columns);
  Scalar items = op.countSequences(b) * perSequence;
  Scalar few = countProcessors(b) * kNarrowItems;
  return {{items <= few, /*isWide=*/false}, {items > few, /*isWide=*/true}};
}

/// Merging is all latency on a GPU, so a warp loads about 32 registers' worth
/// at a step, in the shape that makes the fewest steps.
SmallVector<UnitShape> attn::getMergeShapes(MergeOp op, const Chip &chip) {
  int64_t dim = op.getParts().getType().getDimSize(3);
  if (chip.isCpu())
    return {{1, 8, dim > 256 ? 64 : dim}};
  if (!op.getWide())
    return {{1, kNarrowMerge.rows, std::gcd(dim, kNarrowMerge.columns)}};
  int64_t columns = std::gcd(dim, kWideMerge.columns);
  UnitShape few{.heads = std::min<int64_t>(512 / columns, 16),
                .partitions = 2,
                .columns = columns,
                .most = 4};
  UnitShape some{1, kWideMerge.rows, columns, /*most=*/16};
  UnitShape many{1, 32, std::gcd<int64_t>(dim, 32)};
  if (columns == many.columns)
    return {few, many};
  // Without a split each unit is an item, and narrow ones would be too many.
  if (!op.getSplit())
    return {few, some};
  return {few, some, many};
}
