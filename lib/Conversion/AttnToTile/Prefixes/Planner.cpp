//===- Planner.cpp - The kernels of attn.plan_prefixes --------------------===//
//
// Prefixes form a tree, of which each sequence picks one node. Three kernels
// have an item for each sequence, and each reads what all items of the last
// one wrote:
//
//  1. Of a ladder of depths, take the one at which it saves most to share. The
//     first sequence with the same page there is the model. Compare all pages.
//  2. Those with the same model and depth are a group, and share what the least
//     of them has in common with the model.
//  3. Number the groups and list their queries, if together they save enough.
//
//===----------------------------------------------------------------------===//

#include "Plan.h"

using namespace mlir;
using namespace mlir::attn;

/// A shorter prefix does not repay its partial results.
static constexpr int64_t kFewestKeys = 256;

/// All groups together must save this many keys, and this share of all.
static constexpr int64_t kFewestSavedKeys = 1 << 15, kLeastSavedShare = 8;

/// Sums of lengths count in these units, up to the most, so they fit an i32.
static constexpr int64_t kUnitKeys = 64, kMostUnits = 1 << 14;

namespace {
/// The columns of what the first and the second kernel leave.
enum Choice : uint8_t { kModel, kDepth, kCommonPages, kChoiceColumns };
enum Membership : uint8_t { kFirst, kOffset, kKeys, kTokens, kMemberColumns };

class Step {
public:
  Step(PlanPrefixesOp op, StringRef job)
      : op(op), page(op.getPageAttr().getInt()),
        kernel(op, ScheduleAttr::get(op.getContext(), {.tile = {1, 1}}), job),
        b(kernel.device), own(kernel.getItem()),
        sequences(kernel.pass(kernel.host.dim(op.getLengths(), 0))) {}

  void choose(Value choices) {
    requireShapes();
    Scalar depth = chooseDepth();
    Scalar model = b.findFirst(
        sequences, [&](Scalar other) { return hasSamePage(other, depth); });
    Scalar both = (depth > 0).select(getRoom(own).min(getRoom(model)), 0);
    Scalar common = b.findFirst(both, [&](Scalar entry) {
      return ~getPage(own, entry).equals(getPage(model, entry));
    });
    finish(choices, {model, depth, common});
  }

  void join(Value choices, Value memberships) {
    auto get = [&](Choice column, Scalar sequence) {
      return b.fetch(choices, {sequence, b.i32(column)});
    };
    auto isFellow = [&](Scalar other) {
      Scalar hasModel = get(kModel, other).equals(get(kModel, own));
      return hasModel & get(kDepth, other).equals(get(kDepth, own));
    };
    auto countTokens = [&](Scalar end) {
      return b.addUp(b.i32(0), b.i32(0), end, [&](Scalar other) {
        return isFellow(other).select(getQueries(other).count, 0);
      });
    };
    // It carries a member's common pages, and a member that has fewer.
    auto descend = [&](Scalar member) {
      Scalar pages = get(kCommonPages, member);
      Scalar lower = b.findFirst(sequences, [&](Scalar other) {
        Scalar hasFewer = get(kCommonPages, other) < pages;
        return hasFewer & isFellow(other);
      });
      return SmallVector<Value>{pages, lower};
    };
    Scalar pages = b.iterate(
        descend(own),
        [&](ArrayRef<Scalar> state) { return state[1] < sequences; },
        [&](ArrayRef<Scalar> state) { return descend(state[1]); })[0];
    Scalar tokens = countTokens(sequences), keys = pages * page;
    Scalar isShared = tokens > getQueries(own).count;
    isShared = isShared & (keys >= kFewestKeys);
    finish(memberships, {b.findFirst(sequences, isFellow), countTokens(own),
                         isShared.select(keys, 0), tokens});
  }

  void list(Value memberships) {
    auto get = [&](Membership column, Scalar sequence) {
      return b.fetch(memberships, {sequence, b.i32(column)});
    };
    auto leads = [&](Scalar sequence) {
      Scalar isFirst = get(kFirst, sequence).equals(sequence);
      return isFirst & (get(kKeys, sequence) > 0);
    };
    Scalar zero = b.i32(0), first = get(kFirst, own), keys = get(kKeys, own);
    Scalar savesEnough = isEnough([&](Scalar sequence) {
      return leads(sequence).select(zero, get(kKeys, sequence));
    });
    Scalar groups = savesEnough.select(
        b.countIf(zero, zero, sequences, leads).min(op.kMostGroups), 0);
    Scalar group = b.countIf(zero, zero, first, leads);
    Scalar firstListed = b.addUp(zero, zero, first, [&](Scalar sequence) {
      return leads(sequence).select(get(kTokens, sequence), 0);
    });
    Scalar isMember = keys > 0;
    isMember = isMember & (group < groups);

    Plan plan(b, op.getPlan());
    plan.set(Plan::kSharedKeys, own, isMember.select(keys, 0));
    plan.set(Plan::kGroup, own, group);
    plan.set(Plan::kOffset, own, get(kOffset, own));
    b.when(own >= groups, [&] { plan.set(Plan::kTokens, own, zero); });
    b.when(isMember & first.equals(own), [&] {
      plan.set(Plan::kLeader, group, own);
      plan.set(Plan::kKeys, group, keys);
      plan.set(Plan::kTokens, group, get(kTokens, own));
      plan.set(Plan::kFirstListed, group, firstListed);
    });
    Span queries = getQueries(own);
    Scalar place = firstListed + get(kOffset, own);
    b.forEach(zero, isMember.select(queries.count, 0), b.i32(1),
              [&](Scalar token) {
                plan.setListed(place + token, queries.first + token);
              });
    finish();
  }

private:
  void requireShapes() {
    Scalar count = kernel.host.dim(op.getLengths(), 0);
    for (Value buffer : {op.getTable(), op.getPlan()})
      kernel.requireExtent(buffer, 0, count, "the number of sequences");
    kernel.requireExtent(op.getStarts(), 0, count + 1,
                         "one more than the sequences");
  }

