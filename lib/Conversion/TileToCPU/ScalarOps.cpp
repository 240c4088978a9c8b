//===- ScalarOps.cpp - Scalar ops, on one lane or on all ------------------===//

#include "CpuBuilder.h"

#include <numbers>

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn::cpu;

/// Splits `x` into an integer, which becomes the exponent, and a fraction up to
/// 1/2, on which the Taylor series is good to 2e-7. Results below 2^-126.5 are
/// 0, and those from 2^127.5 infinite.
static Scalar emitExp2(CpuBuilder &b, Scalar x) {
  constexpr int kDegree = 6;
  constexpr double kBias = 127;
  // Adding this rounds, and leaves the biased exponent in the lowest bits.
  constexpr double kRounder = 0x1.8p23 + kBias;

  // These comparisons let a NaN through.
  x = (x < -kBias).select(-kBias, x);
  x = (x > kBias + 1).select(kBias + 1, x);
  Scalar rounded = x + kRounder;
  Scalar fraction = x - (rounded - kRounder);
  Scalar bits = b.wrap(arith::BitcastOp::create(
      b, withElement(x.getType(), b.getI32Type()), rounded));
  Value power = arith::BitcastOp::create(b, x.getType(), bits * (1 << 23));

  std::array<double, kDegree + 1> coefficients = {1};
  for (int k = 1; k <= kDegree; ++k)
    coefficients[k] = coefficients[k - 1] * std::numbers::ln2 / k;
  Scalar series =
      fraction.fma(coefficients[kDegree], coefficients[kDegree - 1]);
  for (int k = kDegree - 2; k >= 0; --k)
    series = series.fma(fraction, coefficients[k]);
  return series * power;
}

/// A region also runs on padding and on masked elements, where it may divide by
/// zero or overflow. That would kill the process, so those divide by one.
static Value getSafeDivisor(CpuBuilder &b, Operation *op, Scalar dividend,
                            Scalar divisor) {
  Scalar traps = divisor.equals(0);
  if (!isa<arith::DivUIOp, arith::RemUIOp, arith::CeilDivUIOp>(op)) {
    // Only zero and the least integer are their own negations.
    Scalar overflows = dividend.equals(-dividend);
    traps = traps | (overflows & divisor.equals(-1));
  }
  return traps.select(b.zero(divisor.getType()) + 1, divisor);
}

/// Emits the ops that are not just copied with other types; null for the rest.
static Value emitSpecial(CpuBuilder &b, Operation *op, ValueRange operands) {
  Type type = op->getResult(0).getType();
  bool isNarrow = getHeldType(type) != type;
  if (FloatAttr number; isNarrow && matchPattern(op, m_Constant(&number)))
    return b.f32(number.getValueAsDouble());
  if (isa<math::Exp2Op>(op) && getHeldType(type).isF32()) {
    Value power = emitExp2(b, b.wrap(operands[0]));
    return isNarrow ? b.round(power, type) : power;
  }
  if (!isa<arith::ExtFOp, arith::TruncFOp, arith::BitcastOp>(op))
    return {};

  Type from = op->getOperand(0).getType();
  if (!isa<arith::BitcastOp>(op)) {
    if (getHeldType(from) != getHeldType(type))
      return {};
    return isNarrow ? b.round(operands[0], type) : operands[0];
  }
  bool wasNarrow = getHeldType(from) != from;
  if (!wasNarrow && !isNarrow)
    return {};
  Value bits = wasNarrow ? b.encode(operands[0], from) : operands[0];
  return isNarrow ? b.decode(bits, type) : bits;
}

bool cpu::canEmitScalarOp(Operation *op) {
  return isa<attn_tile::FetchOp>(op) ||
         (isa_and_present<arith::ArithDialect, math::MathDialect>(
              op->getDialect()) &&
          llvm::none_of(op->getOperandTypes(), llvm::IsaPred<ShapedType>) &&
          llvm::none_of(op->getResultTypes(), llvm::IsaPred<ShapedType>));
}

void cpu::emitScalarOp(CpuBuilder &b, Operation *op) {
  auto lookup = [&](Value value) { return b.scalars.lookup(value); };
  if (auto fetch = dyn_cast<attn_tile::FetchOp>(op))
    return b.scalars.map(
        fetch.getResult(),
        emitFetch(b, b.buffers.at(fetch.getMemref()),
                  llvm::map_to_vector(fetch.getIndices(), lookup)));

  SmallVector<Value> operands = llvm::map_to_vector(op->getOperands(), lookup);
  bool varies =
      llvm::any_of(ValueRange(operands).getTypes(), llvm::IsaPred<VectorType>);
  if (varies)
    for (Value &operand : operands)
      operand = b.broadcast(operand);
  if (Value result = emitSpecial(b, op, operands))
    return b.scalars.map(op->getResult(0), result);
  if (isa<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp,
          arith::CeilDivSIOp, arith::CeilDivUIOp, arith::FloorDivSIOp>(op))
    operands[1] =
        getSafeDivisor(b, op, b.wrap(operands[0]), b.wrap(operands[1]));

  Operation *clone = b.insert(op->clone());
  clone->setOperands(operands);
  for (auto [old, result] : llvm::zip(op->getResults(), clone->getResults())) {
    Type type = old.getType(), held = getHeldType(type);
    result.setType(varies ? VectorType::get(kLanes, held) : held);
    b.scalars.map(old, held == type ? Value(result) : b.round(result, type));
  }
}
