//===- BadIndices.h - What makes a work item's rows NaN ---------*- C++ -*-===//
//
// A kernel cannot raise an error, and clamping alone would give a plausible
// result. So an item notes the indices that lie outside their buffers.
//
// Page ids are the costly part: a second read of them would queue behind all
// the keys in flight. Warps that load their own keys check the ids that they
// hold anyway. Where others load for them, the ids are counted apart from the
// loop, which leaves that to the warp that finds the items. Listed keys see to
// their own pages.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_BADINDICES_H
#define ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_BADINDICES_H

#include "../Masks/Visibility.h"
#include "WorkItem.h"

namespace mlir::attn {

class BadIndices {
public:
  /// The item needs the pages of the keys in `seen`.
  BadIndices(KernelBuilder &kernel, AttentionOpInterface op,
             const WorkItem &item, Visibility::Range seen);

  /// The flag that the loop over the keys must carry; it may be null.
  Value getFirstFlag();
  /// Sets it if the tile that starts at `firstKey` has a bad page.
  Value updateFlag(Value flag, Scalar firstKey, int64_t alignment);

  /// After a loop within some `keys`: whether anything was bad. `isValid`
  /// covers what was found before it.
  Scalar findAny(Scalar isValid, Value flag, Visibility::Range keys);

private:
  Scalar isAccepted();
  Scalar countBadPages(Visibility::Range keys, Scalar count);

  KernelBuilder &kernel;
  TileBuilder &b;
  AttentionOpInterface op;
  const WorkItem &item;
  Visibility::Range seen;
  /// The keys of a page, or 0, and of a tile.
  int64_t page, keysPerTile;
  /// The pages that both keys and values have.
  Scalar pool;
};

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_BADINDICES_H
