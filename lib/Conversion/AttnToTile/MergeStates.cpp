//===- MergeStates.cpp - The tile program of attn.merge_states ------------===//
//
// An item reads all of its rows before it writes any, and no other item touches
// them, so the results may replace either side.
//
//===----------------------------------------------------------------------===//

#include "CacheOps.h"
#include "SoftmaxState.h"

#include <cmath>
#include <numbers>

using namespace mlir;
using namespace mlir::attn;

/// A normalised result is a state whose total is 1, or 0 if it is empty.
static SoftmaxState toState(TileBuilder &b, Value values, Value lse) {
  Value total = b.map(lse, [&](const Elements &x) {
    return x[0].abs().equals(HUGE_VAL).select(0.0, b.f32(1));
  });
  Value base = b.map({lse, total}, [](const Elements &x) {
    return x[1].equals(0).select(kNoBase, x[0] * std::numbers::log2e);
  });
  // A weight of zero would not cancel a NaN on an empty side.
  Value acc =
      b.map({b.convert(values, b.getF32Type()), total},
            [](const Elements &x) { return x[1].equals(0).select(0.0, x[0]); });
  return {acc, base, total};
}

void attn::tileMergeStates(MergeStatesOp op, const Chip &chip) {
  TokenKernel kernel(op, op.getLeft(), op.getLeft().getType().getDimSize(2),
                     chip);
  TileBuilder &b = kernel.device;
  Value left = kernel.load(op.getLeft()), right = kernel.load(op.getRight());
  Value leftLse = kernel.load(op.getLeftLse());
  Value rightLse = kernel.load(op.getRightLse());
  SoftmaxState state = toState(b, left, leftLse);
  state = state.combine(b, toState(b, right, rightLse));
  kernel.store(state.getOutput(b), op.getOut());
  if (op.getLse())
    kernel.store(state.getLse(b), op.getLse());
  kernel.launch();
}
