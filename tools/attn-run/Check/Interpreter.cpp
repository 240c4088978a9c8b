//===- Interpreter.cpp - Evaluates scalar ops in float64 ------------------===//

#include "Interpreter.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/APSInt.h"
#include "llvm/ADT/StringSwitch.h"

#include <cmath>

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn::run;

using Operands = ArrayRef<Number>;
using Semantics = std::function<Number(Operands)>;
using FloatFn = double (*)(double, double);
using IntegerFn = APInt (*)(const APInt &, const APInt &);

/// An op of one operand ignores `b`.
static FloatFn lookupFloatOp(StringRef name) {
#define OP(NAME, RESULT) Case(NAME, [](double a, double b) { return RESULT; })
  return llvm::StringSwitch<FloatFn>(name)
      .OP("arith.addf", a + b)
      .OP("arith.subf", a - b)
      .OP("arith.mulf", a * b)
      .OP("arith.divf", a / b)
      .OP("arith.negf", -a)
      .OP("arith.extf", a)
      .OP("arith.truncf", a)
      .OP("arith.maxnumf", std::fmax(a, b))
      .OP("arith.minnumf", std::fmin(a, b))
      .OP("arith.maximumf", std::isunordered(a, b) ? NAN : std::fmax(a, b))
      .OP("arith.minimumf", std::isunordered(a, b) ? NAN : std::fmin(a, b))
      .OP("math.absf", std::fabs(a))
      .OP("math.acos", std::acos(a))
      .OP("math.asin", std::asin(a))
      .OP("math.atan", std::atan(a))
      .OP("math.ceil", std::ceil(a))
      .OP("math.copysign", std::copysign(a, b))
      .OP("math.erf", std::erf(a))
      .OP("math.erfc", std::erfc(a))
      .OP("math.exp", std::exp(a))
      .OP("math.exp2", std::exp2(a))
      .OP("math.expm1", std::expm1(a))
      .OP("math.floor", std::floor(a))
      .OP("math.log", std::log(a))
      .OP("math.log1p", std::log1p(a))
      .OP("math.log2", std::log2(a))
      .OP("math.rsqrt", 1 / std::sqrt(a))
      .OP("math.sqrt", std::sqrt(a))
      .OP("math.tanh", std::tanh(a))
      .Default(nullptr);
#undef OP
}

/// Rounded towards zero.
static APInt getPower(const APInt &base, const APInt &exponent) {
  if (!exponent.isNegative())
    return llvm::APIntOps::pow(base, exponent.getSExtValue());
  return base.abs().isOne() ? llvm::APIntOps::pow(base, exponent[0] ? 1 : 0)
                            : APInt::getZero(base.getBitWidth());
}

/// A division by zero has no defined result, and must only not trap.
static IntegerFn lookupIntegerOp(StringRef name) {
  using namespace llvm::APIntOps;
  using enum APInt::Rounding;
#define OP(NAME, RESULT)                                                       \
  Case(NAME, [](const APInt &a, const APInt &b) -> APInt { return RESULT; })
  return llvm::StringSwitch<IntegerFn>(name)
      .OP("arith.addi", a + b)
      .OP("arith.subi", a - b)
      .OP("arith.muli", a * b)
      .OP("arith.divsi", !b ? a : a.sdiv(b))
      .OP("arith.divui", !b ? a : a.udiv(b))
      .OP("arith.remsi", !b ? b : a.srem(b))
      .OP("arith.remui", !b ? b : a.urem(b))
      .OP("arith.ceildivsi", !b ? a : RoundingSDiv(a, b, UP))
      .OP("arith.ceildivui", !b ? a : RoundingUDiv(a, b, UP))
      .OP("arith.floordivsi", !b ? a : RoundingSDiv(a, b, DOWN))
      .OP("arith.andi", a & b)
      .OP("arith.ori", a | b)
      .OP("arith.xori", a ^ b)
      .OP("arith.shli", a.shl(b))
      .OP("arith.shrsi", a.ashr(b))
      .OP("arith.shrui", a.lshr(b))
      .OP("arith.maxsi", smax(a, b))
      .OP("arith.maxui", umax(a, b))
      .OP("arith.minsi", smin(a, b))
      .OP("arith.minui", umin(a, b))
      .OP("math.absi", a.abs())
      .OP("math.ipowi", getPower(a, b))
      .Default(nullptr);
#undef OP
}

static Semantics getCast(Operation *op) {
  Type from = op->getOperand(0).getType(), to = op->getResult(0).getType();
  unsigned bits = getWidth(to);
  if (isa<arith::ExtSIOp, arith::TruncIOp, arith::IndexCastOp>(op))
    return [=](Operands x) { return x[0].integer.sextOrTrunc(bits); };
  if (isa<arith::ExtUIOp, arith::IndexCastUIOp>(op))
    return [=](Operands x) { return x[0].integer.zextOrTrunc(bits); };
  if (isa<arith::SIToFPOp, arith::UIToFPOp>(op))
    return [isSigned = isa<arith::SIToFPOp>(op)](Operands x) {
      return x[0].integer.roundToDouble(isSigned);
    };
  if (isa<arith::FPToSIOp, arith::FPToUIOp>(op))
    return [=](Operands x) {
      APSInt result(bits, /*isUnsigned=*/isa<arith::FPToUIOp>(op));
      bool isExact = false;
      APFloat(x[0].real).convertToInteger(result, APFloat::rmTowardZero,
                                          &isExact);
      return Number(result);
    };
  if (isa<arith::BitcastOp>(op))
    return [=](Operands x) -> Number {
      APInt raw =
          isa<FloatType>(from) ? encodeFloat(from, x[0].real) : x[0].integer;
      if (isa<FloatType>(to))
        return decodeFloat(to, raw.getZExtValue());
      return raw;
    };
  return nullptr;
}

