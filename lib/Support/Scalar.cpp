//===- Scalar.cpp - Scalar arithmetic that reads as arithmetic ------------===//

#include "attn/Support/Scalar.h"
#include "mlir/IR/TypeUtilities.h"

#include <numbers>

using namespace mlir;
using namespace mlir::attn;
using arith::CmpFPredicate;
using arith::CmpIPredicate;

Type attn::withElement(Type like, Type element) {
  auto vector = dyn_cast<VectorType>(like);
  return vector ? vector.clone(element) : element;
}

static Scalar constant(ScalarBuilder &b, Type type, Scalar::Operand number) {
  return {b, number.materialize(b, type)};
}

Scalar ScalarBuilder::wrap(Value value) { return {*this, value}; }
Scalar ScalarBuilder::i1(bool value) {
  return wrap(arith::ConstantOp::create(*this, getBoolAttr(value)));
}
Scalar ScalarBuilder::i32(int64_t value) {
  return constant(*this, getI32Type(), value);
}
Scalar ScalarBuilder::i64(int64_t value) {
  return constant(*this, getI64Type(), value);
}
Scalar ScalarBuilder::index(int64_t value) {
  return constant(*this, getIndexType(), value);
}
Scalar ScalarBuilder::f32(double value) {
  return constant(*this, getF32Type(), value);
}
SmallVector<Scalar, 4>
ScalarBuilder::choose(Value condition, function_ref<SmallVector<Value>()> yes,
                      function_ref<SmallVector<Value>()> no) {
  auto arm = [this](function_ref<SmallVector<Value>()> body) {
    return [this, body](OpBuilder &inner, Location) {
      InsertionGuard guard(*this);
      setInsertionPointToEnd(inner.getInsertionBlock());
      scf::YieldOp::create(*this, body());
    };
  };
  auto branch = scf::IfOp::create(*this, condition, arm(yes), arm(no));
  return llvm::map_to_vector(branch.getResults(),
                             [&](Value value) { return wrap(value); });
}

ValueRange ScalarBuilder::renewIf(Value condition, ValueRange old,
                                  function_ref<SmallVector<Value>()> fresh) {
  auto branch = scf::IfOp::create(*this, old.getTypes(), condition,
                                  /*withElseRegion=*/true);
  InsertionGuard guard(*this);
  setInsertionPointToEnd(branch.elseBlock());
  scf::YieldOp::create(*this, old);
  setInsertionPointToEnd(branch.thenBlock());
  scf::YieldOp::create(*this, fresh());
  return branch.getResults();
}

scf::IfOp ScalarBuilder::when(Value condition, function_ref<void()> yes,
                              function_ref<void()> no) {
  auto branch = scf::IfOp::create(*this, condition, bool(no));
  InsertionGuard guard(*this);
  setInsertionPoint(branch.thenYield());
  yes();
  if (no) {
    setInsertionPoint(branch.elseYield());
    no();
  }
  return branch;
}

void ScalarBuilder::enterIf(Value condition) {
  setInsertionPoint(scf::IfOp::create(*this, condition).thenYield());
}

void ScalarBuilder::enterElse(Value condition, function_ref<void()> yes) {
  setInsertionPoint(when(condition, yes, [] {}).elseYield());
}

ValueRange ScalarBuilder::forRange(
    Value first, Value end, Value step, ValueRange state,
    function_ref<SmallVector<Value>(Scalar, ValueRange)> next) {
  auto loop =
      scf::ForOp::create(*this, first, end, step, state, [](auto &&...) {});
  InsertionGuard guard(*this);
  setInsertionPointToEnd(loop.getBody());
  scf::YieldOp::create(
      *this, next(wrap(loop.getInductionVar()), loop.getRegionIterArgs()));
  return loop.getResults();
}

void ScalarBuilder::forEach(Value first, Value end, Value step,
                            function_ref<void(Scalar)> body) {
  forRange(first, end, step, {}, [&](Scalar index, ValueRange) {
    body(index);
    return SmallVector<Value>();
  });
}

