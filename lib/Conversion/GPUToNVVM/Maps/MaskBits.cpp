//===- MaskBits.cpp - A mask's values as bits -----------------------------===//
//
// A copy of a large condition for each of a thread's elements would be slow,
// take long to compile, and spill. So its values are collected in words: by
// thresholds if it has that form, and otherwise by a loop over the columns.
// Each word of columns has the words of all rows.
//
//===----------------------------------------------------------------------===//

#include "Thresholds.h"

#include <numeric>

using namespace mlir;
using namespace mlir::attn;

/// Of straight code for all of a thread's elements.
static constexpr int64_t kMostInstructions = 1536;

/// Beyond this, what depends on the row alone is not worth its registers.
static constexpr int64_t kMostHoistedInstructions = 256;

/// In a turn of a loop that fetches. More would spill.
static constexpr int64_t kMostColumnsInFlight = 16;

/// Each term that is taken out of a loop brings a small one of its own.
static constexpr int64_t kMostPeeledTerms = 4;

static int64_t estimateInstructions(Operation &op) {
  using namespace arith;
  if (isa<DivUIOp, DivSIOp, FloorDivSIOp, RemUIOp, RemSIOp, DivFOp>(op))
    return matchPattern(op.getOperand(1), m_Constant()) ? 2 : 20;
  return isa<attn_tile::FetchOp>(op) ? 6 : 1;
}

/// The columns of a loop's turn. Each turn waits once for all its fetches.
static int64_t chooseStep(MapBuilder &map, int64_t instructionsPerColumn) {
  if (llvm::none_of(map.body->getOps<attn_tile::FetchOp>(), [&](Value fetched) {
        return map.dependsOnColumn(fetched);
      }))
    return 1;
  int64_t step = std::gcd(std::ssize(map.columns), kMostColumnsInFlight);
  while (step > 1 && step * instructionsPerColumn > kMostInstructions)
    step /= 2;
  return step;
}

namespace {
struct Loop {
  bool hoists = false;
  int64_t step = 1;
};
} // namespace

/// The bits of `loop.step` of a row's columns, from number `first` on.
static Scalar collectTurn(MapBuilder &map, Value condition, Loop loop,
                          Position row, Scalar first) {
  ThreadBuilder &b = map.b;
  if (!loop.hoists)
    row.base = b.wrap(ptx::pin(b, row.base).front());
  int64_t neighbours = map.countNeighbours();
  Scalar bits = b.i32(0);
  for (int64_t bit : llvm::seq(loop.step)) {
    Scalar index = first + bit;
    Scalar offset =
        index / neighbours * map.getColumnPeriod() + index % neighbours;
    Position column{map.columns[0].base + offset,
                    map.columns[0].bound + map.columns.back().offset};
    IRMapping known;
    Scalar holds = b.wrap(map.build(condition, row, column, known));
    bits = bits | holds.select(b.i32(1 << bit), 0);
  }
  return bits;
}

static Values collectInLoops(MapBuilder &map, Value condition, Loop loop) {
  ThreadBuilder &b = map.b;
  int64_t count = std::ssize(map.columns);
  Values words;
  for (int64_t first = 0; first < count; first += kWordBits) {
    auto addTurn = [&](Scalar turn, ValueRange old) {
      Scalar bit = turn * loop.step;
      Values next;
      for (auto [row, word] : llvm::zip(map.rows, old))
        next.push_back(
            collectTurn(map, condition, loop, row, bit + first) << bit | word);
      return next;
    };
    Value turns = b.i32(std::min(kWordBits, count - first) / loop.step);
    ValueRange filled = b.forRange(b.i32(0), turns, b.i32(1),
                                   Values(map.rows.size(), b.i32(0)), addTurn);
    keepRolled(cast<scf::ForOp>(filled.front().getDefiningOp()));
    llvm::append_range(words, filled);
  }
  return words;
}

static Values collectByThresholds(MapBuilder &map, Value condition,
                                  Thresholds &thresholds) {
  Values words;
  for (int64_t first = 0; first < std::ssize(map.columns); first += kWordBits)
    for (int64_t row : llvm::seq(std::ssize(map.rows)))
      words.push_back(thresholds.buildWord(condition, row, first));
  if (matchPattern(thresholds.mayWrap, m_Zero()))
    return words;
  return map.b.renewIf(ptx::voteAny(map.b, thresholds.mayWrap), words,
                       [&] { return collectInLoops(map, condition, Loop()); });
}

/// Leaves the loop only what thresholds cannot give. Other terms would hold the
/// predicate registers that its fetches need to be under way together.
static Values collectPeeled(MapBuilder &map, Value condition, Loop loop,
                            int64_t mostTerms) {
  Operation *op = condition.getDefiningOp();
  if (mostTerms == 0 || !isa_and_present<arith::AndIOp, arith::OrIOp>(op))
    return collectInLoops(map, condition, loop);
  for (unsigned side : {0, 1}) {
    Thresholds thresholds(map);
    Value term = op->getOperand(side);
    std::optional<int64_t> perRow = thresholds.estimateInstructions(term);
    if (!perRow ||
        *perRow * std::ssize(map.rows) * kMostPeeledTerms > kMostInstructions)
      continue;
    Values peeled = collectByThresholds(map, term, thresholds);
    Values words =
        collectPeeled(map, op->getOperand(1 - side), loop, mostTerms - 1);
    for (auto [word, other] : llvm::zip(words, peeled))
      word = isa<arith::AndIOp>(op) ? map.b.wrap(word) & other
                                    : map.b.wrap(word) | other;
    return words;
  }
  return collectInLoops(map, condition, loop);
}

std::optional<Values> attn::buildWithMaskBits(MapBuilder &map) {
  auto select =
      map.body->getTerminator()->getOperand(0).getDefiningOp<arith::SelectOp>();
  Value condition = select ? select.getCondition() : Value();
  int64_t rows = std::ssize(map.rows), columns = std::ssize(map.columns);
  if (!condition || map.dependsOnInputs(condition) ||
      map.countNeighbours() == columns)
    return std::nullopt;
  int64_t byColumn = 0, byRow = 0;
  for (Operation &op : map.body->without_terminator())
    (map.dependsOnColumn(op.getResult(0)) ? byColumn : byRow) +=
        estimateInstructions(op);

  Thresholds thresholds(map);
  std::optional<int64_t> perRow = thresholds.estimateInstructions(condition);
  // ptxas turns several bits into predicates at once, which leaves the select.
  // Beside a single comparison, the setup gains too little.
  bool gains =
      perRow && byColumn > 2 && *perRow + 2 * columns < byColumn * columns;
  Values words;
  if (gains && *perRow * rows <= kMostInstructions) {
    words = collectByThresholds(map, condition, thresholds);
  } else if (byColumn * rows * columns > kMostInstructions) {
    Loop loop{.hoists = byRow * rows <= kMostHoistedInstructions,
              .step = chooseStep(map, byColumn * rows)};
    words = collectPeeled(map, condition, loop,
                          loop.step > 1 ? kMostPeeledTerms : 0);
  } else {
    return std::nullopt;
  }

  return map.buildAll([&](int64_t row, int64_t column, IRMapping &known) {
    Scalar word = map.b.wrap(words[column / kWordBits * rows + row]);
    Scalar bit = word & static_cast<int32_t>(1U << column % kWordBits);
    known.map(condition, Value(~bit.equals(0)));
  });
}
