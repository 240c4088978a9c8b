//===- LowerSync.cpp - Rings become buffers, waits and barriers -----------===//

#include "LowerSync.h"
#include "attn/Dialect/GPU/Transforms/Passes.h"
#include "attn/Dialect/GPU/Transforms/Preconditions.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace mlir::attn_gpu {
#define GEN_PASS_DEF_LOWERSYNC
#include "attn/Dialect/GPU/Transforms/Passes.h.inc"
} // namespace mlir::attn_gpu

using namespace mlir;
using namespace mlir::attn_gpu;

Value attn_gpu::buildCell(ScalarBuilder &b, Operation *owner) {
  // Outside the entry block it would stay in local memory.
  OpBuilder::InsertPoint here = b.saveInsertionPoint();
  b.setInsertionPointToStart(
      owner->getParentOfType<attn_tile::KernelOp>().getBody());
  Value cell = memref::AllocaOp::create(b, MemRefType::get({}, b.getI32Type()));
  b.restoreInsertionPoint(here);
  memref::StoreOp::create(b, b.i32(0), cell, ValueRange());
  return cell;
}

Cursor::Cursor(ScalarBuilder &b, RingOp ring, Value stack)
    : stack(stack), depth(ring.getType().getSize()),
      period(ring.getBarriers() ? 2 * depth : depth), firstIndex(b.i32(0)) {
  if (getTeamCount(ring) > 1)
    firstIndex =
        b.wrap(ring->getParentOfType<attn_tile::ForkOp>().getSlice()) * depth;
  if (period > 1)
    cell = buildCell(b, ring);
}

Scalar Cursor::getCount(ScalarBuilder &b) const {
  return cell ? b.wrap(memref::LoadOp::create(b, cell, ValueRange()))
              : b.i32(0);
}

Scalar Cursor::getIndex(ScalarBuilder &b) const {
  return period == depth ? getCount(b) : getCount(b) % depth;
}

Scalar Cursor::getParity(ScalarBuilder &b) const { return getCount(b) / depth; }

Value Cursor::getBuffer(ScalarBuilder &b) const {
  return PickOp::create(b, stack, getIndex(b) + firstIndex);
}

void Cursor::advance(ScalarBuilder &b) const {
  if (!cell)
    return;
  Scalar next = getCount(b) + 1;
  next = llvm::isPowerOf2_64(period) ? next % period
                                     : (next < period).select(next, 0);
  memref::StoreOp::create(b, next, cell, ValueRange());
}

Value attn_gpu::buildStack(ScalarBuilder &b, RingOp ring) {
  RingType type = ring.getType();
  return ScratchOp::create(b,
                           StackType::get(b.getContext(),
                                          getTeamCount(ring) * type.getSize(),
                                          type.getBuffer()),
                           ring.getName(), ring.getOffsetAttr());
}

CopyOp attn_gpu::buildCopy(ScalarBuilder &b, FillOp fill, Value buffer) {
  auto access = cast<attn_tile::AccessOpInterface>(*fill);
  return CopyOp::create(b, buffer, access.getAccess(), getTeamWarps(fill));
}

void attn_gpu::buildProxyFence(ScalarBuilder &b) {
  NVVM::FenceProxyOp::create(
      b, NVVM::ProxyKind::async_shared,
      NVVM::SharedSpaceAttr::get(b.getContext(),
                                 NVVM::SharedSpace::shared_cta));
}

/// Products finish in the order in which they start.
static void countYoungerProducts(AwaitOp await) {
  Operation *product = await.getPending().getDefiningOp();
  await.setLeaving(std::count_if(std::next(product->getIterator()),
                                 await->getIterator(),
                                 llvm::IsaPred<MmaAsyncOp>));
}

/// The fence waits until the block meets, or else follows a run of writes.
static void fenceOperand(WriteOp write) {
  if (llvm::none_of(write.getBuffer().getUsers(), llvm::IsaPred<MmaAsyncOp>))
    return;
  Operation *next = write;
  while (isa<WriteOp>(next))
    next = next->getNextNode();
  for (Operation *op = next; op; op = op->getNextNode()) {
    if (llvm::is_contained(op->getOperands(), write.getBuffer()))
      break;
    if (isa<BarrierOp, NVVM::FenceProxyOp>(op)) {
      next = op;
      break;
    }
  }
  if (ScalarBuilder b(next); !isa<NVVM::FenceProxyOp>(next))
    buildProxyFence(b);
}

static LogicalResult verifyRings(ArrayRef<RingOp> rings, bool hasRoles) {
  for (RingOp ring : rings) {
    if (static_cast<bool>(ring.getBarriers()) != hasRoles)
      return ring.emitOpError("has barriers exactly if its kernel has roles");
    for (Operation *user : ring->getUsers())
      if (!isa<FillOp, AcquireOp, ReleaseOp>(user) &&
          !(hasRoles && isa<ReserveOp, PublishOp>(user)))
        return user->emitOpError("cannot use this ring");
  }
  return success();
}

namespace {
struct LowerSync : attn_gpu::impl::LowerSyncBase<LowerSync> {
  void runOnOperation() override {
    attn_tile::KernelOp kernel = getOperation();
    SmallVector<RingOp> rings;
    kernel.walk([&](RingOp ring) { rings.push_back(ring); });
    auto roles = kernel.getBody()->getOps<RolesOp>();
    if (failed(verifyAllocated(kernel)) ||
        failed(verifyRings(rings, !roles.empty())) ||
        failed(orderSends(kernel)))
      return signalPassFailure();
    kernel.walk(countYoungerProducts);
    kernel.walk(fenceOperand);
    if (!roles.empty())
      lowerToMbarriers(*roles.begin(), rings);
    else if (failed(lowerToCopyGroups(kernel, rings)))
      signalPassFailure();
  }
};
} // namespace
