//===- KeyTiles.h - The tiles of keys that a loop visits --------*- C++ -*-===//

#ifndef ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_KEYTILES_H
#define ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_KEYTILES_H

#include "Visibility.h"

namespace mlir::attn {

/// The steps of a loop over keys. A step is the number of a tile.
class KeyTiles {
public:
  /// Adjacent tiles, among which the edge tiles can get loops of their own.
  static KeyTiles inRun(TileBuilder &b, AttentionOpInterface op,
                        const WorkItem &item, const Visibility &visibility);
  /// For `slice` of the schedule's `kv_warps`. Warps and partitions take tiles
  /// in turn, so that no tile's number has to wait for the sequence's length,
  /// and few tiles go to many SMs.
  static KeyTiles inTurns(TileBuilder &b, AttentionOpInterface op,
                          const WorkItem &item, const Visibility &visibility,
                          Value slice);

  Scalar first, end, stride;

  Scalar getFirstKey(Scalar step) const { return step * keysPerTile; }
  /// The steps in which every row sees every key.
  Visibility::Range getUnmaskedSteps() const;

private:
  /// All the tiles in which any row sees a key.
  KeyTiles(TileBuilder &b, AttentionOpInterface op,
           const Visibility &visibility);

  int64_t keysPerTile;
  Visibility::Range seenByAll;
};

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_KEYTILES_H
