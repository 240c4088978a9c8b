//===- Scales.cpp - The scales of a quantised cache -----------------------===//

#include "Scales.h"
#include "../Common/SoftmaxState.h"

using namespace mlir;
using namespace mlir::attn;

/// The most that a scale times the gain may be. A lazy base lets weights reach
/// 2^8, and f16 ends at 2^16.
static constexpr double kLargestFactor = 0x1p7;
/// What the largest scale so far is brought to, which leaves it room to grow.
static constexpr double kFreshFactor = 0x1p5;
/// So large that the first scale of any use replaces it.
static constexpr double kFirstGain = 0x1p80;

/// What all the item's tiles of `view` are to be multiplied by, or null.
static Value fetchCommonScale(TileBuilder &b, AttentionOpInterface op,
                              Value view, const WorkItem &item) {
  double factor =
      op.packsBlocks() ? 1 / getView(view).getBlocks().getPackedFactor() : 1;
  TypedValue<MemRefType> scales = getView(view).getScales();
  if (!scales)
    return factor == 1 ? Value() : b.f32(factor);
  SmallVector<Value> indices = {item.sequence, item.kvHead};
  Scalar scale =
      b.fetch(scales, ArrayRef(indices).take_back(scales.getType().getRank()));
  return factor == 1 ? scale : scale * factor;
}

Scales::Scales(TileBuilder &b, AttentionOpInterface op, const WorkItem &item)
    : b(b), needsGain(attn::needsGain(op)), scoreFactor(op.getScale()),
      valueScale(fetchCommonScale(b, op, op.getValues(), item)) {
  if (Value keyScale = fetchCommonScale(b, op, op.getKeys(), item))
    scoreFactor = b.wrap(keyScale) * scoreFactor;
}

Access attn::accessTokenScales(ViewOpInterface view, Access access) {
  TypedValue<MemRefType> scales = view.getTokenScales();
  access.memref = scales;
  access.indices.truncate(scales.getType().getRank());
  access.box.truncate(scales.getType().getRank());
  return access;
}

// As a load, the scales are fetched as far ahead as their tokens.
Value attn::loadTokenScales(TileBuilder &b, ViewOpInterface view,
                            const Access &access, int64_t count) {
  if (!view.getTokenScales())
    return {};
  return b.asRow(b.load(accessTokenScales(view, access), {count, 1}));
}

Value Scales::getFirstGain() { return b.splat({1, 1}, b.f32(kFirstGain)); }

/// Lowers the gain if one of `scales` has outgrown it.
static Weighted adjustGain(TileBuilder &b, Weighted step, Value scales) {
  Value sizes = b.map(scales, [](const Elements &x) { return x[0].abs(); });
  Value outgrown = b.map({sizes, step.gain}, [](const Elements &x) {
    return x[0] * x[1] > kLargestFactor;
  });
  ValueRange now = b.renewIf(
      attn_tile::AnyOp::create(b, outgrown), {step.acc, step.gain}, [&] {
        Value top = b.reduce(attn_tile::Reduction::Max, sizes, {1, 1});
        Value gain = b.map(top, [](const Elements &x) {
          return x[0].reciprocal() * kFreshFactor;
        });
        Value change = b.map({gain, step.gain}, [](const Elements &x) {
          return x[0] * x[1].reciprocal();
        });
        return SmallVector<Value>{multiply(b, step.acc, change), gain};
      });
  return {step.weights, now[0], now[1]};
}

Weighted Scales::scaleWeights(Weighted step, Value tokenScales) {
  if (step.gain)
    step = adjustGain(b, step, tokenScales);
  step.weights = multiply(b, step.weights, multiply(b, tokenScales, step.gain));
  return step;
}

Value Scales::finish(Value acc, Value gain) {
  if (gain)
    return multiply(b, acc, b.map(gain, [](const Elements &x) {
      return x[0].reciprocal();
    }));
  if (valueScale)
    return b.map(acc, [&](const Elements &x) { return x[0] * valueScale; });
  return acc;
}