  /// Stores this item's row of `results`.
  void finish(Value results = {}, ArrayRef<Value> row = {}) {
    for (int64_t column : llvm::seq(std::ssize(row)))
      b.storeScalar(row[column], results, {own, b.i32(column)});
    kernel.launch(kernel.host.dim(op.getLengths(), 0));
  }

  /// None, if the sequence has too many for a member.
  Span getQueries(Scalar sequence) {
    int64_t tokens = op.getTokensAttr().getInt();
    if (!op.getStarts())
      return {sequence * tokens, b.i32(tokens <= op.kMostTokens ? tokens : 0)};
    Scalar most = op.getLongest() ? b.wrap(op.getLongest()) : b.i32(1);
    most = (most <= op.kMostTokens).select(most.max(1), 1);
    Scalar first = b.fetch(op.getStarts(), sequence);
    Scalar count = b.fetch(op.getStarts(), sequence + 1) - first;
    return {first, count.below(most + 1).select(count, 0)};
  }

  /// The pages that a sequence can share, which all of its queries see whole.
  Scalar getRoom(Scalar sequence) {
    Scalar queries = getQueries(sequence).count;
    Scalar length = b.fetch(op.getLengths(), sequence).clamp(0, kMaxLength);
    Scalar width = kernel.pass(kernel.host.dim(op.getTable(), 1));
    Scalar pages = ((length - queries).max(0) / page).min(width);
    return (queries > 0).select(pages, 0);
  }

  Scalar getPage(Scalar sequence, Scalar entry) {
    return b.fetch(op.getTable(), {sequence, entry});
  }

  /// Whether the last of its first `pages` is this item's too.
  Scalar hasSamePage(Scalar other, Scalar pages) {
    Scalar isSame = getPage(other, pages - 1).equals(getPage(own, pages - 1));
    return isSame & (getRoom(other) >= pages);
  }

  /// In pages; 0 if nothing is shared.
  Scalar chooseDepth() {
    Scalar room = getRoom(own), zero = b.i32(0);
    auto goesOn = [&](ArrayRef<Scalar> state) { return state[0] <= room; };
    auto tryDepth = [&](ArrayRef<Scalar> state) {
      Scalar depth = state[0], best = state[1], mostSaved = state[2];
      Scalar sharers = b.countIf(zero, zero, sequences, [&](Scalar other) {
        return hasSamePage(other, depth);
      });
      // In eighths of a page for each sharer, as far as an i32 allows.
      Scalar all = depth.min(kMaxLength / 8) * 8;
      Scalar saved = all - all / sharers.max(1), isBetter = saved > mostSaved;
      return SmallVector<Value>{
          (sharers > 1).select(depth + (depth + 1) / 2, room + 1),
          isBetter.select(depth, best), mostSaved.max(saved)};
    };
    Scalar shallowest = b.i32(llvm::divideCeilSigned(kFewestKeys, page));
    return b.iterate({shallowest, zero, zero}, goesOn, tryDepth)[1];
  }

  Scalar isEnough(function_ref<Scalar(Scalar)> getSavedKeys) {
    auto addUp = [&](function_ref<Scalar(Scalar)> getKeys) {
      return b.addUp(b.i32(0), b.i32(0), sequences, [&](Scalar sequence) {
        return (getKeys(sequence) / kUnitKeys).min(kMostUnits);
      });
    };
    Scalar all = addUp([&](Scalar each) { return getRoom(each) * page; });
    return addUp(getSavedKeys) >=
           (all / kLeastSavedShare).max(kFewestSavedKeys / kUnitKeys);
  }

  PlanPrefixesOp op;
  int64_t page;
  KernelBuilder kernel;
  TileBuilder &b;
  Scalar own, sequences;
};
} // namespace

void attn::tilePlanPrefixes(PlanPrefixesOp op) {
  ScalarBuilder host(op);
  auto allocate = [&](int64_t columns, StringRef name) {
    return allocateWorkspace(
        host,
        MemRefType::get({ShapedType::kDynamic, columns}, host.getI32Type()),
        host.dim(op.getLengths(), 0), name);
  };
  Value choices = allocate(kChoiceColumns, "choices");
  Value memberships = allocate(kMemberColumns, "memberships");
  Step(op, "choose").choose(choices);
  Step(op, "join").join(choices, memberships);
  Step(op, "list").list(memberships);
}
