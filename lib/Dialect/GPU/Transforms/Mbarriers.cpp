//===- Mbarriers.cpp - Rings between roles --------------------------------===//
//
// Each buffer has two mbarriers. `full` completes a phase when the producer's
// tile is there, and `empty` when every consuming warp has released it. A
// producer waits for the phase of the lap before, which in the first lap passes
// at once.
//
//===----------------------------------------------------------------------===//

#include "LowerSync.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::attn_gpu;

static void syncWarp(ScalarBuilder &b) {
  NVVM::SyncWarpOp::create(b, b.i32(-1));
}

static bool isCopiedByCrew(Operation *op) {
  auto fill = dyn_cast<FillOp>(op);
  return fill && !fill.getRecord() && getTeamWarps(fill) > 1;
}

namespace {
class RingLowering {
public:
  RingLowering(RolesOp roles, RingOp ring)
      : roles(roles), ring(ring), b(ring), depth(ring.getType().getSize()),
        stack(buildStack(b, ring)), cursor(b, ring, stack),
        feedsWgmma(isReadBy<MmaAsyncOp>(ring)),
        isPacked(ring.getType().getBuffer().getPacking()),
        isReadByLanes(isFilled(ring) &&
                      (isPacked || isReadBy<WidenOp, ReadOp>(ring))),
        isGathered(llvm::any_of(ring->getUsers(), isCopiedByCrew)) {}

  void run() {
    b.setInsertionPoint(roles);
    int64_t producers = countWarps<FillOp, PublishOp>(),
            consumers = countWarps<ReleaseOp>();
    if (isReadByLanes) {
      // One more arrival expects the bytes of a tensor copy.
      producers *= attn::kWarpSize + 1;
      consumers *= attn::kWarpSize;
    }
    for (int64_t index : llvm::seq(depth)) {
      InitBarrierOp::create(b, getFull(b.i32(index)), producers);
      InitBarrierOp::create(b, getEmpty(b.i32(index)), consumers);
    }
    // No role is at both ends of a ring, so each thread needs only one cursor.
    for (Operation *user : llvm::to_vector(ring->getUsers())) {
      b.setInsertionPoint(user);
      TypeSwitch<Operation *>(user)
          .Case<ReserveOp, PublishOp, FillOp, AcquireOp, ReleaseOp>(
              [&](auto op) { lower(op); });
      user->erase();
    }
    ring.erase();
  }

private:
  Value getFull(Scalar index) {
    return PickOp::create(b, ring.getBarriers(), index);
  }
  Value getEmpty(Scalar index) {
    return PickOp::create(b, ring.getBarriers(), index + depth);
  }

  /// The warps that use the ring in one of these ways.
  template <typename... Ops>
  int64_t countWarps() {
    int64_t warps = 0;
    for (Region &role : roles->getRegions())
      if (llvm::any_of(ring->getUsers(), [&](Operation *user) {
            return isa<Ops...>(user) &&
                   role.isAncestor(user->getParentRegion());
          }))
        warps += getTeamWarps(role.front().getTerminator());
    return warps;
  }

  Value reserve() {
    Value empty = getEmpty(cursor.getIndex(b));
    WaitOp::create(b, empty, cursor.getParity(b) ^ 1);
    return cursor.getBuffer(b);
  }

  /// One lane arrives for the warp, once all are done with the buffer.
  void arrive(Value barrier) {
    syncWarp(b);
    ArriveOp::create(b, barrier);
  }

  void lower(ReserveOp op) { op.replaceAllUsesWith(reserve()); }

  void lower(PublishOp) {
    if (feedsWgmma)
      buildProxyFence(b);
    arrive(getFull(cursor.getIndex(b)));
    cursor.advance(b);
  }

  void lower(AcquireOp op) {
    Value full = getFull(cursor.getIndex(b));
    WaitOp::create(b, full, cursor.getParity(b));
    if (isGathered && feedsWgmma)
      buildProxyFence(b);
    op.replaceAllUsesWith(cursor.getBuffer(b));
  }

  /// ptxas would move `await` up past all the work that is meant to overlap the
  /// product, but not out of a loop. A wait that passes at once is such a loop.
  void keepInPlace(AwaitOp await) {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(await);
    Value full = getFull(cursor.getIndex(b));
    WaitOp::create(b, full, cursor.getParity(b));
  }

