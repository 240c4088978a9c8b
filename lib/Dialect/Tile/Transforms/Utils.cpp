//===- Utils.cpp - Rewrites that several passes share ---------------------===//

#include "attn/Dialect/Tile/Transforms/Utils.h"
#include "attn/Support/Scalar.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Iterators.h"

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

void attn_tile::eraseDeadOps(Operation *root) {
  root->walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
    if (op != root && isOpTriviallyDead(op))
      op->erase();
  });
}
