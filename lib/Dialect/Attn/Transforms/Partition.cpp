//===- Partition.cpp - Split the keys among work items --------------------===//

#include "attn/Analysis/WorkDivision.h"
#include "attn/Dialect/Attn/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::attn {
#define GEN_PASS_DEF_PARTITION
#include "attn/Dialect/Attn/Transforms/Passes.h.inc"
} // namespace mlir::attn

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
/// of 11 processors to read at that rate.
static constexpr int64_t kMergeBytes = 6 << 20;

/// Several groups of sequences fill the ends of one another's waves, so each
/// needs fewer. With only one each, ragged batches take up to 5% longer.
static constexpr int64_t kMostWaves = 4, kMostWavesAmongGroups = 2;

/// Up to this many partitions, more processors gain more than their idle warps
/// and the longer merge cost.
static constexpr int64_t kThinPartitions = 16;

/// An invariant op has a partition for each so many keys, up to the most.
static constexpr int64_t kInvariantKeys = 1024, kInvariantPartitions = 16;

/// A partition of a prompt repays its partial results after this many tiles.
static constexpr int64_t kTilesForPrompts = 4;

/// The work items of a narrow merge that a processor runs at once.
static constexpr int64_t kNarrowItems = 8;

namespace {
class Partitioner {
public:
  explicit Partitioner(AttentionOpInterface op)
      : op(op), schedule(op.getScheduleAttr()), work(op), b(op),
        granule(schedule.getTile().columns), sequences(work.countSequences(b)),
        members(sequences.clamp(1, SplitOp::kGroup)), reach(getReach(b, op)),
        processors(b.wrap(ProcessorsOp::create(b, b.getIndexType()))),
        places(processors * schedule.getItems()) {}

  void run() {
    if (op.isRagged())
      splitPrompts();
    else
      splitDecodes();
    op.erase();
  }

private:
  bool isAutomatic() { return schedule.getSplits() == kAutoSplits; }

  /// Prompts are split evenly, and only if there are few tiles of them.
  void splitPrompts() {
    Scalar partitions = b.index(schedule.getSplits());
    if (isAutomatic()) {
      Scalar tiles = work.countTokenTiles(b);
      partitions = (places / (tiles * work.headTiles).max(1))
                       .min(reach / (granule * kTilesForPrompts))
                       .max(1);
    }
    Scalar tokens = (partitions > 1).select(b.dim(op.getQuery(), 0), 0);
    PartialOp partial = buildPartial(tokens, partitions, /*split=*/Value());
    buildMerge(partial, tokens > 0, schedule.getMerge() != MergeKind::Narrow);
  }

  /// How many (sequence, partition) pairs fill the device once; or twice, if
  /// equal sequences would otherwise leave much of it idle.
  Scalar countWantedShares() {
    int64_t items = work.headTiles * work.tilesPerSequence;
    Scalar once = places / items, count = sequences.max(1);
    Scalar filled = (once / count).max(1) * count * items;
    return (filled * 8 < places * 7).select(places * 2 / items, once).max(1);
  }

  /// The operands of `attn.split`.
  struct Dealing {
    Scalar even, extra, fill, whole;
  };

  /// The keys below which a merge costs more than the idle processors do.
  Scalar getWholeKeys() {
    Scalar idle =
        places * 6 / 11 - sequences * (work.headTiles * work.tilesPerSequence);
    return (b.index(kMergeBytes) / idle.max(1)).min(kEvenBytes) /
           getBytesPerKey(op);
  }

  Dealing dealByLoad() {
    Scalar wanted = countWantedShares(), whole = getWholeKeys();
    Scalar tiles = reach.ceilDiv(granule);
    Scalar useful =
        tiles.ceilDiv(schedule.getKvWarps()).max(tiles.min(kThinPartitions));
    Scalar even = (wanted / sequences.max(1)).min(useful).max(1);
    even = (even > kNarrowMerge.rows)
               .select(even - even % kNarrowMerge.rows, even);
    even = (reach > whole).select(even, 1);
    Scalar isEven =
        (sequences <= 1) | (reach <= even * (kEvenBytes / getBytesPerKey(op)));
    // Blocks that start early pile up on some processors unless they fill all.
    int64_t items = work.headTiles * work.tilesPerSequence;
    Scalar fill = schedule.getLoad() == LoadKind::Tma
                      ? wanted
                      : wanted.max(places * 2 / items);
    // A split that the device deals pays for most of the merge in any case.
    return {isEven.select(even, 0), getExtra(countWaves(fill) * fill),
            getExtra(fill), whole.min(kWholeBytes / getBytesPerKey(op))};
  }

  /// The fewest waves of `fill` shares that equal sequences would nearly use
  /// up. A last wave that is mostly empty cannot keep the memory busy.
  Scalar countWaves(Scalar fill) {
    Scalar waves = b.index(kMostWaves);
    for (int64_t fewer = kMostWaves - 1; fewer > 0; --fewer) {
      Scalar shares = fill * fewer;
      waves = (shares % members * 12 <= shares).select(b.index(fewer), waves);
    }
    return (sequences > SplitOp::kGroup)
        .select(waves.min(kMostWavesAmongGroups), waves);
  }

  /// A number of extra partitions with which equal sequences make at most
  /// `shares`, or else stay whole. The highest such number balances unequal
  /// ones best. But what equal ones leave unused are spare blocks, which queue
  /// for the few free processors and hold up the merge.
  Scalar getExtra(Scalar shares) {
    Scalar each = (shares / members).max(1);
    Scalar highest = (each * members - 1).min(shares);
    Scalar extra = schedule.getPersistent()
                       ? highest
                       : (each > 1).select(shares - members, highest);
    return extra.min(SplitOp::kMaxExtra);
  }

