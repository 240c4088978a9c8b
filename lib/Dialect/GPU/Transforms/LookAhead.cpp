//===- LookAhead.cpp - Bring the tiles of later steps into the L2 cache ---===//

#include "attn/Dialect/GPU/Transforms/Passes.h"
#include "attn/Dialect/Tile/Transforms/Utils.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::attn_gpu {
#define GEN_PASS_DEF_LOOKAHEAD
#include "attn/Dialect/GPU/Transforms/Passes.h.inc"
} // namespace mlir::attn_gpu

using namespace mlir;
using namespace mlir::attn_gpu;
using namespace mlir::attn_tile;
using attn::ScalarBuilder;

/// What a `fill` reads `steps` after the step `from`, if there is one.
static void prefetch(ScalarBuilder &b, FillOp fill, Value from, int64_t steps) {
  auto loop = cast<scf::ForOp>(fill->getParentOp());
  attn::Scalar step = b.wrap(loop.getStep()) * steps + from;
  IRMapping later;
  later.map(loop.getInductionVar(), Value(step));
  Access access = cast<AccessOpInterface>(*fill).getAccess();
  for (Value *operand : access.getPlace())
    *operand = recompute(b, *operand, loop.getRegion(), later);
  access.rowEnd = (step < loop.getUpperBound()).select(access.rowEnd, 0);
  PrefetchOp::create(b, access, fill.getTileType(), getTeamWarps(fill));
}

/// Has `loop` compute each tile that only fetches a step before its use.
static void carryIndices(scf::ForOp loop) {
  auto fetches = llvm::filter_to_vector(loop.getOps<MapOp>(), [&](MapOp map) {
    return map.getInputs().empty() && isPredictable(map, loop);
  });
  ScalarBuilder b(loop);
  auto compute = [&](Value step) {
    IRMapping mapping;
    mapping.map(loop.getInductionVar(), step);
    return llvm::map_to_vector(fetches, [&](MapOp map) {
      return recompute(b, map, loop.getRegion(), mapping);
    });
  };
  SmallVector<Value> first = compute(loop.getLowerBound());
  b.setInsertionPointToStart(loop.getBody());
  SmallVector<Value> next =
      compute(b.wrap(loop.getStep()) + loop.getInductionVar());
  IRRewriter rewriter(loop.getContext());
  LoopLikeOpInterface carrying = *loop.replaceWithAdditionalYields(
      rewriter, first, /*replaceInitOperandUsesInLoop=*/false,
      [&](OpBuilder &, Location, ArrayRef<BlockArgument>) { return next; });
  for (auto [map, carried] : llvm::zip(
           fetches, carrying.getRegionIterArgs().take_back(fetches.size())))
    map.replaceAllUsesWith(carried);
}

static void lookAhead(scf::ForOp loop, attn::ScheduleAttr schedule) {
  auto fills = llvm::filter_to_vector(loop.getOps<FillOp>(), [&](FillOp fill) {
    return fill.getGather() && hasWholeRows(fill) &&
           llvm::all_of(fill->getOperands(),
                        [&](Value v) { return isPredictable(v, loop); });
  });
  for (FillOp fill : schedule.getAhead() > 0 ? fills : SmallVector<FillOp>()) {
    ScalarBuilder b(loop);
    for (int64_t steps : llvm::seq<int64_t>(1, schedule.getAhead()))
      prefetch(b, fill, loop.getLowerBound(), steps);
    b.setInsertionPoint(fill);
    prefetch(b, fill, loop.getInductionVar(), schedule.getAhead());
  }
  // Elsewhere, attn-pipeline sees to that.
  if (!fills.empty() && schedule.getLoad() == attn::LoadKind::Gather)
    carryIndices(loop);
}

namespace {
struct LookAhead : attn_gpu::impl::LookAheadBase<LookAhead> {
  void runOnOperation() override {
    getOperation().walk([&](scf::ForOp loop) {
      lookAhead(loop, getOperation().getSchedule());
    });
    eraseDeadOps(getOperation());
  }
};
} // namespace
