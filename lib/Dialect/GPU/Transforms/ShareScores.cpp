//===- ShareScores.cpp - Compute once what column warps have copies of ----===//
//
// clang-format off
//   s = a * b                  if (first set of warps)
//   p, r = f(s)                  s = a * b; p, r = f(s); meet; write p, r
//   acc = g(acc, r)    ==>     else meet
//   acc += p * c               meet; read r
//                              acc = g(acc, r); acc += p * c
// clang-format on
//
// The rows' statistics, which `f` also updates, are sent once, after the loop.
//
//===----------------------------------------------------------------------===//

#include "attn/Dialect/GPU/Transforms/Passes.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace mlir::attn_gpu {
#define GEN_PASS_DEF_SHARESCORES
#include "attn/Dialect/GPU/Transforms/Passes.h.inc"
} // namespace mlir::attn_gpu

using namespace mlir;
using namespace mlir::attn_gpu;

/// Whether every set of warps holds the whole of what `op` gives. A condition
/// goes with the branch that it decides.
static bool givesCopies(Operation *op) {
  if (op->getNumResults() != 1)
    return false;
  Type type = op->getResultTypes().front();
  if (isa<attn_tile::AnyOp>(op) ||
      (getLayout(type) && getElementTypeOrSelf(type).isInteger(1)))
    return llvm::all_of(op->getUsers(), givesCopies);
  return isa<MmaAsyncOp>(op) ||
         (getLayout(type) && getLayout(type).getParts() == 1);
}

namespace {
class Sharing {
public:
  explicit Sharing(RolesOp roles) : roles(roles), b(roles) {
    b.setInsertionPointToStart(&roles.getCompute().front());
    auto kernel = roles->getParentOfType<attn_tile::KernelOp>();
    isFirstSet = b.wrap(gpu::SubgroupIdOp::create(b, IntegerAttr())).toI32() <
                 kernel.getSchedule().getRowWarps();
  }

  /// Returns whether the loop has the form for it.
  bool share(scf::ForOp loop) {
    auto products = llvm::to_vector(loop.getOps<MmaAsyncOp>());
    if (products.size() != 2 || !products[1]->hasOneUse())
      return false;
    b.setInsertionPoint(products[1]);
    auto branch = scf::IfOp::create(b, isFirstSet, /*withElseRegion=*/true);
    Operation *meeting = meet("written");
    auto between =
        llvm::make_range(products[0]->getIterator(), branch->getIterator());
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(between))) {
      if (givesCopies(op))
        op->moveBefore(branch.thenYield());
      else if (isa<ReleaseOp, attn_tile::AnyOp>(op) ||
               llvm::any_of(op->getResultTypes(), getLayout))
        op->moveBefore(products[1]);
    }
    SmallVector<Value> statistics;
    branch = keepStatistics(loop, branch, statistics);
    SmallVector<Value> tiles;
    for (Operation &op : branch.thenBlock()->without_terminator())
      if (!llvm::all_of(op.getUsers(), [&](Operation *user) {
            return branch->isAncestor(user);
          }))
        tiles.push_back(op.getResult(0));
    exchange(tiles, branch, meeting);

    // The next part of a split loop goes on with the first set's.
    llvm::erase_if(statistics, [](Value tile) {
      return llvm::all_of(tile.getUsers(), llvm::IsaPred<scf::ForOp>);
    });
    if (statistics.empty())
      return true;
    b.setInsertionPointAfter(loop);
    branch = scf::IfOp::create(b, isFirstSet, /*withElseRegion=*/true);
    exchange(statistics, branch, meet("written"));
    return true;
  }

