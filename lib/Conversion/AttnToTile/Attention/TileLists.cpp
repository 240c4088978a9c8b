//===- TileLists.cpp - The tiles that a mask leaves each item -------------===//

#include "TileLists.h"
#include "../Masks/Classifier.h"
#include "KeyView.h"
#include "PromptTiles.h"
#include "Queries.h"

using namespace mlir;
using namespace mlir::attn;

/// A word's two counts share a number, which 128 words cannot overflow.
static constexpr int64_t kCountBits = 15;

namespace {
/// The candidates of a list, in words of states. Its items take turns at them.
struct Words {
  Words(Span tiles, Scalar items)
      : tiles(tiles),
        size(tiles.count.ceilDiv(items).clamp(1, TileStates::kMostTiles)),
        count(tiles.count.ceilDiv(size).max(1)) {}

  Span getTiles(Scalar word) const {
    Scalar skipped = word * size;
    return {tiles.first + skipped, (tiles.count - skipped).min(size)};
  }

  Span tiles;
  Scalar size, count;
};

class Lister {
public:
  Lister(AttentionOpInterface op, const Chip &chip)
      : op(op), work(op), host(op),
        schedule(getClassifyingSchedule(op.getContext(), chip)),
        keysPerTile(op.getScheduleAttr().getTile().columns) {
    bool tellsHeadsApart = !op.getMask().getArgument(kHead).use_empty();
    result.listsPerTile = tellsHeadsApart ? work.headTiles : 1;
    lists = work.countNumberedTiles(host) * result.listsPerTile;
    Scalar tiles = getView(op.getKeys()).getCapacity(host).ceilDiv(keysPerTile);
    items = countClassifyingItems(host, lists, tiles);
    candidates = allocate({}, "candidate tiles");
    words = allocate(tiles.ceilDiv(TileStates::kMostTiles).max(items),
                     "states of tiles");
    result.counts = allocate({}, "counts of tiles");
    result.tiles = allocate(tiles, "lists of tiles");
  }

  TileLists build() {
    launchClassifying();
    launchListing();
    if (op.isRagged())
      launchSorting();
    return result;
  }

private:
  /// Two numbers for each list, or two rows of so many.
  Value allocate(Value columns, StringRef name) {
    SmallVector<int64_t> shape = {ShapedType::kDynamic, 2};
    SmallVector<Value> extents = {lists};
    if (columns) {
      shape.push_back(ShapedType::kDynamic);
      extents.push_back(columns);
    }
    return allocateWorkspace(host, MemRefType::get(shape, host.getI32Type()),
                             extents, name);
  }

  /// The sequence of a numbered tile, and the tokens of it that come before.
  std::pair<Scalar, Scalar> locate(KernelBuilder &kernel, Scalar tile) {
    if (!op.isRagged())
      return {tile / work.tilesPerSequence,
              tile % work.tilesPerSequence * work.tokensPerTile};
    PromptTiles prompts(kernel, op);
    Scalar sequence = prompts.findSequence(tile);
    Scalar earlier = (tile - prompts.getFirstTile(sequence)).max(0);
    return {sequence, earlier * work.tokensPerTile};
  }

  Classifier getClassifier(KernelBuilder &kernel, Scalar list) {
    TileBuilder &b = kernel.device;
    auto [sequence, skipped] = locate(kernel, list / result.listsPerTile);
    Scalar queries = findQueries(kernel, op, sequence).count;
    Scalar keys = KeyView(kernel, op.getKeys()).locate(sequence).length;
    Span positions{keys - queries + skipped,
                   (queries - skipped).min(work.tokensPerTile)};
    Span heads = op.getMask().getArgument(kHead).use_empty()
                     ? Span{b.i32(0), b.i32(1)}
                     : findHeads(op, list % result.listsPerTile);
    return {b, op.getMask(), sequence, heads, positions, keys, keysPerTile};
  }

  void launchClassifying() {
    KernelBuilder kernel(op, schedule, "classify");
    TileBuilder &b = kernel.device;
    Scalar stride = kernel.pass(items), list = kernel.getItem() / stride,
           turn = kernel.getItem() % stride;
    Classifier classifier = getClassifier(kernel, list);
    Words all(classifier.getCandidates(), stride);
    b.when(turn.equals(0), [&] {
      b.storeScalar(all.tiles.first, candidates, {list, b.i32(0)});
      b.storeScalar(all.tiles.count, candidates, {list, b.i32(1)});
    });
    b.forEach(turn, all.count, stride, [&](Scalar word) {
      TileStates states = classifier.classify(all.getTiles(word));
      auto count = [&](Scalar next) {
        Scalar state = states.get(next);
        return state.equals(kPartialTile)
            .select(b.i32(1 << kCountBits), state / kWholeTile);
      };
      Value counts =
          b.scan(b.i32(TileStates::kMostTiles), /*limit=*/Value(), count)
              .getSum();
      b.storeScalar(states.bits, words, {list, b.i32(0), word});
      b.storeScalar(counts, words, {list, b.i32(1), word});
    });
    kernel.launch(lists * items);
  }

