//===- Utils.cpp - Rewrites that several passes share ---------------------===//

#include "attn/Dialect/Tile/Transforms/Utils.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Iterators.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::attn_tile;

MapOp attn_tile::applyMask(MaskOp mask) {
  attn::ScalarBuilder b(mask);
  auto map = MapOp::create(b, mask.getType(), mask.getInput());
  map.getRegion().takeBody(mask.getRegion());
  mask.replaceAllUsesWith(map.getResult());
  mask.erase();
  return map;
}

void attn_tile::expandMasks(Operation *root) {
  root->walk([](MaskOp mask) {
    attn::ScalarBuilder b(mask);
    attn::Scalar step = b.wrap(mask.getStep());
    auto branch = scf::IfOp::create(
        b, mask.getType(), (step < mask.getBegin()) | (step >= mask.getEnd()),
        /*withElseRegion=*/true);
    mask.replaceAllUsesWith(branch.getResult(0));
    b.setInsertionPointToEnd(branch.elseBlock());
    scf::YieldOp::create(b, mask.getInput());
    b.setInsertionPointToEnd(branch.thenBlock());
    mask->moveBefore(scf::YieldOp::create(b, mask.getResult()));
    applyMask(mask);
  });
}

bool attn_tile::isZero(Value tile) {
  auto splat = tile.getDefiningOp<SplatOp>();
  return splat && matchPattern(splat.getValue(), m_PosZeroFloat());
}

SetVector<Value> attn_tile::getInputs(Operation *op) {
  SetVector<Value> inputs(llvm::from_range, op->getOperands());
  getUsedValuesDefinedAbove(op->getRegions(), inputs);
  return inputs;
}

bool attn_tile::isPredictable(Value value, scf::ForOp loop) {
  if (value == loop.getInductionVar() || loop.isDefinedOutsideOfLoop(value))
    return true;
  Operation *op = value.getDefiningOp();
  return op && isPure(op) && llvm::all_of(getInputs(op), [&](Value input) {
           return isPredictable(input, loop);
         });
}

Value attn_tile::recompute(OpBuilder &builder, Value value, Region &scope,
                           IRMapping &mapping) {
  if (!mapping.contains(value) && scope.isAncestor(value.getParentRegion())) {
    for (Value input : getInputs(value.getDefiningOp()))
      recompute(builder, input, scope, mapping);
    builder.clone(*value.getDefiningOp(), mapping);
  }
  return mapping.lookupOrDefault(value);
}

llvm::MapVector<KernelOp, SmallVector<LaunchOp>>
attn_tile::getLaunches(ModuleOp module) {
  llvm::MapVector<KernelOp, SmallVector<LaunchOp>> launches;
  module.walk([&](LaunchOp launch) {
    if (auto kernel = module.lookupSymbol<KernelOp>(launch.getKernel()))
      launches[kernel].push_back(launch);
  });
  return launches;
}

bool attn_tile::hasJoin(KernelOp kernel) {
  return kernel.walk([](JoinOp) { return WalkResult::interrupt(); })
      .wasInterrupted();
}

void attn_tile::eraseDeadOps(Operation *root) {
  root->walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
    if (op != root && isOpTriviallyDead(op))
      op->erase();
  });
}