SmallVector<Scalar, 4> ScalarBuilder::iterate(
    ValueRange state, function_ref<Value(ArrayRef<Scalar>)> holds,
    function_ref<SmallVector<Value>(ArrayRef<Scalar>)> next) {
  auto wrapAll = [&](ValueRange values) {
    return llvm::map_to_vector(values,
                               [&](Value value) { return wrap(value); });
  };
  auto loop =
      scf::WhileOp::create(*this, state.getTypes(), state, nullptr, nullptr);
  InsertionGuard guard(*this);
  setInsertionPointToStart(loop.getBeforeBody());
  ValueRange tested = loop.getBeforeArguments();
  scf::ConditionOp::create(*this, holds(wrapAll(tested)), tested);
  setInsertionPointToStart(loop.getAfterBody());
  scf::YieldOp::create(*this, next(wrapAll(loop.getAfterArguments())));
  return wrapAll(loop.getResults());
}

void ScalarBuilder::repeat(function_ref<Value(Scalar)> body) {
  Value first = i32(0);
  auto loop =
      scf::WhileOp::create(*this, first.getType(), first, nullptr, nullptr);
  InsertionGuard guard(*this);
  setInsertionPointToEnd(loop.getAfterBody());
  scf::YieldOp::create(*this, loop.getAfterArguments());
  setInsertionPointToEnd(loop.getBeforeBody());
  Scalar round = wrap(loop.getBeforeArguments().front());
  Value again = body(round);
  scf::ConditionOp::create(*this, again, Value(round + 1));
}

Scalar ScalarBuilder::dim(Value memref, int64_t dimension) {
  return wrap(createOrFold<memref::DimOp>(memref, dimension));
}

Value Scalar::Operand::materialize(ScalarBuilder &builder, Type type) const {
  if (const auto *value = std::get_if<Value>(&content))
    return *value;
  const auto *integer = std::get_if<int64_t>(&content);
  Type element = getElementTypeOrSelf(type);
  TypedAttr number;
  if (isa<FloatType>(element))
    number =
        builder.getFloatAttr(element, integer ? static_cast<double>(*integer)
                                              : std::get<double>(content));
  else
    number = builder.getIntegerAttr(element, std::get<int64_t>(content));
  if (auto vector = dyn_cast<VectorType>(type))
    number = DenseElementsAttr::get(vector, number);
  return arith::ConstantOp::create(builder, number);
}

bool Scalar::isFloat() const {
  return isa<FloatType>(getElementTypeOrSelf(getType()));
}

template <typename Op, typename... Args>
Scalar Scalar::build(Args... args) const {
  return builder->wrap(builder->createOrFold<Op>(args...));
}

template <typename IntOp, typename FloatOp>
Scalar Scalar::binary(Operand other) const {
  Value self = *this, right = like(other);
  return isFloat() ? build<FloatOp>(self, right) : build<IntOp>(self, right);
}

static Scalar compare(ScalarBuilder &b, Value left, Value right,
                      CmpIPredicate integer, CmpFPredicate real) {
  if (isa<FloatType>(getElementTypeOrSelf(left)))
    return b.wrap(b.createOrFold<arith::CmpFOp>(real, left, right));
  return b.wrap(b.createOrFold<arith::CmpIOp>(integer, left, right));
}

Scalar Scalar::operator+(Operand other) const {
  return binary<arith::AddIOp, arith::AddFOp>(other);
}
Scalar Scalar::operator-(Operand other) const {
  return binary<arith::SubIOp, arith::SubFOp>(other);
}
Scalar Scalar::operator*(Operand other) const {
  return binary<arith::MulIOp, arith::MulFOp>(other);
}
Scalar Scalar::operator/(Operand other) const {
  return binary<arith::DivUIOp, arith::DivFOp>(other);
}
Scalar Scalar::operator%(Operand other) const {
  return binary<arith::RemUIOp>(other);
}
Scalar Scalar::operator&(Operand other) const {
  return binary<arith::AndIOp>(other);
}
Scalar Scalar::operator|(Operand other) const {
  return binary<arith::OrIOp>(other);
}
Scalar Scalar::operator^(Operand other) const {
  return binary<arith::XOrIOp>(other);
}
Scalar Scalar::operator<<(Operand other) const {
  return binary<arith::ShLIOp>(other);
}
Scalar Scalar::operator>>(Operand other) const {
  return binary<arith::ShRUIOp>(other);
}
Scalar Scalar::min(Operand other) const {
  return binary<arith::MinSIOp, arith::MinNumFOp>(other);
}
Scalar Scalar::max(Operand other) const {
  return binary<arith::MaxSIOp, arith::MaxNumFOp>(other);
}

