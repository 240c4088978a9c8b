//===- SeparateShort.cpp - Divide a mixed batch between two ops -----------===//

#include "attn/Analysis/WorkDivision.h"
#include "attn/Dialect/Attn/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::attn {
#define GEN_PASS_DEF_SEPARATESHORT
#include "attn/Dialect/Attn/Transforms/Passes.h.inc"
} // namespace mlir::attn

using namespace mlir;
using namespace mlir::attn;

/// The rows of the smallest product, and of a usual tile for prompts.
static constexpr int64_t kShortRows = 8, kLongRows = 128;

/// What a warp can still hold for keys that it streams.
static constexpr int64_t kDraftRows = 16, kDraftDim = 128;

/// The keys that one processor streams in about a tenth of a millisecond. A
/// longer decode is worth splitting, whatever else the batch holds.
static constexpr int64_t kOverlappedKeys = 8192;

/// A decode with up to this many keys is left to the op for prompts.
static Scalar getFewKeys(ScalarBuilder &b, AttentionOpInterface op,
                         Scalar hasLong, bool overlap) {
  Scalar none = b.index(-1);
  // The route of a sequence must not depend on the batch.
  if (op.getInvariant())
    return none;
  Scalar sequences = getView(op.getKeys()).countSequences(b), few = none;
  Scalar tokens = b.dim(op.getQuery(), 0);
  if (overlap) {
    Scalar items = tokens * op.getHeads() / kLongRows +
                   sequences * (op.getHeads() / op.getGroup());
    Scalar processors = b.wrap(ProcessorsOp::create(b, b.getIndexType()));
    few = (items >= processors * 2).select(b.index(kOverlappedKeys), none);
  }
  Scalar allAreLong = tokens.equals(sequences * getMostQueries(b, op));
  return hasLong.select(allAreLong.select(b.index(kMaxLength), few), none);
}

/// 0 if `op` is to have no op for drafts.
static int64_t getDraftTokens(AttentionOpInterface op) {
  int64_t dim = std::max(op.getKeys().getType().getDim(),
                         op.getValues().getType().getDim());
  return op.getLongest() && !op.getInvariant() && dim <= kDraftDim
             ? kDraftRows / op.getGroup()
             : 0;
}

static void separate(PrefillOp prefill, const SeparateShortOptions &options) {
  AttentionOpInterface op = prefill;
  if (op.getScheduleAttr() || op.getShare() || op.getIfIrregular() ||
      isa<RaggedKVOp>(getView(op.getKeys())))
    return;
  ScalarBuilder b(op);
  int64_t tokens = std::max<int64_t>(kShortRows / op.getGroup(), 1);
  int64_t draftTokens =
      std::max(options.drafts ? getDraftTokens(op) : 0, tokens);
  // No hint may change the route, and so the bits, of an invariant op.
  Scalar most =
      op.getInvariant() ? b.dim(op.getQuery(), 0) : getMostQueries(b, op);
  Scalar hasLong = most > draftTokens;
  Scalar few = getFewKeys(b, op, hasLong, options.overlap);
  Scalar hasShort = getView(op.getKeys()).getCapacity(b) > few;

  prefill.getFewKeysMutable().assign(few);
  auto addCase = [&](Scalar condition, Share share, int64_t shortTokens) {
    OpBuilder inside = scf::IfOp::create(b, condition).getThenBodyBuilder();
    auto clone = cast<PrefillOp>(inside.clone(*op));
    clone.setShare(share);
    clone.setTokens(shortTokens);
  };
  // The merge for long sequences writes every row, so the short ones come last.
  addCase(hasLong, Share::Long, tokens);
  if (draftTokens > tokens) {
    Scalar areSingle = most <= tokens;
    hasShort = hasShort & (areSingle | hasLong);
    Scalar areDrafts = most > tokens;
    addCase(areDrafts & (most <= draftTokens), Share::Short, draftTokens);
  }
  addCase(hasShort, Share::Short, tokens);
  op.erase();
}

namespace {
struct SeparateShort : attn::impl::SeparateShortBase<SeparateShort> {
  using Base::Base;

  void runOnOperation() override {
    getOperation().walk([&](PrefillOp op) { separate(op, {overlap, drafts}); });
  }
};
} // namespace
