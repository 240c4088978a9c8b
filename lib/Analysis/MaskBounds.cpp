//===- MaskBounds.cpp - Which keys a mask can let through -----------------===//

#include "attn/Analysis/MaskBounds.h"
#include "attn/Analysis/RegionRanges.h"
#include "attn/Dialect/Attn/IR/Attn.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::attn;

/// Keeps a bound's terms, each a product with an i32, far inside 64 bits.
static constexpr int64_t kMaxCoefficient = 1 << 20;

void LinearForm::add(const LinearForm &other, int64_t factor) {
  constant += factor * other.constant;
  for (auto [value, coefficient] : other.terms)
    terms[value] += factor * coefficient;
}

int64_t LinearForm::take(Value value) {
  int64_t coefficient = terms.lookup(value);
  terms.erase(value);
  return coefficient;
}

static std::optional<int64_t> getSmallConstant(Value value) {
  std::optional<int64_t> constant = getConstantIntValue(value);
  return constant && llvm::isInt<32>(*constant) ? constant : std::nullopt;
}

namespace {
/// Finds the linear form of each integer of a mask that has one.
class Linearizer {
public:
  explicit Linearizer(Block &body) : ranges(*body.getParent()) {
    for (Value argument : body.getArguments().drop_front(kHead))
      varying.insert(argument);
    for (Value position : body.getArguments().drop_front(kQueryPosition))
      forms[position].terms[position] = 1;
    for (Operation &op : body) {
      if (llvm::any_of(op.getOperands(), [&](Value v) { return varies(v); }))
        varying.insert_range(op.getResults());
      // Any other value is a term, unless it may be the sum of narrower ones.
      else if (op.getNumResults() != 1 ||
               !op.getResult(0).getType().isInteger(64))
        continue;
      if (isChunkStart(op, body.getArgument(kQueryPosition)))
        forms[op.getResult(0)].terms[op.getResult(0)] = 1;
      else if (std::optional<LinearForm> form = combine(op);
               form && isSmall(*form))
        forms[op.getResult(0)] = *form;
    }
  }

  bool varies(Value value) const { return varying.contains(value); }
  bool isWide(Value value) { return !ranges.fitsI32(value); }

  /// `a + factor * b`.
  std::optional<LinearForm> getSum(Value a, Value b, int64_t factor) {
    std::optional<LinearForm> left = get(a), right = get(b);
    if (!left || !right)
      return std::nullopt;
    left->add(*right, factor);
    return left;
  }

private:
  bool isChunkStart(Operation &op, Value position) const {
    if (!isa<arith::MulIOp>(op))
      return false;
    return llvm::any_of(ArrayRef{0U, 1U}, [&](unsigned side) {
      Operation *quotient = op.getOperand(side).getDefiningOp();
      Value size = op.getOperand(1 - side);
      return isa_and_present<arith::DivUIOp, arith::DivSIOp,
                             arith::FloorDivSIOp>(quotient) &&
             quotient->getOperand(0) == position &&
             isEqualConstantIntOrValue(quotient->getOperand(1), size) &&
             !varies(size);
    });
  }

  static bool isSmall(const LinearForm &form) {
    return llvm::isInt<32>(form.constant) &&
           llvm::all_of(form.terms, [](auto term) {
             return std::abs(term.second) <= kMaxCoefficient;
           });
  }

  std::optional<LinearForm> get(Value value) {
    if (!value.getType().isInteger(32) && !value.getType().isInteger(64))
      return std::nullopt;
    if (auto known = forms.find(value); known != forms.end())
      return known->second;
    if (varying.contains(value))
      return std::nullopt;
    LinearForm form;
    if (std::optional<int64_t> constant = getSmallConstant(value))
      form.constant = *constant;
    else
      form.terms[value] = 1;
    return form;
  }

  std::optional<LinearForm> combine(Operation &op) {
    if (isa<arith::ExtSIOp>(op) ||
        (isa<arith::TruncIOp>(op) && !isWide(op.getOperand(0)) &&
         op.getResult(0).getType().isInteger(32)))
      return get(op.getOperand(0));
    if (isa<arith::AddIOp, arith::SubIOp>(op))
      return getSum(op.getOperand(0), op.getOperand(1),
                    isa<arith::AddIOp>(op) ? 1 : -1);
    if (!isa<arith::MulIOp>(op))
      return std::nullopt;
    for (unsigned side : {0, 1}) {
      std::optional<int64_t> factor = getSmallConstant(op.getOperand(side));
      std::optional<LinearForm> other = get(op.getOperand(1 - side));
      if (factor && other) {
        LinearForm product;
        product.add(*other, *factor);
        return product;
      }
    }
    return std::nullopt;
  }

  RegionRanges ranges;
  /// The values that differ within a tile.
  DenseSet<Value> varying;
  DenseMap<Value, LinearForm> forms;
};
} // namespace

