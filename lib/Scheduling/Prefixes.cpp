//===- Prefixes.cpp - When and how shared keys are read once --------------===//

#include "attn/Scheduling/Prefixes.h"
#include "attn/Scheduling/Families.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace mlir::attn;

/// Fewer sequences find most of what they share in the L2 cache anyway.
static constexpr int64_t kFewestSequences = 8;

/// A GPU reads this much in about 30 times what a launch without work takes.
static constexpr int64_t kFewestBytes = 512 << 20;

/// Keeps the products of the deal within an i32.
static constexpr int64_t kMostTokens = 1 << 16;

static int64_t getUsualRows(AttentionOpInterface op) {
  return op.getValues().getType().getDim() > kWidestAccumulator ? 64 : 128;
}

static bool knowsItsQuery(Region &score) {
  if (score.empty())
    return false;
  auto arguments = score.getArguments().drop_front();
  return !arguments[kSequence].use_empty() ||
         !arguments[kQueryPosition].use_empty();
}

/// Those that have a row for each sequence.
static SmallVector<TypedValue<MemRefType>, 2>
getScalesBySequence(AttentionOpInterface op) {
  SmallVector<TypedValue<MemRefType>, 2> found;
  for (Value view : {op.getKeys(), op.getValues()})
    if (TypedValue<MemRefType> scales = getView(view).getScales();
        scales && scales.getType().getRank() == 2)
      found.push_back(scales);
  return found;
}

bool attn::canSharePrefixes(AttentionOpInterface op) {
  return !isa<PartialOp>(op) && !op.getInvariant() && op.getWindow().empty() &&
         op.getMask().empty() && !knowsItsQuery(op.getScore()) &&
         !op.getKvHeads() && !op.getKeyMax() &&
         2 * op.getGroup() <= getUsualRows(op);
}

Scalar attn::mayRepaySharing(ScalarBuilder &b, AttentionOpInterface op,
                             const Chip &chip) {
  Scalar sequences = op.countSequences(b);
  Scalar repays = sequences >= kFewestSequences;
  repays = repays & (PrefixDivision(op).countTokens(b) <= kMostTokens);
  // Common scales come as one row, repeated by a stride of 0.
  for (Value scales : getScalesBySequence(op))
    repays = repays & b.wrap(memref::ExtractStridedMetadataOp::create(b, scales)
                                 .getStrides()
                                 .front())
                          .equals(0);
  if (!chip.isCpu()) {
    int64_t bytes = getBytesPerKey(op) * op.getKeys().getType().getHeads();
    // A smaller device reads less in that time.
    Scalar fewest = countProcessors(b).min(128) * (kFewestBytes / 128);
    repays = repays & (sequences * getReach(b, op) >= fewest / bytes);
  }
  if (!op.getLongest())
    return repays;
  // Only short sequences take their results from the groups.
  Scalar most = getMostQueries(b, op);
  Scalar areShort = most <= getDraftTokens(Traits(op), chip);
  return repays & (areShort | (most > PlanPrefixesOp::kMostTokens));
}

Scalar attn::countSharedResults(ScalarBuilder &b, AttentionOpInterface op) {
  OperandRange results = op.getPrefixResults();
  return results.empty() ? Scalar() : b.dim(results.front(), 0);
}

PrefixDivision::PrefixDivision(AttentionOpInterface op)
    : tokensPerTile(std::max<int64_t>(getUsualRows(op) / op.getGroup(), 1)),
      op(op) {}

Scalar PrefixDivision::countPlaces(ScalarBuilder &b) {
  return (countProcessors(b) / op.getKeys().getType().getHeads()).max(1);
}

Scalar PrefixDivision::countTokens(ScalarBuilder &b) {
  Scalar listed = op.countSequences(b) * PlanPrefixesOp::kMostTokens;
  return listed.min(b.dim(op.getQuery(), 0));
}

/// Each query has one result, and the further ones fill the device once.
Scalar PrefixDivision::countResultRows(ScalarBuilder &b) {
  return countTokens(b) + countPlaces(b) * tokensPerTile;
}
