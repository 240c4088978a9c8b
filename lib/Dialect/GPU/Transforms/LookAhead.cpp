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

static void lookAhead(FillOp fill, int64_t steps) {
  auto loop = dyn_cast<scf::ForOp>(fill->getParentOp());
  if (!loop || !fill.getGather() || !hasWholeRows(fill) ||
      !llvm::all_of(fill->getOperands(),
                    [&](Value v) { return isPredictable(v, loop); }))
    return;
  attn::ScalarBuilder b(fill);
  attn::Scalar step = b.wrap(loop.getStep()) * steps + loop.getInductionVar();
  IRMapping later;
  later.map(loop.getInductionVar(), Value(step));
  Access access = cast<AccessOpInterface>(*fill).getAccess();
  for (Value *operand : access.getPlace())
    *operand = recompute(b, *operand, loop.getRegion(), later);
  access.rowEnd = (step < loop.getUpperBound()).select(access.rowEnd, 0);
  PrefetchOp::create(b, access, fill.getTileType(), getTeamWarps(fill));
}

namespace {
struct LookAhead : attn_gpu::impl::LookAheadBase<LookAhead> {
  void runOnOperation() override {
    if (int64_t steps = getOperation().getSchedule().getAhead())
      getOperation().walk([&](FillOp fill) { lookAhead(fill, steps); });
  }
};
} // namespace