  /// The keys of a partition whose partial results cost next to nothing.
  int64_t getPieceKeys() {
    int64_t results = work.headsPerTile * work.tokensPerTile *
                      op.getValues().getType().getDim() * 4;
    return std::max(kPieceBytes, 128 * results) / getBytesPerKey(op);
  }

  Dealing dealByLength() {
    Scalar most = reach.ceilDiv(kInvariantKeys).min(kInvariantPartitions);
    return {(most <= 1).select(b.index(1), 0), members * (most - 1).max(0),
            b.index(0), b.index(0)};
  }

  void splitDecodes() {
    bool byLength = isAutomatic() && op.getInvariant();
    auto [even, extra, fill, whole] =
        byLength        ? dealByLength()
        : isAutomatic() ? dealByLoad()
                        : Dealing{b.index(schedule.getSplits()), b.index(0),
                                  b.index(0), b.index(0)};
    Value split = SplitOp::create(
        b, b.getType<SplitType>(), op.getKeys(), b.dim(op.getQuery(), 0),
        op.getQueryStarts(), op.getFewKeys(), even, extra, fill, reach, whole,
        op.getTokens(), byLength ? kInvariantKeys : granule, getPieceKeys(),
        byLength ? b.getI64IntegerAttr(kInvariantPartitions) : nullptr);
    Scalar allSlots = (even > 0).select((even > 1).select(sequences * even, 0),
                                        sequences.ceilDiv(SplitOp::kGroup) *
                                            countSlots(members, extra));
    auto tokens = static_cast<int64_t>(op.getTokens());
    PartialOp partial = buildPartial(b.index(tokens), allSlots, split);

    // The two merges add in different orders.
    if (schedule.getMerge() != MergeKind::Auto || op.getInvariant())
      return buildMerge(partial, allSlots > 0,
                        schedule.getMerge() != MergeKind::Narrow);
    int64_t perSequence =
        tokens * op.getHeads() *
        llvm::divideCeilSigned(op.getValues().getType().getDim(),
                               kNarrowMerge.columns);
    Scalar items = sequences * perSequence, few = processors * kNarrowItems;
    buildMerge(partial, (allSlots > 0) & (items <= few), /*wide=*/false);
    buildMerge(partial, (allSlots > 0) & (items > few), /*wide=*/true);
  }

  PartialOp buildPartial(Value tokens, Value slots, Value split) {
    auto allocate = [&](ArrayRef<int64_t> shape) -> Value {
      return memref::AllocOp::create(b, MemRefType::get(shape, b.getF32Type()),
                                     ValueRange{tokens, slots});
    };
    constexpr int64_t kDynamic = ShapedType::kDynamic;
    Value parts = allocate(
        {kDynamic, op.getHeads(), kDynamic, op.getValues().getType().getDim()});
    // In one number, a large maximum would absorb the logarithm of the sum.
    Value max = allocate({kDynamic, op.getHeads(), kDynamic});
    Value sum = allocate({kDynamic, op.getHeads(), kDynamic});
    auto partial = PartialOp::create(
        b, op.getQuery(), op.getQueryStarts(), op.getTokens(), op.getLongest(),
        op->getAttrOfType<ShareAttr>("share"), op.getFewKeys(), op.getKeys(),
        op.getValues(), op.getScale(), op.getCausal(), op.getWindow(),
        op.getInvariant(), op.getSinks(), op.getKvHeads(),
        /*ifIrregular=*/false,
        /*partition_size=*/IntegerAttr(), split, parts, /*lse=*/Value(), max,
        sum, op.getOut(), op.getLse(), schedule);
    partial.getScore().takeBody(op.getScore());
    partial.getMask().takeBody(op.getMask());
    partial.getValid().takeBody(op.getValid());
    return partial;
  }

  void buildMerge(PartialOp partial, Value condition, bool wide) {
    OpBuilder inside = scf::IfOp::create(b, condition).getThenBodyBuilder();
    Value split = partial.getSplit();
    MergeOp::create(inside, op.getLoc(), partial.getOut(),
                    split ? Value() : op.getQueryStarts(), /*partLse=*/Value(),
                    partial.getMax(), partial.getSum(), split, wide,
                    op.getOut(), op.getLse());
  }

  AttentionOpInterface op;
  ScheduleAttr schedule;
  WorkDivision work;
  ScalarBuilder b;
  /// The fewest keys that are worth a partition.
  int64_t granule;
  Scalar sequences;
  /// The sequences of the largest group that the device deals among.
  Scalar members;
  Scalar reach, processors;
  /// The work items of one block on each processor.
  Scalar places;
};
} // namespace

static bool shouldSplit(AttentionOpInterface op) {
  ScheduleAttr schedule = op.getScheduleAttr();
  // A merge would not know whether an `if_irregular` op has run.
  if (isa<PartialOp>(op) || !schedule || schedule.getSplits() == 1 ||
      op.getIfIrregular())
    return false;
  return !(op.isRagged() && op.getInvariant() &&
           schedule.getSplits() == kAutoSplits);
}

namespace {
struct Partition : attn::impl::PartitionBase<Partition> {
  void runOnOperation() override {
    getOperation().walk([](AttentionOpInterface op) {
      if (shouldSplit(op))
        Partitioner(op).run();
    });
  }
};
} // namespace
