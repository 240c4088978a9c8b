//===- ExpandMasks.cpp - Turn causal and window into mask regions ---------===//

#include "attn/Dialect/Attn/Transforms/Passes.h"

namespace mlir::attn {
#define GEN_PASS_DEF_EXPANDMASKS
#include "attn/Dialect/Attn/Transforms/Passes.h.inc"
} // namespace mlir::attn

using namespace mlir;
using namespace mlir::attn;

/// Returns the yield of the op's mask, which lets every key pass if it is new.
static YieldOp getOrCreateMask(AttentionOpInterface op) {
  Region &mask = op.getMask();
  if (!mask.empty())
    return cast<YieldOp>(mask.front().getTerminator());
  ScalarBuilder b(op);
  Block *body = b.createBlock(&mask);
  while (body->getNumArguments() <= kKeyPosition)
    body->addArgument(b.getI32Type(), op.getLoc());
  return YieldOp::create(b, b.i1(true));
}

static void expand(AttentionOpInterface op) {
  if (!op.getCausal() && op.getWindow().empty())
    return;
  YieldOp yield = getOrCreateMask(op);
  ScalarBuilder b(yield);
  Scalar query = b.wrap(op.getMask().getArgument(kQueryPosition));
  Scalar key = b.wrap(op.getMask().getArgument(kKeyPosition));
  Scalar visible = b.wrap(yield.getValue());
  if (op.getCausal())
    visible = (key <= query) & visible;
  if (!op.getWindow().empty()) {
    // Taken as unsigned, a negative bound exceeds every distance.
    auto reach = [&](Value bound) {
      return b.createOrFold<arith::MinUIOp>(bound, b.i32(INT32_MAX));
    };
    visible = (query - key <= reach(op.getWindow()[0])) & visible;
    visible = (key - query <= reach(op.getWindow()[1])) & visible;
  }
  yield.getValueMutable().assign(visible);
  op.dropShortForms();
}

namespace {
struct ExpandMasks : attn::impl::ExpandMasksBase<ExpandMasks> {
  void runOnOperation() override { getOperation().walk(expand); }
};
} // namespace
