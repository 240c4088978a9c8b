//===- TransposeLoads.cpp - Keep operands as they lie in memory -----------===//

#include "attn/Dialect/GPU/Transforms/Passes.h"

namespace mlir::attn_gpu {
#define GEN_PASS_DEF_TRANSPOSELOADS
#include "attn/Dialect/GPU/Transforms/Passes.h.inc"
} // namespace mlir::attn_gpu

using namespace mlir;
using namespace mlir::attn_tile;

/// Whether `tile` is only the right operand of dots, perhaps once converted.
static bool isOnlyRightOperand(Value tile) {
  return llvm::all_of(tile.getUses(), [](OpOperand &use) {
    if (auto convert = dyn_cast<ConvertOp>(use.getOwner()))
      return isOnlyRightOperand(convert);
    auto dot = dyn_cast<DotOp>(use.getOwner());
    return dot && &use == &dot.getRhsMutable();
  });
}

static void transposeForUsers(Value tile) {
  auto type = cast<RankedTensorType>(tile.getType());
  tile.setType(type.clone({type.getDimSize(1), type.getDimSize(0)}));
  for (Operation *user : tile.getUsers()) {
    if (auto dot = dyn_cast<DotOp>(user))
      dot.setTransposed(!dot.getTransposed());
    else
      transposeForUsers(user->getResult(0));
  }
}

static void transposeIfFaster(LoadOp load) {
  auto access = cast<AccessOpInterface>(*load);
  if (load.getTransposed() || attn::isUnaligned(load.getMemref()) ||
      access.getAdjacentRows() <= access.getAdjacentColumns() ||
      !isOnlyRightOperand(load))
    return;
  load.setTransposed(true);
  transposeForUsers(load);
}

namespace {
struct TransposeLoads : attn_gpu::impl::TransposeLoadsBase<TransposeLoads> {
  void runOnOperation() override { getOperation().walk(transposeIfFaster); }
};
} // namespace
