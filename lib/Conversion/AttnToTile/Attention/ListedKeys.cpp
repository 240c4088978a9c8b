//===- ListedKeys.cpp - The keys that a query lists -----------------------===//
//
// An item has one query token, so whatever its rows do not tell apart follows
// from the key alone. Each step turns its part of the list into a column of
// positions. The loads gather by that column, and the scores are masked by it.
// A bad index makes its scores NaN, which reach every result.
//
//===----------------------------------------------------------------------===//

#include "KeySource.h"

#include <cmath>

using namespace mlir;
using namespace mlir::attn;

/// In place of a position. Neither is read.
static constexpr int64_t kHidden = -1, kBad = -2;

namespace {
class ListedKeys : public KeySource {
public:
  ListedKeys(KernelBuilder &kernel, AttentionOpInterface op,
             const WorkItem &item, size_t segment)
      : KeySource(kernel, op, item, segment),
        list(getSegments(op.getKeys())[segment].list),
        granule(list.getGranuleAttr().getInt()) {
    Scalar tokens = kernel.host.dim(op.getQuery(), 0);
    kernel.requireExtent(list.getIndices(), 0, tokens,
                         "as in '" + describeBuffer(op.getQuery()) + "'");
    visited = {b.i32(0), countEntries(tokens) * granule};
  }

  Access access(ViewOpInterface view, Scalar first) override {
    return KeyView(kernel, view)
        .gather(sequence, item.kvHead, findPositions(first));
  }

  Value mapScores(Value scores, Scalar first, ScoreFn body) override {
    return b.map({scores, findRow(first)}, [&](const Elements &x) {
      return body(x[0], x.row, {b.i32(0), x[1]});
    });
  }

  Value mask(Value scores, Scalar, Scalar first) override {
    return mapScores(scores, first,
                     [&](Scalar score, Scalar row, KeyPlace key) {
                       Scalar position = key.column;
                       if (!visibility.hasExactRanges())
                         score = isVisible(row, key).select(score, -HUGE_VAL);
                       Scalar otherwise =
                           position.equals(kBad).select(b.f32(NAN), -HUGE_VAL);
                       return (position >= 0).select(score, otherwise);
                     });
  }

private:
  Scalar countEntries(Scalar tokens) {
    ScalarBuilder &host = kernel.host;
    Scalar width = host.dim(list.getIndices(), 2);
    kernel.require(width <= kMaxLength / granule,
                   "'" + describeBuffer(list.getIndices()) +
                       "' must list fewer than 2^30 keys for a query, but has "
                       "{0} entries",
                   width);
    if (!list.getCounts())
      return kernel.pass(width);
    Scalar counts = host.dim(list.getCounts(), 0);
    Scalar sharing = tokens / counts.max(1);
    kernel.require((sharing * counts).equals(tokens),
                   "{0} tokens cannot share the {1} entries of '" +
                       describeBuffer(list.getCounts()) + "' equally",
                   {tokens, counts});
    Scalar given = b.fetch(list.getCounts(),
                           item.firstToken / kernel.pass(sharing.max(1)));
    Scalar count = given.clamp(0, kernel.pass(width));
    isValid = isValid & count.equals(given);
    return count;
  }

  /// Only reads, so that nothing waits for them until it must.
  Value fetchEntries(Scalar first) {
    bool isShared = list.getIndices().getType().getDimSize(1) == 1;
    Scalar head = isShared ? b.i32(0) : item.kvHead;
    return b.generate({keysPerTile, 1}, [&](const Elements &x) {
      return b.fetch(list.getIndices(),
                     {item.firstToken, head, (first + x.row) / granule});
    });
  }

  Scalar getPosition(Scalar entry, Scalar number) {
    Scalar position = entry * granule + number % granule;
    Scalar isInside = entry.below(sequence.length.ceilDiv(granule));
    Scalar isSeen = position >= visibility.seenByAny.begin;
    isSeen = isSeen & (position < visibility.seenByAny.end);
    Scalar outside = list.getSkipOutside()
                         ? b.i32(kHidden)
                         : entry.equals(-1).select(b.i32(kHidden), kBad);
    position = isInside.select(isSeen.select(position, kHidden), outside);
    return (number < visited.end).select(position, kHidden);
  }

  Value findPositions(Scalar first) {
    return b.map(fetchEntries(first), [&](const Elements &x) {
      return getPosition(x[0], first + x.row);
    });
  }

  /// The positions for the scores, in which a bad page counts as a bad index.
  Value findRow(Scalar first) {
    return b.asRow(b.map(fetchEntries(first), [&](const Elements &x) {
      Scalar position = getPosition(x[0], first + x.row);
      if (!isa<PagedKVOp>(keys))
        return position;
      Scalar page =
          KeyView(kernel, keys)
              .fetchPage(sequence, position / keys.getViewType().getPage());
      Scalar isBad = ~page.below(countPages(kernel, keys, values));
      return (isBad & (position >= 0)).select(b.i32(kBad), position);
    }));
  }

  IndexedKVOp list;
  int64_t granule;
};
} // namespace

std::unique_ptr<KeySource> attn::getListedKeys(KernelBuilder &kernel,
                                               AttentionOpInterface op,
                                               const WorkItem &item,
                                               size_t segment) {
  return std::make_unique<ListedKeys>(kernel, op, item, segment);
}
