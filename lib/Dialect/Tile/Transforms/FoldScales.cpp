//===- FoldScales.cpp - Move factors into the softmax's exponent ----------===//

#include "attn/Dialect/Tile/IR/TileBuilder.h"
#include "attn/Dialect/Tile/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

namespace mlir::attn_tile {
#define GEN_PASS_DEF_FOLDSCALES
#include "attn/Dialect/Tile/Transforms/Passes.h.inc"
} // namespace mlir::attn_tile

using namespace mlir;
using namespace mlir::attn_tile;

/// Stands in for a factor of zero, which would turn a masked score into NaN.
static constexpr double kSmallestFactor = 1e-30;

static Operation *getYieldedOp(Block *body) {
  return body->getTerminator()->getOperand(0).getDefiningOp();
}

/// If `map` only multiplies its input by one number, returns that number.
static Value matchScaling(MapOp map) {
  if (!map || !map->hasOneUse() || map.getInputs().size() != 1 ||
      map.getInputs().front().getType() != map.getType())
    return {};
  auto product = dyn_cast_or_null<arith::MulFOp>(getYieldedOp(map.getBody()));
  if (!product || product.getLhs() != map.getBody()->getArgument(0) ||
      product.getRhs().getParentBlock() == map.getBody())
    return {};
  return product.getRhs();
}

/// Whether `mask` only sets scores to -inf, which commutes with scaling.
static bool onlyHides(MaskOp mask) {
  Value score = mask.getBody()->getArgument(0);
  auto select = dyn_cast_or_null<arith::SelectOp>(getYieldedOp(mask.getBody()));
  return select && score.hasOneUse() && select.getTrueValue() == score &&
         matchPattern(select.getFalseValue(), m_NegInfFloat());
}

static bool isPositiveConstant(Value value) {
  APFloat number(0.0F);
  return matchPattern(value, m_ConstantFloat(&number)) &&
         number.isFiniteNonZero() && !number.isNegative();
}

/// Lets `mask` negate the scores of every tile if `factor` is negative, and
/// returns the factor's magnitude.
static Value moveSignIntoMask(Value factor, MaskOp mask) {
  TileBuilder b(mask);
  Scalar negative = b.wrap(factor) < 0;
  Scalar sign = negative.select(b.f32(-1), 1);
  mask.getEndMutable().assign(negative.select(b.i32(INT32_MIN), mask.getEnd()));
  Value magnitude = b.wrap(factor).abs().max(kSmallestFactor);

  b.setInsertionPointToStart(mask.getBody());
  Value score = mask.getBody()->getArgument(0);
  Value flipped = b.wrap(score) * sign;
  score.replaceAllUsesExcept(flipped, flipped.getDefiningOp());
  return magnitude;
}

/// Folds the last scaling before `step`, if there is one.
static LogicalResult foldLastScaling(SoftmaxStepOp step) {
  auto mask = step.getScores().getDefiningOp<MaskOp>();
  if (mask && (!mask->hasOneUse() || !onlyHides(mask)))
    return failure();
  auto map = (mask ? mask.getInput() : step.getScores()).getDefiningOp<MapOp>();
  Value factor = matchScaling(map);
  if (!factor)
    return failure();
  if (!isPositiveConstant(factor)) {
    if (!mask)
      return failure();
    factor = moveSignIntoMask(factor, mask);
  }
  TileBuilder b(step);
  step.getScaleMutable().assign(b.wrap(factor) * step.getScale());
  map.replaceAllUsesWith(map.getInputs().front());
  map.erase();
  return success();
}

namespace {
struct FoldScales : attn_tile::impl::FoldScalesBase<FoldScales> {
  void runOnOperation() override {
    getOperation().walk([](SoftmaxStepOp step) {
      while (succeeded(foldLastScaling(step)))
        ;
    });
  }
};
} // namespace
