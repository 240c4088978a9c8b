//===- KeySource.cpp - The keys that one loop steps through ---------------===//

#include "KeySource.h"

#include <cmath>
#include <numeric>

using namespace mlir;
using namespace mlir::attn;

/// A wider step is meant to hold a whole window.
static constexpr int64_t kWidestUsualStep = 128;

static Visibility::Range getOwnedKeys(TileBuilder &b, AttentionOpInterface op,
                                      const WorkItem &item, Scalar keys) {
  auto partial = dyn_cast<PartialOp>(*op);
  std::optional<uint64_t> size =
      partial ? partial.getPartitionSize() : std::nullopt;
  if (!size)
    return {op.skipsPrefixes() ? item.sharedKeys : b.i32(0), keys};
  auto getStart = [&](Scalar partition) {
    return (partition.toI64() * *size).min(keys.toI64()).toI32();
  };
  Scalar next = item.partition + 1;
  return {getStart(item.partition),
          (next < item.partitions).select(getStart(next), keys)};
}

KeySource::KeySource(KernelBuilder &kernel, AttentionOpInterface op,
                     const WorkItem &item, size_t segment)
    : keys(getSegments(op.getKeys())[segment].view),
      values(getSegments(op.getValues())[segment].view), kernel(kernel),
      b(kernel.device), item(item),
      keysPerTile(op.getScheduleAttr().getTile().columns),
      sequence(segment == 0 ? item.keys
                            : KeyView(kernel, keys).locate(item.sequence)),
      visibility(b, op.getMask(), item.sequence,
                 {item.firstPosition, item.tokenCount},
                 getOwnedKeys(b, op, item, sequence.length)) {
  visited = visibility.seenByAny;
  alignment = keysPerTile;
  isValid = segment == 0 ? b.i1(true) : sequence.isValid;
}

AdjacentKeys::AdjacentKeys(KernelBuilder &kernel, AttentionOpInterface op,
                           const WorkItem &item)
    : KeySource(kernel, op, item, /*segment=*/0),
      isBackward(op.getScheduleAttr().getBackward()), origin(b.i32(0)),
      firstLiveKey(visibility
                       .getRange(sequence.length - item.queries.count,
                                 sequence.length - 1)
                       .begin) {
  if (!op.isRagged() || op.getInvariant() || visibility.bounds.begins.empty() ||
      !visibility.bounds.unreadable.empty())
    return;
  // A window's first tile starts at its edge, or as near as the pages allow.
  int64_t page = op.getKeys().getType().getPage();
  alignment = std::gcd(page, keysPerTile);
  if (page == 0 || keysPerTile > kWidestUsualStep)
    alignment = std::gcd(alignment, kFinestBox);
  origin = visited.begin % keysPerTile / alignment * alignment;
  visited = {visited.begin - origin, (visited.end - origin).max(0)};
}

Visibility::Range AdjacentKeys::turn(Visibility::Range steps) {
  if (!isBackward)
    return steps;
  Scalar first = visited.begin / keysPerTile;
  Scalar ends = first + visited.end.ceilDiv(keysPerTile);
  return {ends - steps.end, ends - steps.begin.max(0)};
}

Visibility::Range AdjacentKeys::getReach(Scalar firstStep, Scalar endStep) {
  auto [first, end] = turn({firstStep, endStep});
  return {getSeen().begin.max(first * keysPerTile + origin),
          getSeen().end.min(end * keysPerTile + origin)};
}

Scalar AdjacentKeys::getFirstKey(Scalar step) {
  return getTile(turn({step, step + 1}).begin) * keysPerTile + origin;
}

Access AdjacentKeys::access(ViewOpInterface view, Scalar first) {
  return KeyView(kernel, view)
      .access(sequence, item.kvHead, first, keysPerTile, firstLiveKey,
              alignment);
}

Value AdjacentKeys::mapScores(Value scores, Scalar first, ScoreFn body) {
  return b.map(scores, [&](const Elements &x) {
    return body(x[0], x.row, place(first, x.column));
  });
}

Visibility::Range AdjacentKeys::getUnmaskedSteps() {
  if (!visibility.bounds.unreadable.empty())
    return {b.i32(0), b.i32(0)};
  auto [begin, end] = visibility.passedByAll;
  if (alignment < keysPerTile)
    std::tie(begin, end) =
        std::pair((begin - origin).max(0), (end - origin).max(0));
  return {begin.ceilDiv(keysPerTile), end / keysPerTile};
}

Value AdjacentKeys::mask(Value scores, Scalar step, Scalar first) {
  auto [begin, end] = turn(getUnmaskedSteps());
  return b.mask(scores, step, begin, end, [&](const Elements &x) {
    return isVisible(x.row, place(first, x.column)).select(x[0], -HUGE_VAL);
  });
}

SmallVector<std::unique_ptr<KeySource>, 2>
KeySource::getAll(KernelBuilder &kernel, AttentionOpInterface op,
                  const WorkItem &item, const std::optional<TileLists> &lists) {
  SmallVector<std::unique_ptr<KeySource>, 2> sources;
  for (auto [number, segment] : llvm::enumerate(getSegments(op.getKeys())))
    sources.push_back(segment.list ? getListedKeys(kernel, op, item, number)
                      : lists
                          ? getListedTiles(kernel, op, item, *lists)
                          : std::make_unique<AdjacentKeys>(kernel, op, item));
  return sources;
}
