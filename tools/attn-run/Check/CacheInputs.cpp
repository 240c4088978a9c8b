//===- CacheInputs.cpp - Seeded arguments for the cache operations --------===//
//
// Every list of places has some that must be skipped.
//
//===----------------------------------------------------------------------===//

#include "Inputs.h"
#include "View.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn::run;

static constexpr int64_t kDefaultPage = 16, kDefaultBlocks = 9;

namespace {
class CacheGenerator {
public:
  CacheGenerator(ArrayRef<Operation *> ops, Draw &draw, const Inputs &inputs,
                 std::optional<int64_t> fixedTokens)
      : draw(draw), lengths(inputs.lengths), counts(inputs.queryLengths),
        batch(std::ssize(lengths)) {
    bool areEqual = llvm::any_of(ops, [](Operation *op) {
      auto next = dyn_cast<NextPositionsOp>(op);
      return next && !next.getStarts();
    });
    for (int64_t sequence = std::ssize(counts); sequence < batch; ++sequence)
      counts.push_back(fixedTokens ? *fixedTokens / batch
                       : areEqual  ? 2
                                   : (3 * sequence + 2) % 5);
    tokens = fixedTokens.value_or(std::accumulate(
        counts.begin(), counts.end(), int64_t{areEqual ? 0 : kSpareRows}));
    for (auto [length, count] : llvm::zip(lengths, counts))
      longest = std::max({longest, length, count});
  }

  void visit(CacheWriteOp op) {
    for (Value source : op.getSources())
      draw.makeNormal(source, tokens);
    SmallVector<int64_t> shape = makeCache(op.getCache(), op.getPositions());
    int64_t heads = shape.back();
    draw.create(op.getTokenScales(), shape);
    if (op.getRotation())
      makeRotation(op.getRotation());
    if (!op.getScales())
      return;
    // Small enough that some values saturate.
    double typical =
        3 / Format::lookup(op.getCache().getType().getElementType())->largest;
    int64_t extents[] = {batch, heads};
    Index wanted = Index(extents).take_back(op.getScales().getType().getRank());
    if (Tensor *scales = draw.create(op.getScales(), llvm::to_vector(wanted)))
      scales->forEachIndex(0, [&](Index at) {
        scales->set(at, typical * std::exp(draw.drawNormal() / 2));
      });
  }

  void visit(WriteRecordsOp op) {
    for (Value source : op.getSources())
      draw.makeNormal(source, tokens);
    SmallVector<int64_t> shape = makeCache(op.getCache(), op.getPositions());
    draw.create(op.getTail(), shape);
    if (!op.getScales())
      return;
    Index heads = Index(shape).take_back(op.getScales().getType().getRank());
    if (Tensor *scales = draw.create(op.getScales(), llvm::to_vector(heads)))
      scales->forEachIndex(0, [&](Index at) {
        scales->set(at, std::exp(draw.drawNormal() / 2));
      });
  }

  void visit(ReadRecordsOp op) {
    draw.create(op.getOut(), {tokens});
    draw.create(op.getTail(), makeCache(op.getCache(), op.getPositions()));
    if (Tensor *cache = draw.find(op.getCache()))
      cache->forEachIndex(1, [&](Index index) {
        draw.drawRecord(op.getRecord(), *cache, draw.find(op.getTail()), index);
      });
  }

  void visit(RotateOp op) {
    draw.makeNormal(op.getInput(), tokens);
    draw.create(op.getOut(), {tokens});
    makeRotation(op.getRotation());
  }

  void visit(CopyBlocksOp op) {
    int64_t blocks = kDefaultBlocks;
    for (Value buffer :
         llvm::concat<Value>(SmallVector<Value>(op.getSources()),
                             SmallVector<Value>(op.getDestinations()))) {
      draw.makeNormal(buffer, kDefaultBlocks);
      if (const Tensor *tensor = draw.find(buffer))
        blocks = std::min(blocks, tensor->getSize(0));
    }
    SmallVector<int64_t> numbers = draw.shuffle(blocks);
    numbers.resize(numbers.size() / 2 * 2);
    numbers.append({-1, 0, 0, kWildPage});
    if (Tensor *pairs = draw.create(op.getPairs(), {std::ssize(numbers) / 2}))
      pairs->forEachIndex(0, [&](Index at) {
        size_t number = 2 * at[0] + at[1];
        pairs->setInteger(at, number < numbers.size() ? numbers[number] : -1);
      });
  }