  void lower(ReleaseOp op) {
    auto await = dyn_cast_or_null<AwaitOp>(op->getPrevNode());
    if (await && isa<attn_tile::ReduceOp>(await->getPrevNode()) &&
        op->getParentOfType<attn_tile::KernelOp>().getSchedule().getEarly() !=
            0)
      keepInPlace(await);
    Value empty = getEmpty(cursor.getIndex(b));
    // After awaiting a wgmma, the lanes are known to be together.
    if (isReadByLanes || feedsWgmma)
      ArriveOp::create(b, empty, isReadByLanes);
    else
      arrive(empty);
    cursor.advance(b);
  }

  /// Tensor copies bring whole boxes, and a stale NaN in a box's other rows
  /// would survive a weight of zero. So a broken tile goes by cp.async.
  void lower(FillOp fill) {
    auto access = cast<attn_tile::AccessOpInterface>(*fill);
    if (fill.getRecord() && !isPacked)
      return unpackRecords(fill);
    Value buffer = reserve(), full = getFull(cursor.getIndex(b));
    if (isCopiedByCrew(fill)) {
      cursor.advance(b);
      return gather(fill, buffer, full);
    }
    // A box must be whole periods of the swizzle.
    if (!access.hasColumnDim() ||
        (fill.getGather() && access.getRowsPerBox() % 8 != 0)) {
      cursor.advance(b);
      return copyByThreads(fill, buffer, full);
    }
    Scalar isWhole = b.wrap(fill.getRowBegin()) <= 0;
    isWhole = isWhole & (b.wrap(fill.getRowEnd()) >= access.getCoveredRows());
    if (fill.getGather())
      isWhole = isWhole & (b.dim(fill.getMemref(), 0) > 0);
    if (access.getCoveredRows() < access.getTileType().getDimSize(0))
      isWhole = isWhole & hasZeroPadding();
    cursor.advance(b);

    b.enterElse(isWhole, [&] {
      BulkCopyOp::create(b, buffer, access.getAccess(), full);
      if (isReadByLanes)
        ArriveOp::create(b, full, /*eachLane=*/true, /*afterCopies=*/isPacked);
    });
    copyByThreads(fill, buffer, full);
  }

  void copyByThreads(FillOp fill, Value buffer, Value full) {
    buildCopy(b, fill, buffer);
    NVVM::CpAsyncCommitGroupOp::create(b);
    NVVM::CpAsyncWaitGroupOp::create(b, 0);
    announce(full);
  }

  /// The crew goes on to its next tile while this one is in flight. That leaves
  /// the proxy fence to those who acquire it.
  void gather(FillOp fill, Value buffer, Value full) {
    buildCopy(b, fill, buffer);
    if (isReadByLanes)
      ArriveOp::create(b, full, /*eachLane=*/true);
    ArriveOp::create(b, full, /*eachLane=*/false, /*afterCopies=*/true);
  }

  void unpackRecords(FillOp fill) {
    Value empty = getEmpty(cursor.getIndex(b)),
          parity = cursor.getParity(b) ^ 1;
    CopyOp copy = buildCopy(b, fill, cursor.getBuffer(b));
    copy.getBarrierMutable().assign(empty);
    copy.getParityMutable().assign(parity);
    announce(getFull(cursor.getIndex(b)));
    cursor.advance(b);
  }

  /// Of what threads have written.
  void announce(Value full) {
    buildProxyFence(b);
    if (isReadByLanes)
      ArriveOp::create(b, full, /*eachLane=*/true);
    arrive(full);
  }

  /// Only cp.async writes the rows beyond the boxes, so it takes the first lap.
  Scalar hasZeroPadding() {
    if (!laps) {
      OpBuilder::InsertionGuard guard(b);
      b.setInsertionPoint(ring);
      laps = buildCell(b, ring);
    }
    Scalar fills = b.wrap(memref::LoadOp::create(b, laps, ValueRange()));
    memref::StoreOp::create(b, (fills + 1).min(depth), laps, ValueRange());
    return fills >= depth;
  }

  RolesOp roles;
  RingOp ring;
  ScalarBuilder b;
  int64_t depth;
  Value stack;
  Cursor cursor;
  bool feedsWgmma;
  /// Its scales come by cp.async, even beside tensor copies.
  bool isPacked;
  /// It is filled for threads, rather than tensor cores, to read. All lanes
  /// then arrive: compute-sanitizer cannot see that one speaks for a warp.
  bool isReadByLanes;
  bool isGathered;
  /// A cell that counts the fills of the first lap.
  Value laps;
};
} // namespace

void attn_gpu::lowerToMbarriers(RolesOp roles, ArrayRef<RingOp> rings) {
  for (RingOp ring : rings)
    RingLowering(roles, ring).run();
  ScalarBuilder b(roles);
  NVVM::FenceMbarrierInitOp::create(b);
  BarrierOp::create(b, StringAttr());
}
