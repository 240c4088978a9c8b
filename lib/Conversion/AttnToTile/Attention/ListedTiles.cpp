//===- ListedTiles.cpp - The keys of the tiles that a mask leaves ---------===//
//
// The whole tiles come first, so that the loop splits into one without the mask
// and one with it, and every row has a base before some may see nothing.
//
//===----------------------------------------------------------------------===//

#include "KeySource.h"

using namespace mlir;
using namespace mlir::attn;

namespace {
class ListedTiles : public AdjacentKeys {
public:
  ListedTiles(KernelBuilder &kernel, AttentionOpInterface op,
              const WorkItem &item, const TileLists &lists)
      : AdjacentKeys(kernel, op, item), lists(lists) {
    Scalar tile = item.getNumberedTile();
    list = lists.getList(tile, item.headTile);
    auto count = [&](TileLists::Kind kind) {
      return b.fetch(lists.counts, {list, b.i32(kind)});
    };
    wholeTiles = count(TileLists::kWhole);
    Scalar tiles = wholeTiles + count(TileLists::kPartial);
    // An item without a list takes all tiles within the bounds as partial.
    hasList = tile >= 0;
    wholeTiles = hasList.select(wholeTiles, 0);
    visited = {hasList.select(b.i32(0), visited.begin),
               hasList.select(tiles * keysPerTile, visited.end)};
  }

  Visibility::Range getReach(Scalar, Scalar) override { return getSeen(); }

private:
  Scalar getTile(Scalar step) override {
    Scalar isWhole = step < wholeTiles;
    Scalar kind = isWhole.select(b.i32(TileLists::kWhole), TileLists::kPartial);
    Scalar entry = isWhole.select(step, step - wholeTiles);
    return hasList.select(b.fetch(lists.tiles, {list, kind, entry}), step);
  }

  Visibility::Range getUnmaskedSteps() override {
    return {b.i32(INT32_MIN), wholeTiles};
  }

  TileLists lists;
  Scalar list, hasList, wholeTiles;
};
} // namespace

std::unique_ptr<KeySource> attn::getListedTiles(KernelBuilder &kernel,
                                                AttentionOpInterface op,
                                                const WorkItem &item,
                                                const TileLists &lists) {
  return std::make_unique<ListedTiles>(kernel, op, item, lists);
}
