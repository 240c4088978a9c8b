//===- ShareScores.cpp - Compute once what column warps have copies of ----===//
//
// clang-format off
//   for {                        if (first set of warps) for {
//     s = a * b                    s = a * b; p, r = f(s)
//     p, r = f(s)                  meet; write p, r
//     acc = g(acc, r)    ==>       acc = g(acc, r); start acc += p * c; meet
//     acc += p * c               } else for {
//   }                              meet; meet; read r
//                                  acc = g(acc, r); acc += p * c
//                                }
// clang-format on
//
// The first set's product covers the exchange, and the others' covers the start
// of its next step. The rows' statistics, which `f` also updates, are sent
// once, after the loop.
//
//===----------------------------------------------------------------------===//

#include "attn/Dialect/GPU/Transforms/Passes.h"
#include "attn/Dialect/Tile/Transforms/Utils.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::attn_gpu {
#define GEN_PASS_DEF_SHARESCORES
#include "attn/Dialect/GPU/Transforms/Passes.h.inc"
} // namespace mlir::attn_gpu

using namespace mlir;
using namespace mlir::attn_gpu;

static bool isProduct(Operation *op) { return isa<MmaOp, MmaAsyncOp>(op); }

/// Whether every set of warps holds the whole of what `op` gives. A condition
/// goes with the branch that it decides.
static bool givesCopies(Operation *op) {
  if (op->getNumResults() != 1)
    return false;
  Type type = op->getResultTypes().front();
  if (isa<attn_tile::AnyOp>(op) ||
      (getLayout(type) && getElementTypeOrSelf(type).isInteger(1)))
    return llvm::all_of(op->getUsers(), givesCopies);
  return isProduct(op) || (getLayout(type) && getLayout(type).getParts() == 1);
}

/// All warps need those of a gather, to load their part.
static bool concernsIndices(Operation *op) {
  TypeRange types = isa<attn_tile::AnyOp>(op) ? TypeRange(op->getOperands())
                                              : TypeRange(op->getResults());
  return llvm::any_of(types, [](Type type) {
    return getLayout(type) && getLayout(type).getKind() == LayoutKind::Lanes;
  });
}

namespace {
class Sharing {
public:
  explicit Sharing(attn_tile::KernelOp kernel) : kernel(kernel), b(kernel) {
    auto roles = kernel.getBody()->getOps<RolesOp>();
    b.setInsertionPointToStart(roles.empty()
                                   ? kernel.getBody()
                                   : &(*roles.begin()).getCompute().front());
    isFirstSet = b.wrap(gpu::SubgroupIdOp::create(b, IntegerAttr())).toI32() <
                 kernel.getSchedule().getRowWarps();
  }

  /// Returns whether the loop has the form for it.
  bool share(scf::ForOp loop) {
    auto products = llvm::filter_to_vector(
        llvm::make_pointer_range(*loop.getBody()), isProduct);
    if (products.size() != 2 || !products[1]->hasOneUse())
      return false;
    SetVector<Operation *> scoring = gatherScoring(products[0], products[1]);
    b.setInsertionPoint(loop);
    auto branch = scf::IfOp::create(b, loop.getResultTypes(), isFirstSet,
                                    /*withElseRegion=*/true);
    loop.replaceAllUsesWith(branch);
    b.setInsertionPointToStart(branch.thenBlock());
    loop->moveBefore(scf::YieldOp::create(b, loop.getResults()));
    b.setInsertionPointToStart(branch.elseBlock());
    IRMapping copies;
    auto copy = cast<scf::ForOp>(b.clone(*loop, copies));
    scf::YieldOp::create(b, copy.getResults());

    SmallVector<Value> statistics;
    for (auto [next, other, carried, result] :
         llvm::zip(loop.getYieldedValues(), *copy.getYieldedValuesMutable(),
                   copy.getRegionIterArgs(), branch.getResults())) {
      if (!scoring.contains(next.getDefiningOp()))
        continue;
      other.set(carried);
      // The next part of a split loop goes on with the first set's.
      if (!llvm::all_of(result.getUsers(), llvm::IsaPred<scf::ForOp>))
        statistics.push_back(result);
    }
    sendWeights(scoring, products[1], copies);
    sendStatistics(statistics, branch);
    return true;
  }

private:
  void meet(StringRef name) { BarrierOp::create(b, b.getStringAttr(name)); }

