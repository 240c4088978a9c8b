//===- Thresholds.cpp - A mask's bits for a whole row at once -------------===//

#include "Thresholds.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <numeric>

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::arith;

static constexpr int64_t kInstructionsPerComparison = 12;
/// Values may be shared, and so be reached by exponentially many paths.
static constexpr int64_t kMostComparisons = 128;
/// Below this, neither a row's numbers nor their differences wrap.
static constexpr int64_t kSmall = 1 << 29, kSteepestSlope = 1 << 8;

static bool isLogic(Operation *op) { return isa<AndIOp, OrIOp, XOrIOp>(op); }

static bool isWide(Value value) {
  return value.getType().isInteger(32) || value.getType().isInteger(64);
}

/// The greatest or least of two numbers that `value` is, or null.
static Operation *getExtreme(Value value) {
  auto extension = value.getDefiningOp<ExtSIOp>();
  Operation *op = (extension ? extension.getIn() : value).getDefiningOp();
  return isa_and_present<MinSIOp, MaxSIOp>(op) ? op : nullptr;
}

Thresholds::Thresholds(MapBuilder &map)
    : mayWrap(map.b.i1(false)), map(map), b(map.b) {
  lines[map.body->getArguments().back()] = {.slope = 1};
  for (Operation &op : map.body->without_terminator())
    if (std::optional<Line> line = findLine(&op);
        line && std::abs(line->slope) <= kSteepestSlope)
      lines[op.getResult(0)] = *line;
}

