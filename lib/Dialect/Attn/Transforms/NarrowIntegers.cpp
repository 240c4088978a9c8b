//===- NarrowIntegers.cpp - Compute in 32 bits where that is exact --------===//

#include "attn/Analysis/RegionRanges.h"
#include "attn/Dialect/Attn/Transforms/Passes.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::attn {
#define GEN_PASS_DEF_NARROWINTEGERS
#include "attn/Dialect/Attn/Transforms/Passes.h.inc"
} // namespace mlir::attn

using namespace mlir;
using namespace mlir::attn;

static bool isWide(Value value) { return value.getType().isInteger(64); }

/// Whether `op` gives the same number if its 64-bit values have only 32 bits.
static bool canNarrow(Operation *op, RegionRanges &ranges) {
  auto fits = [&](Value value) {
    return !isWide(value) || ranges.fitsI32(value);
  };
  if (!llvm::all_of(op->getOperands(), fits))
    return false;
  // Whatever the divisor, only the least integer can outgrow its type.
  if (isa<arith::DivSIOp, arith::FloorDivSIOp, arith::RemSIOp>(op))
    return ranges.get(op->getOperand(0)).smin().sgt(INT32_MIN);
  if (isa<arith::ShLIOp, arith::ShRSIOp>(op))
    return ranges.get(op->getOperand(1)).umax().ult(32) &&
           fits(op->getResult(0));
  return isa<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::AndIOp,
             arith::OrIOp, arith::XOrIOp, arith::MinSIOp, arith::MaxSIOp,
             arith::SelectOp, arith::CmpIOp, arith::SIToFPOp,
             arith::IndexCastOp>(op) &&
         fits(op->getResult(0));
}

/// Returns what replaces `op`'s result, or null.
static Value narrow(Operation *op, RegionRanges &ranges) {
  if (op->getNumResults() != 1 || llvm::none_of(op->getOperands(), isWide))
    return {};
  ScalarBuilder b(op);
  Value result = op->getResult(0);
  Type type = result.getType();
  if (type.isIntOrIndex())
    if (std::optional<APInt> number = ranges.get(result).getConstantValue())
      return arith::ConstantOp::create(b, b.getIntegerAttr(type, *number));
  if (!canNarrow(op, ranges))
    return {};

  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    return isWide(operand) ? Value(b.wrap(operand).toI32()) : operand;
  });
  Operation *narrowed = b.clone(*op);
  narrowed->setOperands(operands);
  if (!isWide(result))
    return narrowed->getResult(0);
  narrowed->getResult(0).setType(b.getI32Type());
  return b.wrap(narrowed->getResult(0)).toI64();
}

static void narrowRegion(Region &region) {
  if (region.empty())
    return;
  RegionRanges ranges(region);
  bool changed = false;
  for (Operation &op : region.front()) {
    if (Value narrowed = narrow(&op, ranges)) {
      op.getResult(0).replaceAllUsesWith(narrowed);
      changed = true;
    }
  }
  if (!changed)
    return;
  // Only folds: reassociating the narrowed sums could make them wrap.
  (void)applyOpPatternsGreedily(
      llvm::to_vector(llvm::make_pointer_range(region.front())),
      FrozenRewritePatternSet(),
      GreedyRewriteConfig().setScope(&region).enableConstantCSE(false));
}

namespace {
struct NarrowIntegers : attn::impl::NarrowIntegersBase<NarrowIntegers> {
  void runOnOperation() override {
    getOperation().walk([](AttentionOpInterface op) {
      narrowRegion(op.getScore());
      narrowRegion(op.getMask());
    });
    getOperation().walk(
        [](ClassifyBlocksOp op) { narrowRegion(op.getMask()); });
  }
};
} // namespace
