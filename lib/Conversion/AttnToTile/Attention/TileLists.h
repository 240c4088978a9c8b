//===- TileLists.h - The tiles that a mask leaves each item -----*- C++ -*-===//
//
// Where bounds on the key position do not say all of a mask, two small kernels
// run before the op's. The first classifies the tiles within those bounds, and
// the second turns their states into lists, in an order that the batch does
// not affect. Items that differ only in heads which the mask ignores share one.
// For prompts, a third sorts each sequence's tiles of queries by their work.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_TILELISTS_H
#define ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_TILELISTS_H

#include "../Common/KernelBuilder.h"

namespace mlir::attn {

/// Buffers in the workspace.
struct TileLists {
  enum Kind : uint8_t { kWhole, kPartial };

  /// [lists, kinds], and the tiles' numbers as [lists, kinds, most tiles].
  Value counts, tiles;
  /// The tile of its sequence that takes each list's place, so that later
  /// places have more work. Null, or without rows, if none is moved.
  Value order;
  /// For each tile of tokens: one, or one for each tile of heads.
  int64_t listsPerTile;

  Scalar getList(Scalar numberedTile, Scalar headTile) const {
    return numberedTile * listsPerTile + headTile % listsPerTile;
  }

  /// Launches the kernels before `op`, if it gains from them.
  static std::optional<TileLists> build(AttentionOpInterface op,
                                        const Chip &chip);
};

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_TILELISTS_H
