//===- KeyTiles.h - The tiles of keys that a loop visits --------*- C++ -*-===//

#ifndef ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_KEYTILES_H
#define ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_KEYTILES_H

#include "KeySource.h"

namespace mlir::attn {

/// The steps of a loop over keys. A step is the number of a tile.
struct KeyTiles {
  Scalar first, end, stride;

  /// The item's share of each source's tiles.
  ///
  /// Without a `slice`, they are adjacent, so that the edge tiles can get loops
  /// of their own. With one of the schedule's `kv_warps`, warps and partitions
  /// take tiles in turn, so that no tile's number has to wait for the
  /// sequence's length, and few tiles go to many SMs.
  static SmallVector<KeyTiles, 2>
  divide(TileBuilder &b, AttentionOpInterface op, const WorkItem &item,
         ArrayRef<std::unique_ptr<KeySource>> sources, Value slice);
};

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_KEYTILES_H
