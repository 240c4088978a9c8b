//===- CopyBlocks.cpp - The tile program of attn.copy_blocks --------------===//
//
// Each buffer's blocks are cut into pieces of one shape. A work item is one
// pair, and the piece with the same number in every buffer that has so many.
//
//===----------------------------------------------------------------------===//

#include "CacheOps.h"
#include "PairOrder.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

#include <numeric>

using namespace mlir;
using namespace mlir::attn;

namespace {
/// How the blocks of a buffer are cut.
class Pieces {
public:
  Pieces(MemRefType source, MemRefType destination)
      : shape(source.getShape()), box(shape.size(), 1) {
    // Threads do not share out the rows of a single column well.
    constexpr int64_t kRowsOfColumn = 32, kWidest = 512;
    bool hasColumns = shape.back() % 8 == 0 && source.isLastDimUnitStride() &&
                      destination.isLastDimUnitStride();
    if (hasColumns)
      box.back() = tile.columns = shape.back() <= kWidest
                                      ? shape.back()
                                      : std::gcd(shape.back(), kWidest);
    int64_t room = hasColumns ? kItemElements / tile.columns : kRowsOfColumn;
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
} // namespace

void attn::tileCopyBlocks(CopyBlocksOp op, const Chip &chip) {
  SmallVector<Pieces> cuts;
  for (auto [source, destination] :
       llvm::zip(op.getSources(), op.getDestinations()))
    cuts.emplace_back(cast<MemRefType>(source.getType()),
                      cast<MemRefType>(destination.getType()));
  const Pieces &most = *llvm::max_element(cuts, [](auto &left, auto &right) {
    return left.getCount() < right.getCount();
  });

  Schedule schedule =
      getStreamingSchedule(op.getContext(), most.tile, chip).getFields();
  // Each warp reads all the pairs.
  schedule.rowWarps = std::min<int64_t>(schedule.rowWarps, 2);
  KernelBuilder kernel(op, ScheduleAttr::get(op.getContext(), schedule));
  TileBuilder &b = kernel.device;
  PairOrder order(kernel, op, kernel.getItem() / most.getCount());
  Scalar number = kernel.getItem() % most.getCount();
  auto isIn = [&](Scalar block, Value buffer) {
    return block.below(kernel.pass(kernel.host.dim(buffer, 0)).zeroExtend());
  };
  // All ones are NaN in every type that the words may stand for.
  Value lost = arith::BitcastOp::create(b, b.getF32Type(), b.i32(-1));
  for (auto [pieces, source, destination] :
       llvm::zip(cuts, op.getSources(), op.getDestinations())) {
    auto access = [&](Value buffer, Scalar block, Scalar isWanted) {
      return pieces.access(b, buffer, block.toI32(), number,
                           isWanted & isIn(block, buffer));
    };
    auto read = [&](Pair pair, Scalar isWanted) {
      return b.load(access(source, pair.from, isWanted), pieces.tile);
    };
    auto write = [&](Value tile, Pair pair, Scalar isWanted) {
      Scalar hasSource = isIn(pair.from, source);
      b.store(tile, access(destination, pair.to, isWanted & hasSource));
      OpBuilder::InsertionGuard guard(b);
      b.setInsertionPoint(
          scf::IfOp::create(b, hasSource ^ b.i1(true)).thenYield());
      b.store(b.splat(pieces.tile, lost),
              access(destination, pair.to, isWanted));
    };
    // If the item turns out not to lead, what it has read is not used.
    Value tile = read(order.own, order.own.exists());
    if (!order.leads)
      order.findLeader();
    order.forEachFollower(
        [&](Pair pair) { write(read(pair, order.leads), pair, order.leads); });
    write(tile, order.own, order.leads);
  }
  kernel.launch(kernel.host.dim(op.getPairs(), 0) * most.getCount());
}