  void visit(MergeStatesOp op) {
    makeState(op.getLeft(), op.getLeftLse());
    makeState(op.getRight(), op.getRightLse());
    draw.create(op.getOut(), {tokens});
    draw.create(op.getLse(), {tokens});
  }

private:
  /// Returns the extents of the cache before its columns.
  SmallVector<int64_t> makeCache(TypedValue<MemRefType> cache,
                                 Value positions) {
    auto next = positions.getDefiningOp<NextPositionsOp>();
    SmallVector<int64_t> shape =
        next ? makePlaces(next, cache)
             : makeSlots(positions.getDefiningOp<ListedPositionsOp>(), cache);
    shape.push_back(cache.getType().getDimSize(2));
    draw.create(cache, shape);
    return shape;
  }

  /// An empty state keeps its NaN.
  void makeState(Value out, Value lse) {
    Tensor *values = draw.create(out, {tokens});
    Tensor *logarithms = draw.create(lse, {tokens});
    if (!values || !logarithms)
      return;
    logarithms->forEachIndex(0, [&](Index index) {
      double logarithm = 3 * draw.drawNormal();
      bool isEmpty = draw.random() % 4 == 0;
      logarithms->set(index, isEmpty ? logarithm * HUGE_VAL : logarithm);
      if (!isEmpty && values->contains(index))
        draw.drawRow(*values, index);
    });
  }

  /// The pages and the page size that `cache` has, or will have.
  SmallVector<int64_t> getPaging(Value cache, int64_t pages, int64_t page) {
    if (const Tensor *made = draw.find(cache))
      return {made->getSize(0), made->getSize(1)};
    return {getExtent(cache, 0, pages), getExtent(cache, 1, page)};
  }

  SmallVector<int64_t> makeSlots(ListedPositionsOp op, Value cache) {
    int64_t page = std::max<int64_t>(getExtent(cache, 1, kDefaultPage), 1);
    SmallVector<int64_t> shape = getPaging(cache, tokens / page + 2, page);
    int64_t capacity = shape[0] * shape[1];
    SmallVector<int64_t> slots = draw.shuffle(capacity);
    slots.resize(tokens, -1);
    for (int64_t token = 3; token < std::min<int64_t>(tokens, 32); token += 7)
      slots[token] = token % 2 == 0 ? capacity : -1;
    draw.makeList(op.getList(), slots);
    return shape;
  }

  void makeSequences(NextPositionsOp op) {
    SmallVector<int64_t> before;
    for (auto [length, count] : llvm::zip(lengths, counts))
      before.push_back(std::max<int64_t>(length - count, 0));
    draw.makeList(op.getLengths(), before);
    if (op.getStarts())
      draw.makeStarts(op.getStarts(), counts);
  }

  /// A sequence that is shorter than its new tokens has no room for them all.
  SmallVector<int64_t> makePlaces(NextPositionsOp op, Value cache) {
    makeSequences(op);
    if (!op.getTable()) {
      SmallVector<int64_t> shape = getPaging(cache, batch, longest - 1);
      SmallVector<int64_t> rows = draw.shuffle(shape[0]);
      rows.resize(batch, kWildPage);
      draw.makeList(op.getRows(), rows);
      return shape;
    }
    int64_t page = std::max<int64_t>(getPaging(cache, 0, kDefaultPage)[1], 1);
    SmallVector<int64_t> pages =
        llvm::map_to_vector(lengths, [&](int64_t length) {
          return llvm::divideCeilSigned(length, page);
        });
    return getPaging(cache, draw.makeTable(op.getTable(), pages, cache), page);
  }

  void makeRotation(Value rotation) {
    auto op = rotation.getDefiningOp<RotaryOp>();
    int64_t positions = longest + 1;
    if (auto next = op.getPositions().getDefiningOp<NextPositionsOp>()) {
      makeSequences(next);
    } else {
      SmallVector<int64_t> list(tokens);
      for (int64_t &position : list)
        position = draw.drawBelow(longest + 1);
      draw.makeList(
          op.getPositions().getDefiningOp<ListedPositionsOp>().getList(), list);
    }
    // Other factors than those of an angle serve a check as well.
    draw.makeNormal(op.getCos(), positions);
    draw.makeNormal(op.getSin(), positions);
  }

  Draw &draw;
  ArrayRef<int64_t> lengths;
  /// The new tokens of each sequence.
  SmallVector<int64_t> counts;
  int64_t batch, tokens, longest = 1;
};
} // namespace

void run::drawCacheInputs(ArrayRef<Operation *> ops, Draw &draw,
                          const Inputs &inputs, std::optional<int64_t> tokens) {
  CacheGenerator generator(ops, draw, inputs, tokens);
  for (Operation *op : ops)
    TypeSwitch<Operation *>(op)
        .Case<CacheWriteOp, WriteRecordsOp, ReadRecordsOp, RotateOp,
              CopyBlocksOp, MergeStatesOp>(
            [&](auto typed) { generator.visit(typed); });
}
