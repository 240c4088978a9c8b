//===- TakeTurns.cpp - Let warpgroups issue their products in turn --------===//

#include "attn/Dialect/GPU/Transforms/Passes.h"

namespace mlir::attn_gpu {
#define GEN_PASS_DEF_TAKETURNS
#include "attn/Dialect/GPU/Transforms/Passes.h.inc"
} // namespace mlir::attn_gpu

using namespace mlir;
using namespace mlir::attn_gpu;

/// A turn lasts for all the products that start before the next await.
static void addTurns(Block *block, int64_t warpgroups) {
  MmaAsyncOp latest;
  for (Operation &op : *block) {
    attn::ScalarBuilder b(&op);
    if (auto product = dyn_cast<MmaAsyncOp>(op)) {
      if (!std::exchange(latest, product))
        TakeTurnOp::create(b, warpgroups, /*only=*/IntegerAttr());
    } else if (latest && isa<AwaitOp>(op)) {
      b.setInsertionPointAfter(std::exchange(latest, nullptr));
      PassTurnOp::create(b, warpgroups, /*only=*/IntegerAttr());
    }
  }
}

namespace {
struct TakeTurns : attn_gpu::impl::TakeTurnsBase<TakeTurns> {
  void runOnOperation() override {
    attn_tile::KernelOp kernel = getOperation();
    if (!kernel.getSchedule().getPingPong())
      return;
    int64_t warpgroups = kernel.getSchedule().getWarps() / attn::kWarpgroup;
    for (RolesOp roles : kernel.getBody()->getOps<RolesOp>()) {
      roles.getCompute().walk(
          [&](Block *block) { addTurns(block, warpgroups); });
      // The first warpgroup starts, and takes the turn that is left at the end.
      attn::ScalarBuilder b(&roles.getCompute().front().front());
      PassTurnOp::create(b, warpgroups, b.getI64IntegerAttr(warpgroups - 1));
      b.setInsertionPoint(roles.getCompute().front().getTerminator());
      TakeTurnOp::create(b, warpgroups, b.getI64IntegerAttr(0));
    }
  }
};
} // namespace