namespace {
/// Forms of which none is negative exactly if some conditions are met.
class Slacks {
public:
  explicit Slacks(Linearizer &linear) : linear(linear) {}

  /// Adds that `condition` has the value `holds`, if forms can say so.
  bool require(Value condition, bool holds) {
    Operation *op = condition.getDefiningOp();
    if (!op || --budget < 0)
      return false;
    if (isa<arith::XOrIOp>(op) && matchPattern(op->getOperand(1), m_One()))
      return require(op->getOperand(0), !holds);
    if (holds ? isa<arith::AndIOp>(op) : isa<arith::OrIOp>(op))
      return require(op->getOperand(0), holds) &&
             require(op->getOperand(1), holds);
    auto compare = dyn_cast<arith::CmpIOp>(op);
    if (!compare)
      return false;
    Value left = compare.getLhs(), right = compare.getRhs();
    using enum arith::CmpIPredicate;
    arith::CmpIPredicate predicate =
        holds ? compare.getPredicate()
              : arith::invertPredicate(compare.getPredicate());
    if (predicate == sge || predicate == sgt)
      return requireOrder(right, left, predicate == sgt ? 1 : 0);
    if (predicate == sle || predicate == slt)
      return requireOrder(left, right, predicate == slt ? 1 : 0);
    return predicate == eq && requireOrder(left, right, 0) &&
           requireOrder(right, left, 0);
  }

  SmallVector<LinearForm, 2> forms;

private:
  /// Adds `low + gap <= high`.
  bool requireOrder(Value low, Value high, int64_t gap) {
    if (--budget < 0)
      return false;
    if (std::optional<LinearForm> slack = linear.getSum(high, low, -1)) {
      slack->constant -= gap;
      forms.push_back(*slack);
      return true;
    }
    if (auto greatest = stripExtension(low).getDefiningOp<arith::MaxSIOp>())
      return requireOrder(greatest.getLhs(), high, gap) &&
             requireOrder(greatest.getRhs(), high, gap);
    auto least = stripExtension(high).getDefiningOp<arith::MinSIOp>();
    return least && requireOrder(low, least.getLhs(), gap) &&
           requireOrder(low, least.getRhs(), gap);
  }

  static Value stripExtension(Value value) {
    auto extension = value.getDefiningOp<arith::ExtSIOp>();
    return extension ? extension.getIn() : value;
  }

  Linearizer &linear;
  /// Values may be shared, and so be reached by exponentially many paths.
  int budget = 64;
};
} // namespace

/// Adds the bounds that say the same as `conjunct`, if there are such.
static bool addBounds(MaskBounds &bounds, Value conjunct, Region &mask,
                      Linearizer &linear) {
  Slacks slacks(linear);
  if (!slacks.require(conjunct, /*holds=*/true))
    return false;
  SmallVector<KeyBound, 1> begins, ends;
  SmallVector<Value> wideTerms;
  for (LinearForm &slack : slacks.forms) {
    int64_t factor = slack.take(mask.getArgument(kKeyPosition));
    if (factor == 0)
      return false;
    // With d > 0, d * kpos + rest >= 0 begins at (-rest + d - 1) / d, and
    // -d * kpos + rest >= 0 ends at (rest + d) / d.
    KeyBound bound = {};
    bound.divisor = std::abs(factor);
    bound.offset.constant = bound.divisor - (factor < 0 ? 0 : 1);
    bound.offset.add(slack, factor < 0 ? 1 : -1);
    bound.slope = bound.offset.take(mask.getArgument(kQueryPosition));
    bound.rises = bound.slope > 0;
    bool falls = bound.slope < 0;
    for (auto [term, coefficient] : bound.offset.terms) {
      if (linear.varies(term)) {
        bound.hasChunks = true;
        (coefficient > 0 ? bound.rises : falls) = true;
      } else if (linear.isWide(term)) {
        bound.hasWideTerms = true;
        wideTerms.push_back(term);
      }
    }
    if (bound.rises && falls)
      return false;
    (factor < 0 ? ends : begins).push_back(bound);
  }
  bounds.begins.append(begins);
  bounds.ends.append(ends);
  bounds.wideTerms.insert_range(wideTerms);
  if (!wideTerms.empty())
    bounds.mayWrap.push_back(conjunct);
  return true;
}

MaskBounds::MaskBounds(Region &mask) {
  if (mask.empty())
    return;
  Linearizer linear(mask.front());
  SetVector<Value> conjuncts;
  conjuncts.insert(mask.front().getTerminator()->getOperand(0));
  for (size_t next = 0; next < conjuncts.size(); ++next) {
    Value conjunct = conjuncts[next];
    if (auto both = conjunct.getDefiningOp<arith::AndIOp>())
      conjuncts.insert_range(both.getOperands());
    else if (!matchPattern(conjunct, m_One()) &&
             !addBounds(*this, conjunct, mask, linear))
      unreadable.push_back(conjunct);
  }
}