  /// Gives the ops from one product to the next that only the first set needs,
  /// and moves what follows from them to behind them.
  static SetVector<Operation *> gatherScoring(Operation *first,
                                              Operation *second) {
    SetVector<Operation *> scoring;
    SmallVector<Operation *> rest;
    for (Operation *op = first; op != second; op = op->getNextNode()) {
      if (concernsIndices(op))
        continue;
      if (givesCopies(op))
        scoring.insert(op);
      else if (isa<ReleaseOp, attn_tile::AnyOp>(op) ||
               llvm::any_of(op->getResultTypes(), getLayout))
        rest.push_back(op);
    }
    for (Operation *op : rest)
      op->moveBefore(second);
    return scoring;
  }

  /// A buffer for each tile. All exchanges use the same ones.
  SmallVector<Value> getBuffers(ArrayRef<Value> tiles) {
    b.setInsertionPointToStart(kernel.getBody());
    DenseMap<Type, size_t> taken;
    return llvm::map_to_vector(tiles, [&](Value tile) {
      auto type = BufferType::get(cast<ShapedType>(tile.getType()));
      Value &buffer = buffers[{taken[type]++, type}];
      if (!buffer) {
        Value stack =
            ScratchOp::create(b, StackType::get(b.getContext(), 1, type),
                              "shared scores", IntegerAttr());
        buffer = PickOp::create(b, stack, b.i32(0));
      }
      return buffer;
    });
  }

  /// Replaces the copies of `scoring` by what the first set sends.
  void sendWeights(const SetVector<Operation *> &scoring, Operation *product,
                   const IRMapping &copies) {
    auto isScoring = [&](Operation *user) {
      return scoring.contains(
          product->getBlock()->findAncestorOpInBlock(*user));
    };
    SmallVector<Value> tiles;
    for (Operation *op : scoring)
      if (!llvm::all_of(op->getUsers(), [&](Operation *user) {
            return user == product->getBlock()->getTerminator() ||
                   isScoring(user);
          }))
        tiles.push_back(op->getResult(0));
    SmallVector<Value> places = getBuffers(tiles);

    // A warp that gets here is done with the buffers of the step before. The
    // others need only arrive, but compute-sanitizer would not follow that.
    b.setInsertionPointAfter(scoring.back());
    meet("free");
    for (auto [tile, buffer] : llvm::zip(tiles, places))
      WriteOp::create(b, tile, buffer);
    if (isa<MmaAsyncOp>(product))
      b.setInsertionPointAfter(product);
    meet("written");

    b.setInsertionPointAfter(copies.lookup(scoring.back()));
    meet("free");
    meet("written");
    for (auto [tile, buffer] : llvm::zip(tiles, places))
      copies.lookup(tile).replaceAllUsesWith(
          tile == product->getOperand(0)
              ? buffer
              : ReadOp::create(b, tile.getType(), buffer));
    for (Operation *op : llvm::reverse(scoring))
      copies.lookup(op)->erase();
  }

  void sendStatistics(ArrayRef<Value> tiles, scf::IfOp branch) {
    if (tiles.empty())
      return;
    SmallVector<Value> places = getBuffers(tiles);
    b.setInsertionPointAfter(branch);
    meet("free");
    scf::IfOp writing = b.when(isFirstSet, [&] {
      for (auto [tile, buffer] : llvm::zip(tiles, places))
        WriteOp::create(b, tile, buffer);
    });
    meet("written");
    for (auto [tile, buffer] : llvm::zip(tiles, places))
      Value(tile).replaceUsesWithIf(
          ReadOp::create(b, tile.getType(), buffer),
          [&](OpOperand &use) { return !writing->isAncestor(use.getOwner()); });
  }

  attn_tile::KernelOp kernel;
  attn::ScalarBuilder b;
  Value isFirstSet;
  DenseMap<std::pair<size_t, Type>, Value> buffers;
};

struct ShareScores : attn_gpu::impl::ShareScoresBase<ShareScores> {
  void runOnOperation() override {
    if (!getOperation().getSchedule().getShareScores())
      return;
    bool isApplied = false;
    Sharing sharing(getOperation());
    SmallVector<scf::ForOp> loops;
    getOperation().walk([&](scf::ForOp loop) { loops.push_back(loop); });
    for (scf::ForOp loop : loops)
      isApplied |= sharing.share(loop);
    attn_tile::eraseDeadOps(getOperation());
    if (!isApplied)
      emitRemark(getOperation().getLoc(),
                 "'share_scores' has no effect: no loop has two products");
  }
};
} // namespace
