//===- Classifier.cpp - How much of a tile a mask leaves ------------------===//

#include "Classifier.h"
#include "Intervals.h"
#include "attn/Analysis/WorkDivision.h"

using namespace mlir;
using namespace mlir::attn;
using attn_tile::ScanOp;

/// The warps that an SM holds at once.
static constexpr int64_t kItemsPerProcessor = 64;

/// Several rows hide the latency of one another's loads, but their copies of
/// the region take time to compile.
static constexpr int64_t kRowsAtOnce = 4, kMostOpsForSeveralRows = 64;

ScheduleAttr attn::getClassifyingSchedule(MLIRContext *context,
                                          const Chip &chip) {
  return ScheduleAttr::get(
      context, Schedule{.tile = {1, 1}, .items = chip.isCpu() ? 1 : 4});
}

Scalar attn::countClassifyingItems(ScalarBuilder &host, Scalar rows,
                                   Scalar tiles) {
  Scalar places = countProcessors(host) * kItemsPerProcessor;
  return (places / rows.max(1)).min(tiles).clamp(1, ScanOp::kMaxCount);
}

Classifier::Classifier(TileBuilder &b, Region &mask, Scalar sequence,
                       Span heads, Span positions, Scalar keys,
                       int64_t keysPerTile)
    : b(b), mask(mask), sequence(sequence), heads(heads), positions(positions),
      keysPerTile(keysPerTile),
      visibility(b, mask, sequence, positions, {b.i32(0), keys}) {}

Span Classifier::getCandidates() {
  auto [begin, end] = visibility.seenByAny;
  Scalar first = begin / keysPerTile, hasAny = positions.count > 0;
  hasAny = hasAny & (begin < end);
  return {first, hasAny.select(end.ceilDiv(keysPerTile) - first, 0)};
}

Scalar Classifier::estimate(Scalar tile) {
  auto cover = [](Span span) {
    return Interval{span.first, span.first + (span.count - 1)};
  };
  Scalar first = tile * keysPerTile, end = first + keysPerTile;
  Scalar surely = first >= visibility.passedByAll.begin;
  surely = surely & (end <= visibility.passedByAll.end);
  Scalar maybe = first < visibility.seenByAny.end;
  maybe = maybe & (end > visibility.seenByAny.begin);
  for (Interval conjunct : buildIntervals(b, mask,
                                          {{sequence, sequence},
                                           cover(heads),
                                           cover(positions),
                                           {first, end - 1}},
                                          visibility.bounds.unreadable)) {
    surely = surely & conjunct.low;
    maybe = maybe & conjunct.high;
  }
  Scalar seen = surely.select(b.i32(kWholeTile), kPartialTile);
  return maybe.select(seen, kHiddenTile);
}

Scalar Classifier::examine(Scalar tile) {
  bool isSmall =
      std::ssize(mask.front().getOperations()) <= kMostOpsForSeveralRows;
  int64_t rowsAtOnce = isSmall ? kRowsAtOnce : 1;
  Scalar rows = positions.count * heads.count;
  auto countVisible = [&](Scalar firstRow, Scalar firstColumn) {
    Scalar columns = (b.i32(keysPerTile) - firstColumn).min(keysPerTile);
    Scalar firstKey = tile * keysPerTile + firstColumn;
    auto weigh = [&](Scalar column) {
      Scalar count = b.i32(0);
      for (int64_t next : llvm::seq(rowsAtOnce)) {
        Scalar row = (firstRow + next).min(rows - 1);
        Scalar head = heads.first + row % heads.count;
        Scalar position = positions.first + row / heads.count;
        count = count + visibility.isVisible(head, position, {firstKey, column})
                            .select(b.i32(1), 0);
      }
      return count;
    };
    return b.scan(columns, /*limit=*/Value(), weigh).getSum();
  };
  // The state is the next row, and the visible scores before it.
  auto getState = [&](ArrayRef<Scalar> at) {
    Scalar some = at[1]
                      .equals(at[0] * keysPerTile)
                      .select(b.i32(kWholeTile), kPartialTile);
    return (at[1] > 0).select(some, kHiddenTile);
  };
  auto goesOn = [&](ArrayRef<Scalar> at) {
    Scalar isOpen = ~getState(at).equals(kPartialTile);
    return isOpen & (at[0] < rows);
  };
  auto advance = [&](ArrayRef<Scalar> at) {
    auto add = [&](Scalar column, ValueRange old) {
      return SmallVector<Value>{b.wrap(old[0]) + countVisible(at[0], column)};
    };
    Value count = b.forRange(b.i32(0), b.i32(keysPerTile),
                             b.i32(ScanOp::kMaxCount), at[1], add)[0];
    return SmallVector<Value>{at[0] + rowsAtOnce, count};
  };
  return getState(b.iterate({b.i32(0), b.i32(0)}, goesOn, advance));
}

TileStates Classifier::classify(Span tiles) {
  Scalar count = tiles.count.min(TileStates::kMostTiles);
  auto place = [&](Scalar next) {
    return estimate(tiles.first + next) << next * 2;
  };
  Scalar estimates = b.wrap(b.scan(count, /*limit=*/Value(), place).getSum());
  auto settle = [&](Scalar next, ValueRange old) {
    Scalar isOpen = TileStates{estimates}.get(next).equals(kPartialTile);
    return SmallVector<Value>(b.renewIf(isOpen, old, [&] {
      Scalar change = examine(tiles.first + next) - kPartialTile;
      return SmallVector<Value>{(change << next * 2) + old[0]};
    }));
  };
  Scalar end = estimates.equals(0).select(b.i32(0), count);
  return {b.wrap(b.forRange(b.i32(0), end, b.i32(1), estimates, settle)[0])};
}
