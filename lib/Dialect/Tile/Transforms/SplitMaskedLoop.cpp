//===- SplitMaskedLoop.cpp - Separate edge tiles from interior ones -------===//

#include "attn/Dialect/Tile/IR/TileBuilder.h"
#include "attn/Dialect/Tile/Transforms/Passes.h"
#include "attn/Dialect/Tile/Transforms/Utils.h"
#include "mlir/IR/Matchers.h"

namespace mlir::attn_tile {
#define GEN_PASS_DEF_SPLITMASKEDLOOP
#include "attn/Dialect/Tile/Transforms/Passes.h.inc"
} // namespace mlir::attn_tile

using namespace mlir;
using namespace mlir::attn_tile;

/// The masks by which `loop` can be split.
static SmallVector<MaskOp> findMasks(scf::ForOp loop) {
  if (!matchPattern(loop.getStep(), m_One()))
    return {};
  return llvm::filter_to_vector(loop.getOps<MaskOp>(), [&](MaskOp mask) {
    return mask.getStep() == loop.getInductionVar() &&
           loop.isDefinedOutsideOfLoop(mask.getBegin()) &&
           loop.isDefinedOutsideOfLoop(mask.getEnd());
  });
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
  return a == b || left == INT32_MIN || (left && right && *left <= *right);
}

/// Of several masks, an edge tile may need any one.
static void markAsEdge(scf::ForOp loop) {
  if (SmallVector<MaskOp> masks = findMasks(loop); masks.size() == 1)
    applyMask(masks.front());
}

static void split(scf::ForOp loop) {
  SmallVector<MaskOp> masks = findMasks(loop);
  if (masks.empty())
    return;
  TileBuilder b(loop);
  Scalar begin = b.wrap(loop.getLowerBound()),
         end = b.wrap(loop.getUpperBound());
  for (MaskOp mask : masks) {
    if (!isKnownAtMost(mask.getBegin(), loop.getLowerBound()))
      begin = begin.max(b.wrap(mask.getBegin()).min(loop.getUpperBound()));
    end = end.min(mask.getEnd());
  }
  if (begin != loop.getLowerBound())
    markAsEdge(splitOff(b, loop, begin));
  for (MaskOp needless : findMasks(splitOff(b, loop, end.max(begin)))) {
    needless.replaceAllUsesWith(needless.getInput());
    needless.erase();
  }
  markAsEdge(loop);
}

namespace {
struct SplitMaskedLoop : attn_tile::impl::SplitMaskedLoopBase<SplitMaskedLoop> {
  void runOnOperation() override { getOperation().walk(split); }
};
} // namespace