Scalar Scalar::operator<(Operand other) const {
  return compare(*builder, *this, like(other), CmpIPredicate::slt,
                 CmpFPredicate::OLT);
}
Scalar Scalar::operator<=(Operand other) const {
  return compare(*builder, *this, like(other), CmpIPredicate::sle,
                 CmpFPredicate::OLE);
}
Scalar Scalar::operator>(Operand other) const {
  return compare(*builder, *this, like(other), CmpIPredicate::sgt,
                 CmpFPredicate::OGT);
}
Scalar Scalar::operator>=(Operand other) const {
  return compare(*builder, *this, like(other), CmpIPredicate::sge,
                 CmpFPredicate::OGE);
}
Scalar Scalar::equals(Operand other) const {
  return compare(*builder, *this, like(other), CmpIPredicate::eq,
                 CmpFPredicate::OEQ);
}
Scalar Scalar::below(Operand limit) const {
  return build<arith::CmpIOp>(CmpIPredicate::ult, *this, like(limit));
}

Scalar Scalar::operator-() const {
  return isFloat() ? build<arith::NegFOp>(*this)
                   : builder->wrap(like(0)) - *this;
}

Scalar Scalar::ceilDiv(Operand divisor) const {
  Scalar value = builder->wrap(like(divisor));
  return (*this + (value - 1)) / value;
}

Scalar Scalar::select(Value yes, Operand no) const {
  return build<arith::SelectOp>(*this, yes,
                                no.materialize(*builder, yes.getType()));
}
Scalar Scalar::select(double yes, Value no) const {
  return select(Operand(yes).materialize(*builder, no.getType()), no);
}

Scalar Scalar::to(Type type) const {
  Type from = getElementTypeOrSelf(getType()), to = getElementTypeOrSelf(type);
  if (from == to)
    return *this;
  if (from.isIndex() || to.isIndex())
    return build<arith::IndexCastOp>(type, *this);
  if (from.getIntOrFloatBitWidth() < to.getIntOrFloatBitWidth())
    return build<arith::ExtSIOp>(type, *this);
  return build<arith::TruncIOp>(type, *this);
}

Scalar Scalar::zeroExtend() const {
  return build<arith::ExtUIOp>(builder->getI64Type(), *this);
}
Scalar Scalar::reinterpret(Type element) const {
  return build<arith::BitcastOp>(withElement(getType(), element), *this);
}
Scalar Scalar::toF32() const {
  Type f32 = withElement(getType(), builder->getF32Type());
  return getType() == f32
             ? *this
             : builder->wrap(arith::ExtFOp::create(*builder, f32, *this));
}
Scalar Scalar::abs() const { return build<math::AbsFOp>(*this); }
Scalar Scalar::exp2() const { return build<math::Exp2Op>(*this); }
Scalar Scalar::log2() const { return build<math::Log2Op>(*this); }
Scalar Scalar::exp() const { return (*this * std::numbers::log2e).exp2(); }
Scalar Scalar::log() const { return log2() * std::numbers::ln2; }

Scalar Scalar::fma(Operand factor, Operand addend) const {
  Value multiplier = like(factor);
  return build<math::FmaOp>(*this, multiplier, like(addend));
}

Scalar Scalar::reciprocal() const {
  return build<arith::DivFOp>(like(1), *this, arith::FastMathFlags::afn);
}
