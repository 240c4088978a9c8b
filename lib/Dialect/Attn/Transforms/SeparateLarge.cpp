//===- SeparateLarge.cpp - An op of their own for large calls -------------===//

#include "attn/Analysis/WorkDivision.h"
#include "attn/Dialect/Attn/Transforms/Passes.h"
#include "attn/Support/Formats.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::attn {
#define GEN_PASS_DEF_SEPARATELARGE
#include "attn/Dialect/Attn/Transforms/Passes.h.inc"
} // namespace mlir::attn

using namespace mlir;
using namespace mlir::attn;

/// The rows of three warpgroups.
static constexpr int64_t kTallRows = 192;

/// With this many tiles for each processor and each sequence, little is lost to
/// an uneven last wave or to a sequence's last tile.
static constexpr int64_t kManyTiles = 8;

/// With this many tiles for each sequence, most of them find their keys in the
/// L2 cache.
static constexpr int64_t kRereadingTiles = 24;

/// The fewest heads in a group with which a tall tile has so few tokens that it
/// wastes no more than a usual one along a mask's edge.
static constexpr int64_t kMaskedGroup = 4;

/// Smaller heads take tall tiles anyway, and larger ones lack the registers.
static bool gainsFromTallTiles(AttentionOpInterface op) {
  KVType keys = op.getKeys().getType();
  int64_t dim = std::max(keys.getDim(), op.getValues().getType().getDim());
  return dim > 64 && dim <= 128 && isa<RaggedKVOp>(getView(op.getKeys())) &&
         keys.getElementType().getIntOrFloatBitWidth() == 16 &&
         suitsTensorCopies(op) &&
         (!isMasked(op) || op.getGroup() >= kMaskedGroup);
}

/// Beside an 8-bit cache of these heads, a second tile of queries fits only in
/// place of the second tile of bytes. The first must then be refilled within
/// half a step: from the L2 cache, and by whole pages.
static bool gainsFromQueryDepth(AttentionOpInterface op) {
  KVType keys = op.getKeys().getType();
  return keys.getDim() == 128 && op.getValues().getType().getDim() == 128 &&
         isByteFormat(keys.getElementType()) && keys.getPage() <= 16 &&
         !op.getOperandType().isF32() && suitsTensorCopies(op) &&
         !getView(op.getValues()).getTokenScales() && op.getScore().empty() &&
         op.getMask().empty();
}

static void separate(AttentionOpInterface op, int64_t tilesPerRun) {
  ScalarBuilder b(op);
  Scalar tiles = b.dim(op.getQuery(), 0) * op.getHeads() / kTallRows;
  Scalar runs =
      getView(op.getKeys()).countSequences(b) * (op.getHeads() / op.getGroup());
  Scalar processors = b.wrap(ProcessorsOp::create(b, b.getIndexType()));
  Scalar many = processors * kManyTiles;
  auto branch = scf::IfOp::create(b, tiles >= many.max(runs * tilesPerRun),
                                  /*withElseRegion=*/true);
  AttnDialect::LargeAttrHelper(b.getContext())
      .setAttr(branch.getThenBodyBuilder().clone(*op), b.getUnitAttr());
  op->moveBefore(branch.elseYield());
}

namespace {
struct SeparateLarge : attn::impl::SeparateLargeBase<SeparateLarge> {
  using Base::Base;

  void runOnOperation() override {
    if (!warpgroups)
      return;
    getOperation().walk([](PrefillOp prefill) {
      AttentionOpInterface op = prefill;
      // The schedule of an invariant op must not depend on the batch.
      if (op.getScheduleAttr() || op.getInvariant() || op.getIfIrregular() ||
          !op.isRagged())
        return;
      if (gainsFromTallTiles(op))
        separate(op, kManyTiles);
      else if (gainsFromQueryDepth(op))
        separate(op, kRereadingTiles);
    });
  }
};
} // namespace
