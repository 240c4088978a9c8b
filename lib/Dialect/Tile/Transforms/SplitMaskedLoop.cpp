//===- SplitMaskedLoop.cpp - Separate edge tiles from interior ones -------===//

#include "attn/Dialect/Tile/IR/TileBuilder.h"
#include "attn/Dialect/Tile/Transforms/Passes.h"
#include "attn/Dialect/Tile/Transforms/Utils.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"

namespace mlir::attn_tile {
#define GEN_PASS_DEF_SPLITMASKEDLOOP
#include "attn/Dialect/Tile/Transforms/Passes.h.inc"
} // namespace mlir::attn_tile

using namespace mlir;
using namespace mlir::attn_tile;

/// The mask by which `loop` can be split, if any.
static MaskOp findMask(scf::ForOp loop) {
  if (!matchPattern(loop.getStep(), m_One()))
    return {};
  for (MaskOp mask : loop.getBody()->getOps<MaskOp>())
    if (mask.getStep() == loop.getInductionVar() &&
        loop.isDefinedOutsideOfLoop(mask.getBegin()) &&
        loop.isDefinedOutsideOfLoop(mask.getEnd()))
      return mask;
  return {};
}

/// Moves the iterations before `boundary` into a loop of their own.
static scf::ForOp splitOff(TileBuilder &b, scf::ForOp loop, Value boundary) {
  auto head = cast<scf::ForOp>(b.clone(*loop));
  head.setUpperBound(boundary);
  loop.setLowerBound(boundary);
  loop.getInitArgsMutable().assign(head.getResults());
  return head;
}

/// Whether `a <= b` is plain from the IR.
static bool isKnownAtMost(Value a, Value b) {
  std::optional<int64_t> left = getConstantIntValue(a),
                         right = getConstantIntValue(b);
  return a == b || (left && right && *left <= *right);
}

static void split(scf::ForOp loop) {
  MaskOp mask = findMask(loop);
  if (!mask)
    return;
  TileBuilder b(loop);
  auto clampToLoop = [&](Value step) {
    return b.wrap(step).min(loop.getUpperBound()).max(loop.getLowerBound());
  };
  if (!isKnownAtMost(mask.getBegin(), loop.getLowerBound()))
    applyMask(findMask(splitOff(b, loop, clampToLoop(mask.getBegin()))));

  MaskOp needless = findMask(splitOff(b, loop, clampToLoop(mask.getEnd())));
  needless.replaceAllUsesWith(needless.getInput());
  needless.erase();
  applyMask(mask);
}

namespace {
struct SplitMaskedLoop : attn_tile::impl::SplitMaskedLoopBase<SplitMaskedLoop> {
  void runOnOperation() override { getOperation().walk(split); }
};
} // namespace
