//===- AttnToTile.cpp - Replace attention ops by kernels ------------------===//

#include "Attention/Attention.h"
#include "Cache/CacheOps.h"
#include "Indexer/Indexer.h"
#include "Masks/ClassifyBlocks.h"
#include "Prefixes/Plan.h"
#include "attn/Conversion/Passes.h"
#include "attn/Dialect/Tile/Transforms/Utils.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::attn {
#define GEN_PASS_DEF_ATTNTOTILE
#include "attn/Conversion/Passes.h.inc"
} // namespace mlir::attn

using namespace mlir;
using namespace mlir::attn;

static LogicalResult tile(Operation *op, TargetAttr target) {
  const Chip &chip = target.getChipInfo();
  if (!op->getParentOfType<func::FuncOp>())
    return op->emitOpError("must be inside a func.func");
  if (auto attention = dyn_cast<AttentionOpInterface>(op)) {
    if (!attention.getScheduleAttr())
      return op->emitOpError("has no schedule; run attn-select-schedule first");
    if (attention.getCausal() || !attention.getWindow().empty())
      return op->emitOpError("has a short form; run attn-expand-masks first");
    tileAttention(attention, chip);
  } else if (auto classify = dyn_cast<ClassifyBlocksOp>(op)) {
    tileClassifyBlocks(classify, chip);
  } else if (auto plan = dyn_cast<PlanPrefixesOp>(op)) {
    tilePlanPrefixes(plan);
  } else if (auto widen = dyn_cast<WidenKVOp>(op)) {
    tileWidenKV(widen);
  } else if (auto indexer = dyn_cast<IndexerLogitsOp>(op)) {
    tileIndexer(indexer, target);
  } else {
    tileMerge(cast<MergeOp>(op), chip);
  }
  op->erase();
  return success();
}

namespace {
struct AttnToTile : attn::impl::AttnToTileBase<AttnToTile> {
  void runOnOperation() override {
    FailureOr<TargetAttr> target = TargetAttr::lookup(getOperation());
    if (failed(target) ||
        failed(tileCacheOps(getOperation(), target->getChipInfo())))
      return signalPassFailure();
    WalkResult result = getOperation().walk([&](Operation *op) -> WalkResult {
      if (!isa<AttentionOpInterface, MergeOp, IndexerLogitsOp, ClassifyBlocksOp,
               PlanPrefixesOp, WidenKVOp>(op))
        return WalkResult::advance();
      return tile(op, *target);
    });
    if (result.wasInterrupted())
      return signalPassFailure();
    attn_tile::eraseDeadOps(getOperation());
    mergeEqualArguments(getOperation());
  }
};
} // namespace