std::optional<Thresholds::Line> Thresholds::getLine(Value value) const {
  if (!map.dependsOnColumn(value))
    return Line();
  auto found = lines.find(value);
  return found == lines.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Thresholds::Line> Thresholds::findLine(Operation *op) const {
  SmallVector<int64_t, 3> slopes;
  int64_t common = 0;
  for (Value operand : op->getOperands()) {
    std::optional<Line> line = getLine(operand);
    if (!line)
      return std::nullopt;
    slopes.push_back(line->slope);
    common = std::gcd(common, line->run);
  }
  if (llvm::count(slopes, 0) == std::ssize(slopes))
    return Line{0, common};
  if (!isWide(op->getOperand(0)) || !isWide(op->getResult(0)))
    return std::nullopt;
  if (isa<ExtSIOp, TruncIOp>(op))
    return Line{slopes[0], common};
  if (isa<AddIOp, SubIOp>(op))
    return Line{slopes[0] + (isa<AddIOp>(op) ? slopes[1] : -slopes[1]), common};
  int64_t divisor = getConstantIntValue(op->getOperands().back()).value_or(0);
  if (isa<DivUIOp, RemUIOp>(op) && divisor > 0 &&
      op->getOperand(0) == map.body->getArguments().back())
    return Line{isa<RemUIOp>(op) ? 1 : 0, divisor};
  return std::nullopt;
}

bool Thresholds::surveyOrder(Value low, Value high) {
  if (++count > kMostComparisons)
    return false;
  std::optional<Line> left = getLine(low), right = getLine(high);
  if (left && right) {
    run = std::gcd(run, std::gcd(left->run, right->run));
    return isWide(low) && isWide(high) &&
           std::abs(left->slope - right->slope) <= 1;
  }
  Operation *extreme = getExtreme(left ? high : low);
  return extreme && llvm::all_of(extreme->getOperands(), [&](Value side) {
           return left ? surveyOrder(low, side) : surveyOrder(side, high);
         });
}

bool Thresholds::survey(Value condition) {
  if (std::optional<Line> line = getLine(condition)) {
    run = std::gcd(run, line->run);
    return ++count <= kMostComparisons;
  }
  Operation *op = condition.getDefiningOp();
  if (isLogic(op))
    return survey(op->getOperand(0)) && survey(op->getOperand(1));
  using enum CmpIPredicate;
  auto compare = dyn_cast<CmpIOp>(op);
  return compare &&
         !llvm::is_contained({ult, ule, ugt, uge}, compare.getPredicate()) &&
         surveyOrder(compare.getLhs(), compare.getRhs());
}

std::optional<int64_t> Thresholds::estimateInstructions(Value condition) {
  int64_t period = map.getColumnPeriod();
  if (!survey(condition) || run % period != 0 ||
      map.columns.front().bound > period)
    return std::nullopt;
  int64_t runs = run == 0 ? 1 : map.columns.back().offset / run + 1;
  int64_t words = llvm::divideCeilSigned(std::ssize(map.columns), kWordBits);
  return count * std::max(runs, words) * kInstructionsPerComparison;
}

Scalar Thresholds::buildStart(Value value, Stretch stretch) {
  return b.wrap(map.build(value, map.rows[stretch.row],
                          map.columns[stretch.first],
                          known[{stretch.row, stretch.first}]));
}

/// Sums wrap alike wherever they are taken, until they are extended.
void Thresholds::requireSmall(Value value, Stretch stretch) {
  Scalar start = buildStart(value, stretch);
  mayWrap = mayWrap | ~(start + kSmall).below(2 * kSmall);
  SetVector<Value> terms(llvm::from_range, ArrayRef(value));
  for (size_t next = 0; next < terms.size(); ++next) {
    Operation *op = terms[next].getDefiningOp();
    if (!op || !map.dependsOnColumn(terms[next]) ||
        !lines.contains(terms[next]))
      continue;
    if (isa<ExtSIOp>(op) && getLine(op->getOperand(0))->slope != 0)
      requireSmall(op->getOperand(0), stretch);
    else
      terms.insert_range(op->getOperands());
  }
}

Scalar Thresholds::buildOrder(Value low, Value high, Stretch stretch) {
  std::optional<Line> left = getLine(low), right = getLine(high);
  if (!left || !right) {
    Operation *extreme = getExtreme(left ? high : low);
    auto buildSide = [&](unsigned side) {
      Value number = extreme->getOperand(side);
      return left ? buildOrder(low, number, stretch)
                  : buildOrder(number, high, stretch);
    };
    Scalar first = buildSide(0), second = buildSide(1);
    return isa<MinSIOp>(extreme) == left.has_value() ? first & second
                                                     : first | second;
  }
  requireSmall(low, stretch);
  requireSmall(high, stretch);
  Scalar slack = buildStart(high, stretch).toI32();
  slack = slack - buildStart(low, stretch).toI32();
  int64_t slope = right->slope - left->slope;
  if (slope == 0)
    return (slack >= 0).select(b.i32(-1), 0);
  // The comparison turns so many columns after the stretch's first.
  Scalar turn = (slope < 0 ? slack + 1 : -slack).max(0);
  int64_t period = map.getColumnPeriod(), neighbours = map.countNeighbours();
  Scalar before = turn / period * neighbours + (turn % period).min(neighbours);
  Scalar later = (before < kWordBits).select(b.i32(-1) << (before & 31), 0);
  return slope < 0 ? later ^ -1 : later;
}

Scalar Thresholds::buildBits(Value condition, Stretch stretch) {
  if (getLine(condition))
    return buildStart(condition, stretch).select(b.i32(-1), 0);
  Operation *op = condition.getDefiningOp();
  Value left = op->getOperand(0), right = op->getOperand(1);
  if (isLogic(op)) {
    Scalar first = buildBits(left, stretch), second = buildBits(right, stretch);
    if (isa<XOrIOp>(op))
      return first ^ second;
    return isa<AndIOp>(op) ? first & second : first | second;
  }
  using enum CmpIPredicate;
  CmpIPredicate predicate = cast<CmpIOp>(op).getPredicate();
  Scalar bits = b.i32(-1);
  if (llvm::is_contained({sle, sgt, eq, ne}, predicate))
    bits = bits & buildOrder(left, right, stretch);
  if (llvm::is_contained({sge, slt, eq, ne}, predicate))
    bits = bits & buildOrder(right, left, stretch);
  return llvm::is_contained({sgt, slt, ne}, predicate) ? bits ^ -1 : bits;
}

Scalar Thresholds::buildWord(Value condition, int64_t row, int64_t first) {
  int64_t last = std::min(first + kWordBits, std::ssize(map.columns));
  auto getRun = [&](int64_t column) {
    return run == 0 ? 0 : map.columns[column].offset / run;
  };
  Scalar word = b.i32(0);
  for (int64_t begin = first, end = first; begin < last; begin = end) {
    while (end < last && getRun(end) == getRun(begin))
      ++end;
    auto own =
        static_cast<int32_t>(llvm::maskTrailingOnes<uint32_t>(end - begin));
    word = word | (buildBits(condition, {row, begin, end}) & own)
                      << (begin - first);
  }
  return word;
}
