//===- ScatterWrite.cpp - Writes to a cache that lies along its tokens ----===//
//
// In vLLM's legacy layouts a token's elements are far apart, and next to those
// of its neighbours in the page. Written token by token, each would touch a
// sector of its own. So here the rows of a tile are tokens, each with its own
// place, and a work item is a few columns of one head of some tokens. Where
// slots follow each other, as in a prefill, whole sectors are written at once.
//
//===----------------------------------------------------------------------===//

#include "CacheOps.h"

#include <numeric>

using namespace mlir;
using namespace mlir::attn;

static constexpr int64_t kTokens = 32, kMostColumns = 32;
/// In a tile this narrow, neighbouring threads hold neighbouring tokens.
static constexpr int64_t kNarrowest = 8;

static MemRefType getSourceType(CacheWriteOp op) {
  return cast<MemRefType>(op.getSources().front().getType());
}

static int64_t getItemColumns(CacheWriteOp op) {
  return std::gcd(getSourceType(op).getDimSize(2), kMostColumns);
}

static bool liesAlongTokens(CacheWriteOp op) {
  MemRefType cache = op.getCache().getType();
  return cache.getRank() == 5 || !cache.isLastDimUnitStride();
}

bool attn::shouldScatter(ArrayRef<CacheWriteOp> ops, const Chip &chip) {
  CacheWriteOp first = ops.front();
  // Nothing may depend on the rest of a token's row.
  auto isColumnwise = [&](CacheWriteOp op) {
    return op.getSources().size() == 1 && !op.getRotation() &&
           !op.getTokenScales() &&
           getSourceType(op).getDimSize(2) ==
               getSourceType(first).getDimSize(2) &&
           getItemColumns(op) % getColumnGroup(op.getCache()) == 0;
  };
  return !chip.isCpu() &&
         first.getPositions().getDefiningOp<ListedPositionsOp>() &&
         llvm::any_of(ops, liesAlongTokens) && llvm::all_of(ops, isColumnwise);
}

namespace {
class ScatterTiler {
public:
  ScatterTiler(ArrayRef<CacheWriteOp> ops, const Chip &chip)
      : ops(ops), first(ops.front()), columns(getItemColumns(first)),
        kernel(ops.back(),
               getCacheSchedule(first.getContext(), {kTokens, columns}, chip)),
        b(kernel.device),
        slots(
            first.getPositions().getDefiningOp<ListedPositionsOp>().getList()) {
  }

  void build() {
    int64_t heads = getSourceType(first).getDimSize(1);
    int64_t slices = getSourceType(first).getDimSize(2) / columns;
    Scalar tokens = kernel.host.dim(slots, 0);
    firstColumn = kernel.getItem() % slices * columns;
    head = kernel.getItem() / slices % heads;
    firstToken = kernel.getItem() / (slices * heads) * kTokens;
    tokenCount = kernel.pass(tokens) - firstToken;

    SmallVector<SmallVector<Value>> tiles;
    for (CacheWriteOp op : ops) {
      kernel.requireExtent(op.getSources().front(), 0, tokens,
                           "as in '" + describeBuffer(slots) + "'");
      tiles.push_back(load(op));
    }
    for (auto [op, loaded] : llvm::zip(ops, tiles))
      store(op, loaded);
    kernel.launch(tokens.ceilDiv(kTokens) * (heads * slices));
  }

private:
  int64_t getWidth(CacheWriteOp op) const {
    return op.getCache().getType().isLastDimUnitStride() ? columns : kNarrowest;
  }

  Access accessTokens(Value buffer) {
    Access access;
    access.memref = buffer;
    access.rowBegin = b.i32(0);
    access.rowEnd = tokenCount;
    return access;
  }

  SmallVector<Value> load(CacheWriteOp op) {
    SmallVector<Value> tiles;
    int64_t width = getWidth(op);
    for (int64_t column = 0; column < columns; column += width) {
      Access access = accessTokens(op.getSources().front());
      access.indices = {firstToken, head, firstColumn + column};
      access.box = {kTokens, 1, width};
      tiles.push_back(b.load(access, {kTokens, width}));
    }
    return tiles;
  }

  /// Each token's page, which is -1 if it is skipped, and its offset there.
  Value findPlaces(Value cache) {
    return b.generate({kTokens, 2}, [&](const Elements &x) {
      Scalar slot = b.fetch(slots, firstToken + x.row).toI64();
      CachePlace place =
          locateSlot(kernel, slot, cache, kernel.host.dim(cache, 0));
      return x.column.equals(0).select(place.isInside.select(place.page, -1),
                                       place.offset);
    });
  }

  void store(CacheWriteOp op, ArrayRef<Value> tiles) {
    Value cache = op.getCache(), zero = b.i32(0);
    int64_t width = getWidth(op), group = getColumnGroup(cache);
    Access access = accessTokens(cache);
    access.gather = findPlaces(cache);
    access.indices = {zero, zero, head, zero};
    access.box = {1, 1, 1, width / group};
    if (op.getCache().getType().getRank() == 5) {
      access.indices.push_back(zero);
      access.box.push_back(group);
      access.columnDims = 2;
    }
    Scalar scale = op.getScales()
                       ? fetchScale(kernel, op, /*sequence=*/{}, head)
                       : Scalar();
    Scalar column = firstColumn;
    for (Value tile : tiles) {
      if (scale || getElementTypeOrSelf(tile) != getElementTypeOrSelf(cache))
        tile = b.convert(tile, b.getF32Type());
      if (scale)
        tile = b.map(tile, [&](const Elements &x) {
          return divideByReciprocal(x[0], scale);
        });
      access.indices[3] = column / group;
      b.store(tile, access);
      column = column + width;
    }
  }

  ArrayRef<CacheWriteOp> ops;
  CacheWriteOp first;
  int64_t columns;
  KernelBuilder kernel;
  TileBuilder &b;
  Value slots;
  Scalar firstToken, tokenCount, head, firstColumn;
};
} // namespace

void attn::tileScatter(ArrayRef<CacheWriteOp> ops, const Chip &chip) {
  ScatterTiler(ops, chip).build();
}
