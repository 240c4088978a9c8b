//===- MaskBits.cpp - A mask's values as bits -----------------------------===//
//
// A copy of a large condition for each of a thread's elements would be slow,
// take long to compile, and spill. So its values are collected in words: by
// thresholds if it has that form, and otherwise by a loop over the columns.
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
  int64_t step = std::gcd(std::ssize(map.columns), kWordBits);
  while (step > 1 && step * instructionsPerColumn > kMostInstructions)
    step /= 2;
  return step;
}

/// For each word of columns, the words of all rows.
static Values collectInLoops(MapBuilder &map, Value condition, bool hoists,
                             int64_t step) {
  ThreadBuilder &b = map.b;
  ArrayRef<Position> columns = map.columns;
  int64_t count = std::ssize(columns), neighbours = map.countNeighbours();
  Values words;
  for (int64_t first = 0; first < count; first += kWordBits) {
    auto addColumn = [&](Scalar bit, ValueRange old) -> Values {
      Scalar index = bit + first;
      Scalar offset =
          index / neighbours * map.getColumnPeriod() + index % neighbours;
      Position column{columns[0].base + offset,
                      columns[0].bound + columns.back().offset};
      Values next;
      for (auto [given, word] : llvm::zip(map.rows, old)) {
        Position row = given;
        if (!hoists)
          row.base = b.wrap(ptx::pin(b, row.base).front());
        IRMapping known;
        Scalar holds = b.wrap(map.build(condition, row, column, known));
        next.push_back(holds.select(b.i32(1) << bit, 0) | word);
      }
      return next;
    };
    auto addColumns = [&](Scalar turn, ValueRange old) {
      Values next(old);
      for (int64_t within : llvm::seq(step))
        next = addColumn(turn * step + within, next);
      return next;
    };
    Value turns = b.i32(std::min(kWordBits, count - first) / step);
    ValueRange filled =
        b.forRange(b.i32(0), turns, b.i32(1), Values(map.rows.size(), b.i32(0)),
                   addColumns);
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
  return map.b.renewIf(ptx::voteAny(map.b, thresholds.mayWrap), words, [&] {
    return collectInLoops(map, condition, /*hoists=*/false, /*step=*/1);
  });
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
  // Testing the bits takes up to three instructions for each.
  bool gains = perRow && *perRow + 3 * columns < byColumn * columns;
  Values words;
  if (gains && *perRow * rows <= kMostInstructions)
    words = collectByThresholds(map, condition, thresholds);
  else if (byColumn * rows * columns > kMostInstructions)
    words =
        collectInLoops(map, condition, byRow * rows <= kMostHoistedInstructions,
                       chooseStep(map, byColumn * rows));
  else
    return std::nullopt;

  return map.buildAll([&](int64_t row, int64_t column, IRMapping &known) {
    Scalar word = map.b.wrap(words[column / kWordBits * rows + row]);
    Scalar bit = word & static_cast<int32_t>(1U << column % kWordBits);
    known.map(condition, Value(~bit.equals(0)));
  });
}
