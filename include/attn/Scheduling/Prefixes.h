//===- Prefixes.h - When and how shared keys are read once ------*- C++ -*-===//

#ifndef ATTN_SCHEDULING_PREFIXES_H
#define ATTN_SCHEDULING_PREFIXES_H

#include "attn/Dialect/Attn/IR/Attn.h"

namespace mlir::attn {

/// Whether the members of a group treat its keys alike, and several fit a tile.
bool canSharePrefixes(AttentionOpInterface op);

/// The host's test of whether a call may repay the launch for its prefixes.
Scalar mayRepaySharing(ScalarBuilder &b, AttentionOpInterface op,
                       const Chip &chip);

/// The rows of the results that `op` comes `after`, which are 0 if that test
/// has failed. Null if it has none.
Scalar countSharedResults(ScalarBuilder &b, AttentionOpInterface op);

/// What the partitions of the groups are dealt by. It follows from no schedule,
/// so the op that writes their results agrees with those that read them.
class PrefixDivision {
public:
  explicit PrefixDivision(AttentionOpInterface op);

  /// Of a usual tile.
  int64_t tokensPerTile;

  // These build host arithmetic, on indices.
  /// How many such tiles of each KV head occupy the device.
  Scalar countPlaces(ScalarBuilder &b);
  /// Bounds on all groups together: their queries, and their partial results.
  Scalar countTokens(ScalarBuilder &b);
  Scalar countResultRows(ScalarBuilder &b);

private:
  AttentionOpInterface op;
};

} // namespace mlir::attn

#endif // ATTN_SCHEDULING_PREFIXES_H
