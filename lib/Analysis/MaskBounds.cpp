//===- MaskBounds.cpp - Which keys a mask can let through -----------------===//

#include "attn/Analysis/MaskBounds.h"
#include "attn/Dialect/Attn/IR/Attn.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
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

namespace {
/// Finds the linear form of each i32 value of a mask that has one.
class Linearizer {
public:
  explicit Linearizer(Block &body) {
    for (Value argument : body.getArguments().drop_front(kHead))
      varying.insert(argument);
    for (Value position : body.getArguments().drop_front(kQueryPosition))
      forms[position].terms[position] = 1;
    for (Operation &op : body) {
      if (llvm::none_of(op.getOperands(),
                        [&](Value v) { return varying.contains(v); }))
        continue;
      varying.insert_range(op.getResults());
      if (isChunkStart(op, body.getArgument(kQueryPosition)))
        forms[op.getResult(0)].terms[op.getResult(0)] = 1;
      else if (std::optional<LinearForm> form = combine(op);
               form && isSmall(*form))
        forms[op.getResult(0)] = *form;
    }
  }

  bool varies(Value value) const { return varying.contains(value); }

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
             quotient->getOperand(1) == size && !varies(size);
    });
  }

  static bool isSmall(const LinearForm &form) {
    return llvm::isInt<32>(form.constant) &&
           llvm::all_of(form.terms, [](auto term) {
             return std::abs(term.second) <= kMaxCoefficient;
           });
  }

  std::optional<LinearForm> get(Value value) {
    if (!value.getType().isInteger(32))
      return std::nullopt;
    if (auto known = forms.find(value); known != forms.end())
      return known->second;
    if (varying.contains(value))
      return std::nullopt;
    LinearForm form;
    if (std::optional<int64_t> constant = getConstantIntValue(value))
      form.constant = *constant;
    else
      form.terms[value] = 1;
    return form;
  }

  std::optional<LinearForm> combine(Operation &op) {
    if (isa<arith::AddIOp, arith::SubIOp>(op))
      return getSum(op.getOperand(0), op.getOperand(1),
                    isa<arith::AddIOp>(op) ? 1 : -1);
    if (!isa<arith::MulIOp>(op))
      return std::nullopt;
    for (unsigned side : {0, 1}) {
      std::optional<int64_t> factor = getConstantIntValue(op.getOperand(side));
      std::optional<LinearForm> other = get(op.getOperand(1 - side));
      if (factor && other) {
        LinearForm product;
        product.add(*other, *factor);
        return product;
      }
    }
    return std::nullopt;
  }

  /// The values that differ within a tile.
  DenseSet<Value> varying;
  DenseMap<Value, LinearForm> forms;
};
} // namespace

/// A form that is not negative exactly if `conjunct` holds.
static std::optional<LinearForm> getSlack(Value conjunct, Linearizer &linear) {
  auto compare = conjunct.getDefiningOp<arith::CmpIOp>();
  if (!compare)
    return std::nullopt;
  using enum arith::CmpIPredicate;
  arith::CmpIPredicate predicate = compare.getPredicate();
  std::optional<LinearForm> slack;
  if (predicate == sge || predicate == sgt)
    slack = linear.getSum(compare.getLhs(), compare.getRhs(), -1);
  else if (predicate == sle || predicate == slt)
    slack = linear.getSum(compare.getRhs(), compare.getLhs(), -1);
  if (slack && (predicate == sgt || predicate == slt))
    --slack->constant;
  return slack;
}

MaskBounds::MaskBounds(Region &mask) {
  if (mask.empty())
    return;
  Linearizer linear(mask.front());
  SetVector<Value> conjuncts;
  conjuncts.insert(mask.front().getTerminator()->getOperand(0));
  for (size_t next = 0; next < conjuncts.size(); ++next) {
    Value conjunct = conjuncts[next];
    if (auto both = conjunct.getDefiningOp<arith::AndIOp>()) {
      conjuncts.insert_range(both.getOperands());
      continue;
    }
    if (matchPattern(conjunct, m_One()))
      continue;
    std::optional<LinearForm> slack = getSlack(conjunct, linear);
    int64_t sign = slack ? slack->take(mask.getArgument(kKeyPosition)) : 0;
    if (!slack || std::abs(sign) != 1) {
      unreadable.push_back(conjunct);
      continue;
    }
    // kpos + rest >= 0 begins at -rest; -kpos + rest >= 0 ends at rest + 1.
    LinearForm limit;
    limit.constant = sign < 0 ? 1 : 0;
    limit.add(*slack, -sign);
    int64_t slope = limit.take(mask.getArgument(kQueryPosition));
    bool hasChunks = false, rises = slope > 0, falls = slope < 0;
    for (auto [term, coefficient] : limit.terms)
      if (linear.varies(term)) {
        hasChunks = true;
        (coefficient > 0 ? rises : falls) = true;
      }
    if (rises && falls)
      unreadable.push_back(conjunct);
    else
      (sign < 0 ? ends : begins).push_back({slope, limit, hasChunks, rises});
  }
}
