//===- Plan.h - What attn.plan_prefixes leaves for attention ----*- C++ -*-===//
//
// A *group* is some sequences, its *members*, that begin with the same pages.
// A plan has a row for each sequence, and row `n` also describes group `n`. The
// last columns of all rows together are a list of query rows, group by group.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_LIB_CONVERSION_ATTNTOTILE_PREFIXES_PLAN_H
#define ATTN_LIB_CONVERSION_ATTNTOTILE_PREFIXES_PLAN_H

#include "../Common/KernelBuilder.h"

namespace mlir::attn {

class Plan {
public:
  enum Column : uint8_t {
    /// Of a sequence: the keys that it shares, or 0; its group; and how many of
    /// the group's queries come before its own.
    kSharedKeys,
    kGroup,
    kOffset,
    /// Of a group: a member, the shared keys, the number of queries, which is 0
    /// if there is no such group, and where the list has the first.
    kLeader,
    kKeys,
    kTokens,
    kFirstListed,
    kList = PlanPrefixesOp::kColumns - PlanPrefixesOp::kMostTokens
  };

  Plan(TileBuilder &b, Value buffer) : b(b), buffer(buffer) {}

  Scalar get(Column column, Scalar row) const {
    return b.fetch(buffer, {row, b.i32(column)});
  }
  void set(Column column, Scalar row, Value number) const {
    b.storeScalar(number, buffer, {row, b.i32(column)});
  }

  Scalar getListed(Scalar place) const {
    return b.fetch(buffer, locateListed(place));
  }
  void setListed(Scalar place, Value queryRow) const {
    b.storeScalar(queryRow, buffer, locateListed(place));
  }

private:
  static SmallVector<Value> locateListed(Scalar place) {
    return {place / PlanPrefixesOp::kMostTokens,
            place % PlanPrefixesOp::kMostTokens + kList};
  }

  TileBuilder &b;
  Value buffer;
};

/// Builds the kernels that make a plan.
void tilePlanPrefixes(PlanPrefixesOp op);

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_ATTNTOTILE_PREFIXES_PLAN_H
