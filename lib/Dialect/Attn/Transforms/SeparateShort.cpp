//===- SeparateShort.cpp - Divide a mixed batch between two ops -----------===//

#include "attn/Analysis/WorkDivision.h"
#include "attn/Dialect/Attn/Transforms/Passes.h"
#include "attn/Scheduling/Families.h"
#include "attn/Scheduling/Prefixes.h"

namespace mlir::attn {
#define GEN_PASS_DEF_SEPARATESHORT
#include "attn/Dialect/Attn/Transforms/Passes.h.inc"
} // namespace mlir::attn

using namespace mlir;
using namespace mlir::attn;

/// A decode with up to this many keys is left to the op for prompts.
static Scalar getFewKeys(ScalarBuilder &b, AttentionOpInterface op,
                         Scalar hasLong, const Chip &chip) {
  Scalar none = b.index(-1);
  // The route of a sequence must not depend on the batch.
  if (op.getInvariant())
    return none;
  Scalar few = getOverlappedKeys(b, op, chip), tokens = b.dim(op.getQuery(), 0);
  Scalar sequences = op.countSequences(b);
  Scalar allAreLong = tokens.equals(sequences * getMostQueries(b, op));
  return hasLong.select(allAreLong.select(b.index(kMaxLength), few), none);
}

static void separate(PrefillOp prefill, const Chip &chip) {
  AttentionOpInterface op = prefill;
  Traits traits(op);
  if (op.getScheduleAttr() || op.getSubset() || traits.isRare ||
      !traits.hasCache || traits.isIndexed)
    return;
  ScalarBuilder b(op);
  int64_t tokens = getShortTokens(traits);
  int64_t draftTokens = op.getLongest() && !op.getInvariant()
                            ? getDraftTokens(traits, chip)
                            : tokens;
  // No hint may change the route, and so the bits, of an invariant op.
  Scalar most =
      op.getInvariant() ? b.dim(op.getQuery(), 0) : getMostQueries(b, op);
  Scalar hasLong = most > draftTokens;
  Scalar few = getFewKeys(b, op, hasLong, chip);
  Scalar hasShort = getView(op.getKeys()).getCapacity(b) > few;
  // The members of groups are short, however few their keys.
  if (Scalar shares = countSharedResults(b, op))
    hasShort = (shares > 0).select(few < kMaxLength, hasShort);

  prefill.getFewKeysMutable().assign(few);
  auto addCase = [&](Scalar condition, Subset sequences, int64_t shortTokens) {
    OpBuilder inside = scf::IfOp::create(b, condition).getThenBodyBuilder();
    auto clone = cast<PrefillOp>(inside.clone(*op));
    clone.setSubset(sequences);
    clone.setTokens(shortTokens);
  };
  // The merge for long sequences writes every row, so the short ones come last.
  addCase(hasLong, Subset::Long, tokens);
  if (draftTokens > tokens) {
    Scalar areSingle = most <= tokens;
    hasShort = hasShort & (areSingle | hasLong);
    Scalar areDrafts = most > tokens;
    addCase(areDrafts & (most <= draftTokens), Subset::Short, draftTokens);
  }
  addCase(hasShort, Subset::Short, tokens);
  op.erase();
}

namespace {
struct SeparateShort : attn::impl::SeparateShortBase<SeparateShort> {
  using Base::Base;

  void runOnOperation() override {
    const Chip *chip = lookupChip(getOperation(), target);
    if (!chip)
      return signalPassFailure();
    getOperation().walk([&](PrefillOp op) { separate(op, *chip); });
  }
};
} // namespace
