//===- ExpandMath.cpp - Build rarer functions from plain arithmetic -------===//

#include "attn/Analysis/RegionRanges.h"
#include "attn/Dialect/Attn/IR/ScalarOps.h"
#include "attn/Dialect/Attn/Transforms/Passes.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::attn {
#define GEN_PASS_DEF_EXPANDMATH
#include "attn/Dialect/Attn/Transforms/Passes.h.inc"
} // namespace mlir::attn

using namespace mlir;
using namespace mlir::attn;

/// Later passes follow chains of values by recursion.
static constexpr size_t kMaxExpandedOps = 4096;

/// Squares and multiplies, once for each bit that the exponent can have.
static Value expandPower(math::IPowIOp op, RegionRanges &ranges) {
  ScalarBuilder b(op);
  Scalar base = b.wrap(op.getLhs()), exponent = b.wrap(op.getRhs());
  APInt most = ranges.get(exponent).smax();
  unsigned bits = most.isStrictlyPositive() ? most.getActiveBits() : 1;

  Scalar one = b.i64(1).to(op.getType()), power = one, square = base;
  for (unsigned bit = 0; bit < bits; ++bit) {
    Scalar isClear = (exponent & (int64_t(1) << bit)).equals(0);
    power = power * isClear.select(one, square);
    square = square * square;
  }
  // Of negative powers, only those of 1 and -1 are whole numbers.
  return ((exponent >= 0) | base.equals(1) | base.equals(-1)).select(power, 0);
}

static LogicalResult expandRegion(Region &region,
                                  const FrozenRewritePatternSet &patterns) {
  if (region.empty())
    return success();
  RegionRanges ranges(region);
  SmallVector<Operation *> expanded;
  for (Operation &op : region.front()) {
    if (auto power = dyn_cast<math::IPowIOp>(op))
      power.replaceAllUsesWith(expandPower(power, ranges));
    if (isExpandedOp(op.getName().getStringRef()))
      expanded.push_back(&op);
  }
  (void)applyOpPatternsGreedily(
      expanded, patterns,
      GreedyRewriteConfig()
          .setScope(&region)
          .setStrictness(GreedyRewriteStrictness::ExistingAndNewOps)
          .enableConstantCSE(false));

  size_t count = llvm::count_if(region.front(), [](Operation &op) {
    return !op.hasTrait<OpTrait::ConstantLike>();
  });
  if (count > kMaxExpandedOps)
    return region.getParentOp()->emitOpError()
           << "has a region of " << count
           << " ops once its functions are expanded, but the limit is "
           << kMaxExpandedOps;
  return success();
}

namespace {
struct ExpandMath : attn::impl::ExpandMathBase<ExpandMath> {
  LogicalResult initialize(MLIRContext *context) override {
    RewritePatternSet set(context);
    populateMathF32ExpansionPatterns(set, isExpandedOp);
    populateMathPolynomialApproximationPatterns(set, isExpandedOp);
    patterns = std::move(set);
    return success();
  }

  void runOnOperation() override {
    getOperation().walk([&](Operation *op) {
      if (!isa<AttentionOpInterface, ClassifyBlocksOp>(op))
        return;
      for (Region &region : op->getRegions())
        if (failed(expandRegion(region, patterns)))
          signalPassFailure();
    });
  }

  FrozenRewritePatternSet patterns;
};
} // namespace
