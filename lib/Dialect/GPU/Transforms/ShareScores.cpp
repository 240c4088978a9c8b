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
    // A warp that gets here is done with the buffers of the step before. The
    // others need only arrive, but compute-sanitizer would not follow that.
    b.setInsertionPoint(branch.thenYield());
    meet("free");
    b.setInsertionPoint(branch.elseYield());
    meet("free");
    exchange(branch, meeting);
    return true;
  }

private:
  Operation *meet(StringRef name) {
    return BarrierOp::create(b, b.getStringAttr(name));
  }

  /// The parts of a split loop use the same buffers.
  Value getBuffer(size_t number, Value tile) {
    auto type = BufferType::get(cast<ShapedType>(tile.getType()));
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

  /// Sends what is used after `branch` through shared memory.
  void exchange(scf::IfOp branch, Operation *meeting) {
    auto isOutside = [&](OpOperand &use) {
      return !branch->isAncestor(use.getOwner());
    };
    SmallVector<Value> tiles;
    for (Operation &op : branch.thenBlock()->without_terminator())
      if (llvm::any_of(op.getUses(), isOutside))
        tiles.push_back(op.getResult(0));
    for (auto [number, tile] : llvm::enumerate(tiles)) {
      Value buffer = getBuffer(number, tile);
      b.setInsertionPoint(branch.thenYield());
      WriteOp::create(b, tile, buffer);
      b.setInsertionPointAfter(meeting);
      bool isOperand = llvm::any_of(tile.getUses(), [](OpOperand &use) {
        auto product = dyn_cast<MmaAsyncOp>(use.getOwner());
        return product && &use == &product.getLhsMutable();
      });
      tile.replaceUsesWithIf(
          isOperand ? buffer : ReadOp::create(b, tile.getType(), buffer),
          isOutside);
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
      roles.getCompute().walk(
          [&](scf::ForOp loop) { isApplied |= sharing.share(loop); });
    }
    if (!isApplied)
      emitRemark(getOperation().getLoc(),
                 "'share_scores' has no effect: no loop has two products");
  }
};
} // namespace
