//===- FoldScales.cpp - Move factors into the softmax's exponent ----------===//

#include "attn/Dialect/Tile/IR/TileBuilder.h"
#include "attn/Dialect/Tile/Transforms/Passes.h"
#include "mlir/IR/Matchers.h"

namespace mlir::attn_tile {
#define GEN_PASS_DEF_FOLDSCALES
#include "attn/Dialect/Tile/Transforms/Passes.h.inc"
} // namespace mlir::attn_tile

using namespace mlir;
using namespace mlir::attn_tile;

/// The softmax takes a positive scale whose reciprocal is an ordinary number.
static constexpr double kLeastScale = 0x1p-100, kMostScale = 0x1p100;

static Operation *getYieldedOp(Block *body) {
  return body->getTerminator()->getOperand(0).getDefiningOp();
}

/// If `map` only multiplies its input by one number, returns that number.
static Value matchScaling(MapOp map) {
  if (!map || !map->hasOneUse() || map.getInputs().size() != 1 ||
      map.getInputs().front().getType() != map.getType())
    return {};
  auto product = dyn_cast_or_null<arith::MulFOp>(getYieldedOp(map.getBody()));
  if (!product)
    return {};
  Value element = product.getLhs(), factor = product.getRhs();
  if (element != map.getBody()->getArgument(0))
    std::swap(element, factor);
  return element == map.getBody()->getArgument(0) &&
                 factor.getParentBlock() != map.getBody()
             ? factor
             : Value();
}

/// Whether `mask` only sets scores to -inf, which commutes with scaling.
static bool onlyHides(MaskOp mask) {
  Value score = mask.getBody()->getArgument(0);
  auto select = dyn_cast_or_null<arith::SelectOp>(getYieldedOp(mask.getBody()));
  return select && score.hasOneUse() && select.getTrueValue() == score &&
         matchPattern(select.getFalseValue(), m_NegInfFloat());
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
  TileBuilder b(mask ? mask.getOperation() : step);
  Value scores = map.getInputs().front();
  Scalar scale = b.wrap(factor) * step.getScale();
  Scalar suits = scale >= kLeastScale;
  suits = suits & (scale <= kMostScale);
  if (!matchPattern(suits, m_One())) {
    if (!mask)
      return failure();
    // Any other factor stays on the scores. As a mask, that is no part of the
    // loop over interior tiles.
    Value begin = b.i32(INT32_MIN);
    Value end = suits.select(b.i32(INT32_MAX), begin);
    scores = b.mask(scores, mask.getStep(), begin, end,
                    [&](const Elements &x) { return x[0] * factor; });
    scale = suits.select(scale, step.getScale());
  }
  step.getScaleMutable().assign(scale);
  map.replaceAllUsesWith(scores);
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
