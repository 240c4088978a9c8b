//===- CopyBlocks.cpp - The tile program of attn.copy_blocks --------------===//
//
// Each buffer's blocks are cut into pieces of one shape. A work item is one
// pair, and the piece with the same number in every buffer that has so many.
//
//===----------------------------------------------------------------------===//

#include "CacheOps.h"
#include "PairOrder.h"

#include <numeric>

using namespace mlir;
using namespace mlir::attn;

namespace {
/// How the blocks of a buffer are cut.
class Pieces {
public:
  Pieces(MemRefType source, MemRefType destination, int64_t elements)
      : shape(source.getShape()), box(shape.size(), 1) {
    // Threads do not share out the rows of a single column well.
    constexpr int64_t kRowsOfColumn = 32, kWidest = 512;
    bool hasColumns = shape.back() % 8 == 0 && source.isLastDimUnitStride() &&
                      destination.isLastDimUnitStride();
    if (hasColumns)
      box.back() = tile.columns = shape.back() <= kWidest
                                      ? shape.back()
                                      : std::gcd(shape.back(), kWidest);
    int64_t room = hasColumns ? std::max<int64_t>(elements / tile.columns, 1)
                              : kRowsOfColumn;
    for (size_t dim : llvm::reverse(llvm::seq<size_t>(
             1, shape.size() - static_cast<size_t>(hasColumns)))) {
      box[dim] = std::min(shape[dim], room / tile.rows);
      tile.rows *= box[dim];
      if (box[dim] < shape[dim]) {
        cutDim = dim;
        break;
      }
    }
  }

  TileShape tile{1, 1};

  int64_t getCount() const {
    int64_t count = 1;
    for (size_t dim : llvm::seq<size_t>(1, shape.size()))
      count *= countAlong(dim);
    return count;
  }

  /// Piece `number` of `block`; nothing unless `isPresent`.
  Access access(TileBuilder &b, Value buffer, Scalar block, Scalar number,
                Scalar isPresent) const {
    Access access;
    access.memref = buffer;
    access.indices.assign(shape.size(), block);
    access.box = box;
    isPresent = isPresent & (number < getCount());
    for (size_t dim : llvm::reverse(llvm::seq<size_t>(1, shape.size()))) {
      access.indices[dim] = number % countAlong(dim) * box[dim];
      number = number / countAlong(dim);
    }
    Scalar rows = b.i32(tile.rows);
    if (cutDim)
      rows =
          (b.i32(shape[*cutDim]) - access.indices[*cutDim]).min(box[*cutDim]) *
          (tile.rows / box[*cutDim]);
    access.rowBegin = b.i32(0);
    access.rowEnd = isPresent.select(rows, 0);
    return access;
  }

private:
  int64_t countAlong(size_t dim) const {
    return llvm::divideCeilSigned(shape[dim], box[dim]);
  }

  ArrayRef<int64_t> shape;
  SmallVector<int64_t> box;
  /// The one dimension along which the last piece may be short.
  std::optional<size_t> cutDim;
};

/// Moves one piece of a block at a time.
class Copier {
public:
  Copier(KernelBuilder &kernel, Value source, Value destination,
         const Pieces &pieces, Scalar number)
      : kernel(kernel), b(kernel.device), source(source),
        destination(destination), pieces(pieces), number(number) {}

  Value read(Pair pair) const {
    return b.load(access(source, pair.from, pair.exists()), pieces.tile);
  }

  void write(Value tile, Pair pair) const {
    Scalar hasSource = contains(source, pair.from);
    b.store(tile, access(destination, pair.to, hasSource));
    b.when(~hasSource, [&] {
      // All ones are NaN in every type that the words may stand for.
      Value lost = arith::BitcastOp::create(b, b.getF32Type(), b.i32(-1));
      b.store(b.splat(pieces.tile, lost),
              access(destination, pair.to, pair.exists()));
    });
  }

  void copy(Pair pair) const { write(read(pair), pair); }

private:
  Scalar contains(Value buffer, Scalar block) const {
    return block.below(kernel.pass(kernel.host.dim(buffer, 0)).zeroExtend());
  }

  Access access(Value buffer, Scalar block, Scalar isWanted) const {
    isWanted = isWanted & contains(buffer, block);
    return pieces.access(b, buffer, block.toI32(), number, isWanted);
  }

  KernelBuilder &kernel;
  TileBuilder &b;
  Value source, destination;
  const Pieces &pieces;
  Scalar number;
};

/// How all the buffers of an op are cut.
class Cut {
public:
  Cut(CopyBlocksOp op, int64_t elements) : op(op) {
    for (auto [source, destination] :
         llvm::zip(op.getSources().getTypes(), op.getDestinations().getTypes()))
      all.emplace_back(cast<MemRefType>(source), cast<MemRefType>(destination),
                       elements);
  }

  const Pieces &getMost() const {
    return *llvm::max_element(all, [](auto &left, auto &right) {
      return left.getCount() < right.getCount();
    });
  }

  /// For piece `number` of each buffer.
  std::vector<Copier> getCopiers(KernelBuilder &kernel, Scalar number) {
    std::vector<Copier> copiers;
    for (auto [source, destination, pieces] :
         llvm::zip(op.getSources(), op.getDestinations(), all))
      copiers.emplace_back(kernel, source, destination, pieces, number);
    return copiers;
  }

private:
  CopyBlocksOp op;
  SmallVector<Pieces> all;
};
} // namespace

/// The part of item `first` among the `items` of a leader. This is rare, so it
/// takes small pieces, which do not raise the kernel's need of registers.
static void copyInOrder(KernelBuilder &kernel, CopyBlocksOp op,
                        PairOrder &order, Scalar first, int64_t items) {
  Cut cut(op, kItemElements / 8);
  kernel.device.repeat([&](Scalar round) {
    Scalar number = first + round * items;
    std::vector<Copier> copiers = cut.getCopiers(kernel, number);
    SmallVector<Value> own = llvm::map_to_vector(
        copiers, [&](const Copier &copier) { return copier.read(order.own); });
    order.forEachFollower([&](Pair pair) {
      for (const Copier &copier : copiers)
        copier.copy(pair);
    });
    for (auto [copier, tile] : llvm::zip(copiers, own))
      copier.write(tile, order.own);
    return number + items < cut.getMost().getCount();
  });
}

void attn::tileCopyBlocks(CopyBlocksOp op, const Chip &chip) {
  Cut cut(op, kItemElements);
  int64_t items = cut.getMost().getCount();
  Schedule schedule =
      getCacheSchedule(op.getContext(), cut.getMost().tile, chip).getFields();
  // Each warp would read all the pairs.
  schedule.rowWarps = 1;
  KernelBuilder kernel(op, ScheduleAttr::get(op.getContext(), schedule));
  TileBuilder &b = kernel.device;
  PairOrder order(kernel, op, kernel.getItem() / items);
  Scalar number = kernel.getItem() % items;
  std::vector<Copier> copiers = cut.getCopiers(kernel, number);

  // This read is under way while the item looks at the other pairs.
  Value tile = copiers.front().read(order.own);
  Scalar isTangled = order.isTangled();
  b.when(~isTangled, [&] {
    copiers.front().write(tile, order.own);
    for (const Copier &copier : llvm::drop_begin(copiers))
      copier.copy(order.own);
  });
  b.when(isTangled, [&] {
    b.when(order.isLeader(),
           [&] { copyInOrder(kernel, op, order, number, items); });
  });
  kernel.launch(kernel.host.dim(op.getPairs(), 0) * items);
}
