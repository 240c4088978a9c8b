//===- ScalarOps.cpp - Fetches, extents and transcendental functions ------===//

#include "Patterns.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numbers>

using namespace mlir;
using namespace mlir::attn;

static Value lowerFetch(ScalarBuilder &b, attn_tile::FetchOp op,
                        const KernelFrame &frame) {
  Value buffer = op.getMemref();
  Scalar address = frame.getAddress(b, buffer), inBounds = b.i1(true);
  for (auto [dimension, value] : llvm::enumerate(op.getIndices())) {
    Scalar index = b.wrap(value);
    inBounds =
        index.below(frame.getSize(b, buffer, dimension).toI32()) & inBounds;
    address =
        address + index.zeroExtend() * frame.getStride(b, buffer, dimension);
  }
  return ptx::loadGlobal(b, address, op.getType(), 1, inBounds, op.getStale())
      .front();
}

/// The instruction of that name has 11 bits, too few under a soft cap of 50.
/// Near 0, where a large cap puts every score, 1 - 2 / (e^2x + 1) would cancel.
static Scalar buildTanh(ScalarBuilder &b, Scalar x) {
  constexpr double kSeriesLimit = 0.25;
  Scalar square = x * x;
  Scalar series =
      square.fma(-17.0 / 315, 2.0 / 15).fma(square, -1.0 / 3).fma(square, 1) *
      x;
  Scalar growth = ptx::exp2(b, x * (2 * std::numbers::log2e));
  Scalar quotient = ptx::reciprocal(b, growth + 1).fma(-2, 1);
  return (x.abs() < kSeriesLimit).select(series, quotient);
}

/// These are evaluated in f32, whatever their type.
static Value lowerFunction(ScalarBuilder &b, Operation *op) {
  Type type = op->getResultTypes().front();
  Scalar x = b.wrap(op->getOperand(0));
  if (!type.isF32())
    x = b.wrap(arith::ExtFOp::create(b, b.getF32Type(), x));
  Value result = TypeSwitch<Operation *, Scalar>(op)
                     .Case([&](math::Exp2Op) { return ptx::exp2(b, x); })
                     .Case([&](math::ExpOp) {
                       return ptx::exp2(b, x * std::numbers::log2e);
                     })
                     .Case([&](math::Log2Op) { return ptx::log2(b, x); })
                     .Case([&](math::LogOp) {
                       return ptx::log2(b, x) * std::numbers::ln2;
                     })
                     .Case([&](math::RsqrtOp) { return ptx::rsqrt(b, x); })
                     .Case([&](math::TanhOp) { return buildTanh(b, x); });
  return type.isF32() ? result : arith::TruncFOp::create(b, type, result);
}

void attn::lowerScalarOps(Operation *root, const KernelFrame &frame) {
  root->walk([&](Operation *op) {
    ScalarBuilder b(op);
    Value result = TypeSwitch<Operation *, Value>(op)
                       .Case([&](attn_tile::FetchOp fetch) {
                         return lowerFetch(b, fetch, frame);
                       })
                       .Case([&](memref::DimOp dim) -> Value {
                         std::optional<int64_t> index = dim.getConstantIndex();
                         return index
                                    ? frame.getSize(b, dim.getSource(), *index)
                                          .to(dim.getType())
                                    : Value();
                       })
                       .Case<math::Exp2Op, math::ExpOp, math::Log2Op,
                             math::LogOp, math::RsqrtOp, math::TanhOp>(
                           [&](auto) { return lowerFunction(b, op); })
                       .Default(Value());
    if (!result)
      return;
    op->replaceAllUsesWith(ValueRange(result));
    op->erase();
  });
}