private:
  Operation *meet(StringRef name) {
    return BarrierOp::create(b, b.getStringAttr(name));
  }

  /// What `branch` only computes for its next step stays with the first set.
  /// Adds the results of `loop` that the others therefore lack to `statistics`,
  /// and returns the branch's replacement.
  scf::IfOp keepStatistics(scf::ForOp loop, scf::IfOp branch,
                           SmallVector<Value> &statistics) {
    auto isInside = [&](Operation *op) { return branch->isAncestor(op); };
    SmallVector<OpOperand *> yields;
    SmallVector<Value> fresh, old;
    for (auto [carried, next, result] :
         llvm::zip(loop.getRegionIterArgs(), *loop.getYieldedValuesMutable(),
                   loop.getResults())) {
      if (next.get().getParentBlock() != branch.thenBlock() ||
          !llvm::all_of(carried.getUsers(), isInside))
        continue;
      yields.push_back(&next);
      fresh.push_back(next.get());
      old.push_back(carried);
      statistics.push_back(result);
    }
    branch.thenYield()->setOperands(fresh);
    branch.elseYield()->setOperands(old);
    b.setInsertionPoint(branch);
    auto giving = scf::IfOp::create(b, ValueRange(old).getTypes(), isFirstSet);
    for (auto [to, from] :
         llvm::zip(giving->getRegions(), branch->getRegions()))
      to.takeBody(from);
    branch.erase();
    for (auto [yield, result] : llvm::zip(yields, giving.getResults()))
      yield->set(result);
    return giving;
  }

  /// All exchanges use the same buffers.
  Value getBuffer(size_t number, BufferType type) {
    Value &buffer = buffers[{number, type}];
    if (!buffer) {
      b.setInsertionPoint(roles);
      Value stack =
          ScratchOp::create(b, StackType::get(b.getContext(), 1, type),
                            "shared scores", IntegerAttr());
      buffer = PickOp::create(b, stack, b.i32(0));
    }
    return buffer;
  }

  /// Sends the first set's `tiles` through shared memory, from the end of
  /// `branch` to what follows `meeting`.
  void exchange(ArrayRef<Value> tiles, scf::IfOp branch, Operation *meeting) {
    // A warp that gets here is done with the buffers of the step before. The
    // others need only arrive, but compute-sanitizer would not follow that.
    for (scf::YieldOp end : {branch.thenYield(), branch.elseYield()}) {
      b.setInsertionPoint(end);
      meet("free");
    }
    DenseMap<Type, size_t> taken;
    for (Value tile : tiles) {
      auto type = BufferType::get(cast<ShapedType>(tile.getType()));
      Value buffer = getBuffer(taken[type]++, type);
      b.setInsertionPoint(branch.thenYield());
      WriteOp::create(b, tile, buffer);
      b.setInsertionPointAfter(meeting);
      bool isOperand = llvm::any_of(tile.getUses(), [](OpOperand &use) {
        auto product = dyn_cast<MmaAsyncOp>(use.getOwner());
        return product && &use == &product.getLhsMutable();
      });
      tile.replaceUsesWithIf(
          isOperand ? buffer : ReadOp::create(b, tile.getType(), buffer),
          [&](OpOperand &use) { return !branch->isAncestor(use.getOwner()); });
    }
  }

  RolesOp roles;
  attn::ScalarBuilder b;
  Value isFirstSet;
  DenseMap<std::pair<size_t, Type>, Value> buffers;
};

struct ShareScores : attn_gpu::impl::ShareScoresBase<ShareScores> {
  void runOnOperation() override {
    if (!getOperation().getSchedule().getShareScores())
      return;
    bool isApplied = false;
    for (RolesOp roles : getOperation().getBody()->getOps<RolesOp>()) {
      Sharing sharing(roles);
      SmallVector<scf::ForOp> loops;
      roles.getCompute().walk([&](scf::ForOp loop) { loops.push_back(loop); });
      for (scf::ForOp loop : loops)
        isApplied |= sharing.share(loop);
    }
    if (!isApplied)
      emitRemark(getOperation().getLoc(),
                 "'share_scores' has no effect: no loop has two products");
  }
};
} // namespace
