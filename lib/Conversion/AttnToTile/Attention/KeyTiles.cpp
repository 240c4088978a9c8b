//===- KeyTiles.cpp - The tiles of keys that a loop visits ----------------===//

#include "KeyTiles.h"

using namespace mlir;
using namespace mlir::attn;

/// Whether the partitions divide the visible tiles, rather than have a size.
static bool dividesTiles(AttentionOpInterface op) {
  auto partial = dyn_cast<PartialOp>(*op);
  return partial && !partial.getPartitionSize();
}

KeyTiles::KeyTiles(TileBuilder &b, AttentionOpInterface op,
                   const Visibility &visibility)
    : keysPerTile(op.getScheduleAttr().getTile().columns),
      seenByAll(visibility.seenByAll) {
  first = visibility.seenByAny.begin / keysPerTile;
  end = visibility.seenByAny.end.ceilDiv(keysPerTile);
  stride = b.i32(1);
}

KeyTiles KeyTiles::inRun(TileBuilder &b, AttentionOpInterface op,
                         const WorkItem &item, const Visibility &visibility) {
  KeyTiles tiles(b, op, visibility);
  if (dividesTiles(op)) {
    Scalar each = (tiles.end - tiles.first).max(0).ceilDiv(item.partitions);
    tiles.first = tiles.first + item.partition * each;
    tiles.end = tiles.end.min(tiles.first + each);
  }
  return tiles;
}

KeyTiles KeyTiles::inTurns(TileBuilder &b, AttentionOpInterface op,
                           const WorkItem &item, const Visibility &visibility,
                           Value slice) {
  KeyTiles tiles(b, op, visibility);
  int64_t slices = op.getScheduleAttr().getKvWarps();
  bool divides = dividesTiles(op);
  tiles.first = divides ? tiles.first + item.partitions * slice + item.partition
                        : tiles.first + slice;
  tiles.stride = divides ? item.partitions * slices : b.i32(slices);
  return tiles;
}

Visibility::Range KeyTiles::getUnmaskedSteps() const {
  return {seenByAll.begin.ceilDiv(keysPerTile), seenByAll.end / keysPerTile};
}
