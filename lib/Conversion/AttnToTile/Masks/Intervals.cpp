//===- Intervals.cpp - A mask on a whole tile at once ---------------------===//

#include "Intervals.h"
#include "Regions.h"
#include "attn/Analysis/RegionRanges.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::attn;

/// A load is tried at each combination of the ends of so many indices.
static constexpr int kMostVaryingIndices = 3;

static bool isCondition(Value value) { return value.getType().isInteger(1); }

static unsigned getWidth(Value value) {
  return ConstantIntRanges::getStorageBitwidth(value.getType());
}

static Interval join(Interval x, Interval y) {
  if (isCondition(x.low))
    return {x.low & y.low, x.high | y.high};
  return {x.low.min(y.low), x.high.max(y.high)};
}

static Interval choose(Scalar condition, Interval yes, Interval no) {
  return {condition.select(yes.low, no.low),
          condition.select(yes.high, no.high)};
}

static Interval negate(Interval x) { return {~x.high, ~x.low}; }

namespace {
/// An interval that is right if `holds` is true, or null.
struct Claim {
  Interval interval = {};
  Scalar holds = {};
};

class Evaluator {
public:
  Evaluator(TileBuilder &b, Region &region, ArrayRef<Interval> arguments)
      : b(b), ranges(region) {
    SmallVector<Value> lows;
    for (auto [argument, given] : llvm::zip(region.getArguments(), arguments)) {
      lows.push_back(given.low);
      if (given.low != given.high)
        intervals[argument] = given;
    }
    corner = inlineScalarRegion(b, region, lows);
    for (Operation &op : region.front().without_terminator())
      if (llvm::any_of(op.getOperands(), [&](Value v) { return varies(v); }))
        evaluate(op);
  }

  Interval get(Value value) {
    Scalar number = b.wrap(corner.lookupOrDefault(value));
    return intervals.lookup_or(value, Interval{number, number});
  }

private:
  bool varies(Value value) {
    return intervals.contains(value) || fixedReals.contains(value);
  }

  /// Whether `value` is the same all over the tile.
  Scalar isFixed(Value value) {
    if (Interval x = intervals.lookup(value); x.low)
      return x.low.equals(x.high);
    return varies(value) ? fixedReals.at(value) : b.i1(true);
  }

  Scalar isNatural(Value value) {
    return ranges.get(value).smin().isNonNegative() ? b.i1(true)
                                                    : get(value).low >= 0;
  }

  Scalar fits(Value value, unsigned bits) {
    ConstantIntRanges range = ranges.get(value);
    if (range.smin().isSignedIntN(bits) && range.smax().isSignedIntN(bits))
      return b.i1(true);
    Scalar isAbove = get(value).low >= llvm::minIntN(bits);
    return isAbove & (get(value).high <= llvm::maxIntN(bits));
  }

  Scalar holdsForAll(Operation *op, function_ref<Scalar(Value)> holds) {
    Scalar all = b.i1(true);
    for (Value operand : op->getOperands())
      all = all & holds(operand);
    return all;
  }

  Scalar areNatural(Operation *op) {
    return holdsForAll(op, [&](Value v) { return isNatural(v); });
  }

  /// Builds `op` on other operands.
  Scalar apply(Operation *op, ValueRange operands) {
    Operation *copy = b.clone(*op);
    copy->setOperands(operands);
    return b.wrap(copy->getResult(0));
  }

  void evaluate(Operation &op) {
    Scalar fixed = holdsForAll(&op, [&](Value v) { return isFixed(v); });
    for (Value result : op.getResults()) {
      if (!result.getType().isIntOrIndex()) {
        fixedReals[result] = fixed;
        continue;
      }
      auto constant = [&](const APInt &number) {
        return b.wrap(arith::ConstantOp::create(
            b, b.getIntegerAttr(result.getType(), number)));
      };
      ConstantIntRanges range = ranges.get(result);
      Interval any = isCondition(result) ? Interval{b.i1(false), b.i1(true)}
                                         : Interval{constant(range.smin()),
                                                    constant(range.smax())};
      Interval known = choose(fixed, get(result), any);
      if (auto [claimed, holds] = claim(&op); claimed.low)
        known = holds ? choose(holds, claimed, known) : claimed;
      intervals[result] = known;
    }
  }

