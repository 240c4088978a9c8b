//===- Groups.cpp - A plan's groups, as attention kernels see them --------===//

#include "Groups.h"
#include "KeyView.h"
#include "attn/Scheduling/Prefixes.h"

using namespace mlir;
using namespace mlir::attn;

/// Lengths are weighed in steps of so many keys, up to the most.
static constexpr int64_t kStepKeys = 128, kMostSteps = 1 << 14;

/// A member reads its partial results one after another.
static constexpr int64_t kMostPartitions = 32;

/// A shorter partition does not repay them.
static constexpr int64_t kFewestSteps = 2;

Groups::Groups(KernelBuilder &kernel, AttentionOpInterface op)
    : kernel(kernel), b(kernel.device), op(op), plan(b, op.getPrefixes()) {
  PrefixDivision division(op);
  mostTokens = kernel.pass(division.countTokens(kernel.host));
  places = kernel.pass(division.countPlaces(kernel.host));
  count = kernel.pass(
      (op.countSequences(kernel.host) / 2).min(PlanPrefixesOp::kMostGroups));
  totalSteps = addUp(count, [&](Scalar number) {
                 return getTokens(number).ceilDiv(division.tokensPerTile) *
                        getSteps(number);
               }).max(1);
  Scalar tokens =
      addUp(count, [&](Scalar number) { return getTokens(number); });
  count = (tokens <= mostTokens).select(count, 0);
}

Scalar Groups::addUp(Scalar end, function_ref<Value(Scalar)> weight) {
  return b.wrap(b.scan(end, /*limit=*/Value(), weight).getSum());
}

Scalar Groups::getTokens(Scalar number) {
  return plan.get(Plan::kTokens, number).clamp(0, mostTokens);
}

Scalar Groups::getKeys(Scalar number) {
  return plan.get(Plan::kKeys, number).clamp(0, kMaxLength);
}

Scalar Groups::getSteps(Scalar number) {
  return getKeys(number).ceilDiv(kStepKeys).min(kMostSteps);
}

Scalar Groups::countPartitions(Scalar number) {
  Scalar steps = getSteps(number);
  return (steps * places / totalSteps)
      .min(steps / kFewestSteps)
      .clamp(1, kMostPartitions);
}

Groups::Group Groups::get(Scalar number) {
  Scalar exists = number.below(count);
  Scalar firstResult = addUp(number.min(count), [&](Scalar earlier) {
    return getTokens(earlier) * countPartitions(earlier);
  });
  return {plan.get(Plan::kLeader, number),
          getKeys(number),
          {plan.get(Plan::kFirstListed, number),
           exists.select(getTokens(number), 0), b.i1(true)},
          exists.select(countPartitions(number), 0),
          firstResult};
}

Scalar Groups::countUnits(Scalar number, int64_t tokensPerTile) {
  return getTokens(number).ceilDiv(tokensPerTile) * countPartitions(number);
}

Scalar Groups::countUnits(int64_t tokensPerTile) {
  return addUp(
      count, [&](Scalar number) { return countUnits(number, tokensPerTile); });
}

std::pair<Groups::Group, Scalar> Groups::findUnit(Scalar unit,
                                                  int64_t tokensPerTile) {
  attn_tile::ScanOp earlier = b.scan(count, unit, [&](Scalar number) {
    return countUnits(number, tokensPerTile);
  });
  return {get(b.wrap(earlier.getTaken())), unit - earlier.getSum()};
}

Scalar Groups::matches(const Group &group, const KeySequence &keys,
                       Span queries, Scalar offset, Scalar slice,
                       int64_t slices) {
  KeyView view(kernel, op.getKeys());
  KeySequence leader = view.locate(group.leader);
  Scalar fits = group.keys.equals(plan.get(Plan::kSharedKeys, keys.number));
  fits = fits & (group.keys <= keys.length - queries.count);
  fits = fits & group.has({offset, queries.count});
  fits = fits & (queries.count <= PlanPrefixesOp::kMostTokens);

  Scalar listed = queries.count.min(PlanPrefixesOp::kMostTokens);
  Scalar mismatches = addUp(listed, [&](Scalar token) {
    return plan.getListed(group.listed.first + offset + token)
        .equals(queries.first + token)
        .select(b.i32(0), 1);
  });
  Scalar pages =
      fits.select(group.keys, 0).ceilDiv(op.getKeys().getType().getPage());
  Scalar each = pages.ceilDiv(slices), first = slice * each;
  mismatches =
      b.countIf(mismatches, first, pages.min(first + each), [&](Scalar entry) {
        return ~view.fetchPage(keys, entry)
                    .equals(view.fetchPage(leader, entry));
      });
  return fits & mismatches.equals(0);
}

Scalar attn::fetchSharedKeys(KernelBuilder &kernel, Value plan, Scalar shares,
                             Scalar sequence) {
  Scalar keys = Plan(kernel.device, plan).get(Plan::kSharedKeys, sequence);
  return (kernel.pass(shares) > 0).select(keys.clamp(0, kMaxLength), 0);
}