/// The ops with two results, of which the second is what overflows the first.
static Semantics getExtended(Operation *op, unsigned result) {
  return [=](Operands x) -> Number {
    const APInt &a = x[0].integer, &b = x[1].integer;
    if (isa<arith::AddUIExtendedOp>(op))
      return result == 0 ? a + b : APInt(1, (a + b).ult(a));
    if (result == 0)
      return a * b;
    return isa<arith::MulSIExtendedOp>(op) ? llvm::APIntOps::mulhs(a, b)
                                           : llvm::APIntOps::mulhu(a, b);
  };
}

static Semantics getExactSemantics(OpResult result) {
  Operation *op = result.getOwner();
  if (FloatAttr real; matchPattern(op, m_Constant(&real)))
    return [value = real.getValueAsDouble()](Operands) { return value; };
  if (IntegerAttr integer; matchPattern(op, m_Constant(&integer)))
    return [value = integer.getValue()](Operands) { return value; };

  StringRef name = op->getName().getStringRef();
  if (FloatFn apply = lookupFloatOp(name))
    return [=](Operands x) { return apply(x.front().real, x.back().real); };
  if (IntegerFn apply = lookupIntegerOp(name))
    return
        [=](Operands x) { return apply(x.front().integer, x.back().integer); };
  if (name == "math.fma")
    return [](Operands x) { return std::fma(x[0].real, x[1].real, x[2].real); };
  if (isa<arith::SelectOp>(op))
    return [](Operands x) { return x[0].integer.isOne() ? x[1] : x[2]; };
  if (auto compare = dyn_cast<arith::CmpIOp>(op))
    return [predicate = compare.getPredicate()](Operands x) {
      return APInt(
          1, arith::applyCmpPredicate(predicate, x[0].integer, x[1].integer));
    };
  if (auto compare = dyn_cast<arith::CmpFOp>(op))
    return [predicate = compare.getPredicate()](Operands x) {
      return APInt(1, arith::applyCmpPredicate(predicate, APFloat(x[0].real),
                                               APFloat(x[1].real)));
    };
  if (isa<arith::AddUIExtendedOp, arith::MulSIExtendedOp,
          arith::MulUIExtendedOp>(op))
    return getExtended(op, result.getResultNumber());
  if (isa<CastOpInterface>(op) && result.getType().isIntOrIndexOrFloat())
    return getCast(op);
  return nullptr;
}

/// `f32` stands for the reals, but who writes a 16-bit type asks for rounding.
static Expected<Semantics> getSemantics(OpResult result) {
  Semantics exact = getExactSemantics(result);
  if (!exact)
    return makeError("the reference cannot evaluate '{0}'",
                     result.getOwner()->getName().getStringRef());
  Type type = result.getType();
  if (!type.isF16() && !type.isBF16())
    return exact;
  return [=](Operands x) { return roundTo(type, exact(x).real); };
}

static Semantics getLoad(const Tensor &buffer) {
  return [&buffer](Operands x) {
    SmallVector<int64_t> index = llvm::map_to_vector(
        x, [](const Number &number) { return number.integer.getSExtValue(); });
    return buffer.contains(index) ? buffer.get(index)
                                  : Number::get(buffer.getElementType(), 0);
  };
}

Error run::interpret(Operation &op, Environment &environment) {
  if (op.getNumResults() == 0)
    return makeError("the reference cannot evaluate '{0}'",
                     op.getName().getStringRef());
  for (OpResult result : op.getResults()) {
    Expected<Semantics> compute = getSemantics(result);
    if (!compute)
      return compute.takeError();
    environment.scalars[result] =
        (*compute)(llvm::map_to_vector(op.getOperands(), [&](Value operand) {
          return environment.scalars.at(operand);
        }));
  }
  return Error::success();
}

Expected<ScalarFunction> ScalarFunction::get(Region &region,
                                             const Environment &environment) {
  ScalarFunction function;
  DenseMap<Value, unsigned> numbers;
  auto getRegister = [&](Value value) {
    auto [entry, isNew] = numbers.try_emplace(value, numbers.size());
    if (isNew)
      function.registers.push_back(value.getParentRegion() == &region
                                       ? Number()
                                       : environment.scalars.at(value));
    return entry->second;
  };
  llvm::for_each(region.getArguments(), getRegister);

  for (Operation &op : region.front().without_terminator()) {
    if (auto load = dyn_cast<memref::LoadOp>(op)) {
      function.steps.push_back(
          {getLoad(environment.tensors.at(load.getMemRef())),
           llvm::map_to_vector(load.getIndices(), getRegister),
           getRegister(load)});
      continue;
    }
    for (OpResult result : op.getResults()) {
      Expected<Semantics> compute = getSemantics(result);
      if (!compute)
        return compute.takeError();
      function.steps.push_back(
          {*compute, llvm::map_to_vector(op.getOperands(), getRegister),
           getRegister(result)});
    }
  }
  function.yielded = getRegister(region.front().getTerminator()->getOperand(0));
  return function;
}

Number ScalarFunction::operator()(ArrayRef<Number> arguments) {
  llvm::copy(arguments, registers.begin());
  SmallVector<Number, 4> operands;
  for (const Step &step : steps) {
    operands.clear();
    for (unsigned operand : step.operands)
      operands.push_back(registers[operand]);
    registers[step.result] = step.compute(operands);
  }
  return registers[yielded];
}