  Claim claim(Operation *op) {
    if (auto load = dyn_cast<memref::LoadOp>(op))
      return claimLoad(load);
    if (!llvm::all_of(op->getOperandTypes(),
                      [](Type type) { return type.isIntOrIndex(); }))
      return {};
    if (auto select = dyn_cast<arith::SelectOp>(op)) {
      auto [surely, maybe] = get(select.getCondition());
      Interval yes = get(select.getTrueValue()),
               no = get(select.getFalseValue());
      return {choose(surely, yes, choose(maybe, join(yes, no), no))};
    }
    return isCondition(op->getOperand(0)) ? claimLogic(op)
                                          : claimArithmetic(op);
  }

  /// For an op that never falls as an operand rises.
  Interval applyToEnds(Operation *op) {
    SmallVector<Value, 2> lows, highs;
    for (Value operand : op->getOperands()) {
      lows.push_back(get(operand).low);
      highs.push_back(get(operand).high);
    }
    return {apply(op, lows), apply(op, highs)};
  }

  Claim claimLogic(Operation *op) {
    if (isa<arith::AndIOp, arith::OrIOp, arith::ExtUIOp>(op))
      return {applyToEnds(op)};
    if (isa<arith::XOrIOp>(op) && matchPattern(op->getOperand(1), m_One()))
      return {negate(get(op->getOperand(0)))};
    return {};
  }

  Claim claimArithmetic(Operation *op) {
    using namespace arith;
    Value left = op->getOperand(0), right = op->getOperands().back();
    Interval x = get(left), y = get(right);
    unsigned width = getWidth(left);
    auto allFit = [&](unsigned bits) {
      return holdsForAll(op, [&](Value v) { return fits(v, bits); });
    };
    return TypeSwitch<Operation *, Claim>(op)
        .Case<ExtSIOp, TruncIOp, IndexCastOp>([&](auto cast) -> Claim {
          if (isCondition(cast))
            return {};
          return {applyToEnds(op), fits(left, getWidth(cast))};
        })
        .Case<MinSIOp, MaxSIOp>([&](auto) { return Claim{applyToEnds(op)}; })
        .Case<ExtUIOp, MinUIOp, MaxUIOp>(
            [&](auto) { return Claim{applyToEnds(op), areNatural(op)}; })
        .Case([&](AddIOp) { return Claim{applyToEnds(op), allFit(width - 1)}; })
        .Case([&](SubIOp) {
          return Claim{{x.low - y.high, x.high - y.low}, allFit(width - 1)};
        })
        .Case([&](MulIOp) {
          auto times = [&](Scalar end) {
            Scalar first = end * y.low, second = end * y.high;
            return join({first, first}, {second, second});
          };
          Interval products = times(x.low);
          return Claim{join(products, times(x.high)), allFit(width / 2)};
        })
        .Case([&](math::AbsIOp) {
          Interval size{x.low.max(-x.high).max(0), x.high.max(-x.low)};
          return Claim{size, allFit(width - 1)};
        })
        .Case([&](ShRSIOp) { return Claim{applyToEnds(op), isFixed(right)}; })
        .Case<DivSIOp, FloorDivSIOp, DivUIOp, RemSIOp, RemUIOp>(
            [&](auto) { return claimDivision(op); })
        .Case([&](AndIOp both) { return claimLowBits(both); })
        .Case([&](CmpIOp compare) { return claimComparison(compare); })
        .Default(Claim());
  }

