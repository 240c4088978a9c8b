//===- KeyTiles.cpp - The tiles of keys that a loop visits ----------------===//

#include "KeyTiles.h"

using namespace mlir;
using namespace mlir::attn;

/// Whether the partitions divide the visible tiles, rather than have a size.
static bool dividesTiles(AttentionOpInterface op) {
  auto partial = dyn_cast<PartialOp>(*op);
  return partial && !partial.getPartitionSize();
}

static KeyTiles takeRun(AttentionOpInterface op, const WorkItem &item,
                        KeyTiles tiles) {
  if (dividesTiles(op)) {
    Scalar each = (tiles.end - tiles.first).max(0).ceilDiv(item.partitions);
    tiles.first = tiles.first + item.partition * each;
    tiles.end = tiles.end.min(tiles.first + each);
  }
  return tiles;
}

static KeyTiles takeTurns(TileBuilder &b, AttentionOpInterface op,
                          const WorkItem &item, KeyTiles tiles, Value slice) {
  int64_t slices = op.getScheduleAttr().getSlices();
  bool divides = dividesTiles(op);
  tiles.first = divides ? tiles.first + item.partitions * slice + item.partition
                        : tiles.first + slice;
  tiles.stride = divides ? item.partitions * slices : b.i32(slices);
  return tiles;
}

SmallVector<KeyTiles, 2>
KeyTiles::divide(TileBuilder &b, AttentionOpInterface op, const WorkItem &item,
                 ArrayRef<std::unique_ptr<KeySource>> sources, Value slice) {
  int64_t keysPerTile = op.getScheduleAttr().getTile().columns;
  // The tiles of a second source, a list, are numbered on from the first's.
  Scalar first = sources.front()->visited.begin / keysPerTile;
  Scalar boundary = sources.front()->visited.end.ceilDiv(keysPerTile);
  Scalar end = boundary;
  if (sources.size() > 1)
    end = end + sources.back()->visited.end.ceilDiv(keysPerTile);
  KeyTiles all{first, end, b.i32(1)};
  KeyTiles own =
      slice ? takeTurns(b, op, item, all, slice) : takeRun(op, item, all);
  if (sources.size() == 1)
    return {own};
  Scalar earlier = (boundary - own.first).max(0).ceilDiv(own.stride);
  return {{own.first, own.end.min(boundary), own.stride},
          {own.first + earlier * own.stride - boundary, own.end - boundary,
           own.stride}};
}