  /// Returns the `counts` of both kinds after these tiles.
  SmallVector<Value> append(TileBuilder &b, Scalar list, Span tiles,
                            TileStates states, ValueRange counts) {
    auto appendOne = [&](Scalar next, ValueRange old) {
      Scalar state = states.get(next), isWhole = state.equals(kWholeTile);
      b.when(state > kHiddenTile, [&] {
        Scalar kind =
            isWhole.select(b.i32(TileLists::kWhole), TileLists::kPartial);
        b.storeScalar(tiles.first + next, result.tiles,
                      {list, kind, isWhole.select(old[0], old[1])});
      });
      return SmallVector<Value>{state / kWholeTile + old[0],
                                (state & kPartialTile) + old[1]};
    };
    Scalar end = states.bits.equals(0).select(b.i32(0), tiles.count);
    return b.forRange(b.i32(0), end, b.i32(1), counts, appendOne);
  }

  void launchListing() {
    KernelBuilder kernel(op, schedule, "list");
    TileBuilder &b = kernel.device;
    Scalar stride = kernel.pass(items), list = kernel.getItem() / stride,
           turn = kernel.getItem() % stride, zero = b.i32(0), one = b.i32(1);
    Words all(
        {b.fetch(candidates, {list, zero}), b.fetch(candidates, {list, one})},
        stride);
    auto takeTurn = [&](Scalar word, ValueRange counts) {
      // The words of the other items, since this one's last turn.
      Scalar since = (word - stride + 1).max(0);
      Scalar passed =
          b.wrap(b.scan(word - since, /*limit=*/Value(), [&](Scalar next) {
                    return b.fetch(words, {list, one, since + next});
                  }).getSum());
      SmallVector<Value> after = append(
          b, list, all.getTiles(word), {b.fetch(words, {list, zero, word})},
          {passed % (1 << kCountBits) + counts[0],
           passed / (1 << kCountBits) + counts[1]});
      b.when(word.equals(all.count - 1), [&] {
        for (auto [kind, count] : llvm::enumerate(after))
          b.storeScalar(count, result.counts, {list, b.i32(kind)});
      });
      return after;
    };
    b.forRange(turn, all.count, stride, {zero, zero}, takeTurn);
    kernel.launch(lists * items);
  }

  /// An item counts the tiles of its sequence that come before its own.
  void launchSorting() {
    Scalar hasChoice = getMostQueries(host, op) > work.tokensPerTile;
    Scalar sorted = hasChoice.select(lists, 0);
    auto type = MemRefType::get({ShapedType::kDynamic}, host.getI32Type());
    result.order = allocateWorkspace(host, type, sorted, "order of tiles");

    KernelBuilder kernel(op, schedule, "sort");
    TileBuilder &b = kernel.device;
    Scalar numbered = kernel.getItem() / result.listsPerTile;
    auto [sequence, skipped] = locate(kernel, numbered);
    Scalar own = skipped / work.tokensPerTile;
    Scalar tiles =
        findQueries(kernel, op, sequence).count.ceilDiv(work.tokensPerTile);
    auto getList = [&](Scalar tile) {
      return result.getList(numbered - own + tile, kernel.getItem());
    };
    auto getWork = [&](Scalar tile) {
      Scalar whole = b.fetch(result.counts, {getList(tile), b.i32(0)});
      return whole + b.fetch(result.counts, {getList(tile), b.i32(1)});
    };
    b.enterIf(own < tiles);
    Scalar ownWork = getWork(own);
    Scalar place = b.countIf(b.i32(0), b.i32(0), tiles, [&](Scalar other) {
      return getWork(other) < (other < own).select(ownWork + 1, ownWork);
    });
    b.when(getList(place).below(kernel.pass(sorted)),
           [&] { b.storeScalar(own, result.order, getList(place)); });
    kernel.launch(sorted);
  }

  AttentionOpInterface op;
  WorkDivision work;
  ScalarBuilder host;
  ScheduleAttr schedule;
  int64_t keysPerTile;
  /// On the host: the number of lists, and of each one's items.
  Scalar lists, items;
  /// Each list's first candidate and their number; its words, and their counts.
  Value candidates, words;
  TileLists result;
};
} // namespace

std::optional<TileLists> TileLists::build(AttentionOpInterface op,
                                          const Chip &chip) {
  auto partial = dyn_cast<PartialOp>(*op);
  bool isListed = !op.isIndexed() && !op.getIfIrregular() &&
                  !(partial && partial.getPartitionSize());
  MaskBounds bounds(op.getMask());
  for (Value conjunct : bounds.unreadable)
    emitRemark(conjunct.getLoc())
        << "this condition is no linear bound on the key position, so "
        << (isListed ? "more kernels list the tiles that it leaves"
                     : "it skips no tile and is evaluated for every score");
  if (!isListed || bounds.unreadable.empty())
    return std::nullopt;
  return Lister(op, chip).build();
}