  Claim claimDivision(Operation *op) {
    Interval x = get(op->getOperand(0)), y = get(op->getOperand(1));
    Scalar divisor = y.low.max(1), holds = y.high.equals(divisor);
    holds = holds & (y.low > 0);
    Interval ends{apply(op, {x.low, divisor}), apply(op, {x.high, divisor})};
    if (isa<arith::DivSIOp, arith::FloorDivSIOp>(op))
      return {ends, holds};
    holds = holds & isNatural(op->getOperand(0));
    if (isa<arith::DivUIOp>(op))
      return {ends, holds};
    Scalar isWithinOne = (x.low - ends.low).equals(x.high - ends.high);
    return {choose(isWithinOne, ends, {divisor * 0, divisor - 1}), holds};
  }

  /// A remainder by a power of two.
  Claim claimLowBits(arith::AndIOp op) {
    int64_t bits = getConstantIntValue(op.getRhs()).value_or(0);
    if (bits <= 0 || !llvm::isMask_64(bits))
      return {};
    Interval x = get(op.getLhs()), ends = applyToEnds(op);
    Scalar most = get(op.getRhs()).low;
    Scalar isWithinOne = (x.low - ends.low).equals(x.high - ends.high);
    return {choose(isWithinOne, ends, {most * 0, most})};
  }

  Claim claimComparison(arith::CmpIOp op) {
    using enum arith::CmpIPredicate;
    Interval x = get(op.getLhs()), y = get(op.getRhs());
    arith::CmpIPredicate predicate = op.getPredicate();
    if (predicate == eq || predicate == ne) {
      Interval atMost{x.high <= y.low, x.low <= y.high};
      Interval atLeast{x.low >= y.high, x.high >= y.low};
      Interval equal{atMost.low & atLeast.low, atMost.high & atLeast.high};
      return {predicate == eq ? equal : negate(equal)};
    }
    Interval ends{apply(op, {x.high, y.low}), apply(op, {x.low, y.high})};
    if (llvm::is_contained({sgt, sge, ugt, uge}, predicate))
      std::swap(ends.low, ends.high);
    bool isSigned = llvm::is_contained({slt, sle, sgt, sge}, predicate);
    return {ends, isSigned ? Scalar() : areNatural(op)};
  }

  /// A tile may lie across two blocks of a table.
  Claim claimLoad(memref::LoadOp load) {
    auto varying = llvm::filter_to_vector(
        llvm::seq(load.getIndices().size()),
        [&](size_t dimension) { return varies(load.getIndices()[dimension]); });
    if (varying.size() > kMostVaryingIndices)
      return {};
    SmallVector<Value> indices = llvm::map_to_vector(
        load.getIndices(), [&](Value i) -> Value { return get(i).low; });
    Claim claim{get(load), b.i1(true)};
    for (size_t dimension : varying) {
      Interval index = get(load.getIndices()[dimension]);
      claim.holds = claim.holds & (index.high - index.low).below(2);
    }
    for (unsigned ends : llvm::seq(1U, 1U << varying.size())) {
      for (auto [bit, dimension] : llvm::enumerate(varying)) {
        Interval index = get(load.getIndices()[dimension]);
        indices[dimension] = (ends >> bit & 1) ? index.high : index.low;
      }
      Scalar entry = inlineLoad(b, load.getMemRef(), indices);
      claim.interval = join(claim.interval, {entry, entry});
    }
    return claim;
  }

  TileBuilder &b;
  RegionRanges ranges;
  /// The region's values where each argument is least.
  IRMapping corner;
  /// Of the values that may vary within the tile.
  DenseMap<Value, Interval> intervals;
  DenseMap<Value, Scalar> fixedReals;
};
} // namespace

SmallVector<Interval> attn::buildIntervals(TileBuilder &b, Region &region,
                                           ArrayRef<Interval> arguments,
                                           ArrayRef<Value> wanted) {
  Evaluator evaluator(b, region, arguments);
  return llvm::map_to_vector(wanted,
                             [&](Value value) { return evaluator.get(value); });
}
