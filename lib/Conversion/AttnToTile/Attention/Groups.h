//===- Groups.h - A plan's groups, as attention kernels see them -*- C++ -*-==//
//
// The keys of a group are cut into partitions, the more the longer they are.
// Each partition has a row of partial results for each of the group's queries.
// Whatever the plan holds, those rows lie within their buffers.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_GROUPS_H
#define ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_GROUPS_H

#include "../Prefixes/Plan.h"

namespace mlir::attn {

struct KeySequence;

class Groups {
public:
  Groups(KernelBuilder &kernel, AttentionOpInterface op);

  struct Group {
    Scalar leader, keys;
    /// Its queries, in the plan's list.
    Span listed;
    /// 0 if there is no such group.
    Scalar partitions;
    Scalar firstResult;

    /// Whether these are among its queries.
    Scalar has(Span tokens) const {
      return tokens.first.below((listed.count - tokens.count + 1).max(0));
    }
    /// The row of the result for its `token`th query.
    Scalar getResult(Scalar partition, Scalar token) const {
      return partition * listed.count + token + firstResult;
    }
  };
  Group get(Scalar number);

  /// Each partition of a group has a unit for each tile of so many tokens.
  Scalar countUnits(int64_t tokensPerTile);
  /// The group of a unit, and the unit's number in that.
  std::pair<Group, Scalar> findUnit(Scalar unit, int64_t tokensPerTile);

  /// Whether a member still is what the plan says, for one of `slices` parts of
  /// its shared pages. `offset` is that of its queries among the group's.
  Scalar matches(const Group &group, const KeySequence &keys, Span queries,
                 Scalar offset, Scalar slice, int64_t slices);

private:
  Scalar getTokens(Scalar number);
  Scalar getKeys(Scalar number);
  Scalar getSteps(Scalar number);
  Scalar countPartitions(Scalar number);
  Scalar countUnits(Scalar number, int64_t tokensPerTile);
  Scalar addUp(Scalar end, function_ref<Value(Scalar)> weight);

  KernelBuilder &kernel;
  TileBuilder &b;
  AttentionOpInterface op;
  Plan plan;
  Scalar mostTokens, places, count;
  /// Of all tiles of queries of one KV head.
  Scalar totalSteps;
};

/// The keys that a sequence leaves to its group; 0 unless the host's `shares`
/// is positive.
Scalar fetchSharedKeys(KernelBuilder &kernel, Value plan, Scalar shares,
                       Scalar sequence);

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_GROUPS_H
