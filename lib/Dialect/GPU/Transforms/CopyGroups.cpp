//===- CopyGroups.cpp - Rings that their own team fills -------------------===//
//
// Every fill commits one cp.async group, even if its condition is false. The
// groups in flight at an acquire are then known statically, by stepping through
// the kernel; the same walk finds where a barrier is missing.
//
//===----------------------------------------------------------------------===//

#include "LowerSync.h"
#include "attn/Dialect/GPU/Transforms/SharedMemory.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/ADT/SetOperations.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::attn_gpu;

static int64_t getOffset(Operation *allocation) {
  return allocation->getAttrOfType<IntegerAttr>("offset").getInt();
}

static bool overlap(Operation *a, Operation *b) {
  return a != b && getOffset(a) < getOffset(b) + getAllocationBytes(b) &&
         getOffset(b) < getOffset(a) + getAllocationBytes(a);
}

namespace {

enum class Scope : uint8_t { Team, Block };

/// What may be outstanding at some point of the kernel.
struct Hazards {
  /// For each fill of a ring not yet acquired, the groups committed after it.
  DenseMap<Value, SmallVector<int64_t>> younger;
  /// Rings with a release since the team's last barrier.
  DenseSet<Value> released;
  /// Allocations used, read and written since the block's last barrier.
  DenseSet<Operation *> used, read, written;

  /// Takes the worse of two paths; returns whether that changed anything.
  bool join(const Hazards &other) {
    bool changed = llvm::set_union(released, other.released);
    changed |= llvm::set_union(used, other.used);
    changed |= llvm::set_union(read, other.read);
    changed |= llvm::set_union(written, other.written);
    for (auto &[ring, counts] : younger) {
      SmallVector<int64_t> others = other.younger.lookup(ring);
      for (auto [mine, theirs] : llvm::zip(counts, others)) {
        changed |= theirs < mine;
        mine = std::min(mine, theirs);
      }
    }
    return changed;
  }
};

class SyncPlanner {
public:
  /// How many groups each acquire may leave in flight.
  DenseMap<Operation *, int64_t> waits;
  /// The barriers that must precede ops.
  llvm::MapVector<Operation *, Scope> barriers;

  LogicalResult visit(Region &region) {
    for (Operation &op : region.getOps())
      if (failed(visit(&op)))
        return failure();
    return success();
  }

private:
  void pass(Operation *op, Scope scope) {
    now.released.clear();
    if (scope == Scope::Block || getTeamCount(op) == 1)
      now.used.clear(), now.read.clear(), now.written.clear();
  }

  void needBarrier(Operation *op, Scope scope) {
    barriers[op] = std::max(barriers[op], scope);
    pass(op, scope);
  }

  /// Before `op` overwrites `memory`, the block must be done with whatever had
  /// its bytes before.
  void claim(Operation *op, Value memory) {
    Operation *allocation = getAllocation(memory);
    if (llvm::any_of(now.used,
                     [&](Operation *old) { return overlap(old, allocation); }))
      needBarrier(op, Scope::Block);
  }

  LogicalResult visit(Operation *op) {
    if (auto planned = barriers.find(op); planned != barriers.end())
      pass(op, planned->second);
    if (auto acquire = dyn_cast<AcquireOp>(op))
      return visitAcquire(acquire);
    TypeSwitch<Operation *>(op)
        .Case([&](FillOp fill) {
          claim(op, fill.getRing());
          if (now.released.contains(fill.getRing()))
            needBarrier(op, Scope::Team);
          for (auto &[ring, counts] : now.younger)
            for (int64_t &count : counts)
              ++count;
          now.younger[fill.getRing()].push_back(0);
        })
        .Case([&](BarrierOp) { pass(op, Scope::Block); })
        .Case([&](ReleaseOp release) {
          now.released.insert(release.getRing());
          now.used.insert(getAllocation(release.getRing()));
        })
        .Case([&](WriteOp write) {
          claim(op, write.getBuffer());
          order(op, write.getBuffer(), /*after=*/now.read,
                /*record=*/now.written);
        })
        .Case([&](ReadOp read) {
          order(op, read.getBuffer(), /*after=*/now.written,
                /*record=*/now.read);
        });
    return visitRegions(op);
  }

  void order(Operation *op, Value buffer, const DenseSet<Operation *> &after,
             DenseSet<Operation *> &record) {
    Operation *allocation = getAllocation(buffer);
    if (after.contains(allocation))
      needBarrier(op, Scope::Block);
    record.insert(allocation);
    now.used.insert(allocation);
  }

  LogicalResult visitAcquire(AcquireOp acquire) {
    SmallVector<int64_t> &counts = now.younger[acquire.getRing()];
    if (counts.empty())
      return acquire.emitOpError("has no fill before it");
    int64_t &wait = waits.try_emplace(acquire, INT64_MAX).first->second;
    wait = std::min(wait, counts.front());
    counts.erase(counts.begin());
    pass(acquire, Scope::Team);
    return success();
  }

  LogicalResult visitRegions(Operation *op) {
    if (op->getNumRegions() == 0)
      return success();
    if (auto fork = dyn_cast<attn_tile::ForkOp>(op))
      return visit(fork.getBody());
    if (auto work = dyn_cast<attn_tile::ForWorkOp>(op))
      return visit(work.getRegion());
    if (auto branch = dyn_cast<scf::IfOp>(op)) {
      Hazards before = now;
      if (failed(visit(branch.getThenRegion())))
        return failure();
      std::swap(before, now);
      if (failed(visit(branch.getElseRegion())))
        return failure();
      now.join(before);
      return success();
    }
    // Teams may differ in their trip counts, so the block must meet outside.
    op->walk([&](FillOp fill) { claim(op, fill.getRing()); });
    // A loop may run any number of times.
    for (bool changed = true; changed;) {
      changed = false;
      for (Region &region : op->getRegions()) {
        Hazards before = now;
        if (failed(visit(region)))
          return failure();
        changed |= before.join(now);
        now = before;
      }
    }
    return success();
  }

  Hazards now;
};

} // namespace

static void buildBarrier(ScalarBuilder &b, Operation *at, Scope scope) {
  auto kernel = at->getParentOfType<attn_tile::KernelOp>();
  int64_t warps =
      scope == Scope::Team ? getTeamWarps(at) : kernel.getSchedule().getWarps();
  if (warps == 1)
    NVVM::SyncWarpOp::create(b, b.i32(-1));
  else
    BarrierOp::create(b, StringAttr());
}

static void lowerFill(FillOp fill, const Cursor &tail,
                      attn::ScheduleAttr schedule, bool isFirst) {
  ScalarBuilder b(fill);
  Value buffer = tail.getBuffer(b);
  tail.advance(b);
  // Behind a branch, ptxas would read the first page ids only after the length.
  Value condition = fill.getCondition();
  bool branches = condition && !isFirst;
  if (branches)
    b.enterIf(condition);
  CopyOp copy = buildCopy(b, fill, buffer);
  copy.setStreaming(schedule.getLoad() == attn::LoadKind::Streaming);
  if (condition && !branches)
    copy.getConditionMutable().assign(condition);
  b.setInsertionPoint(fill);
  NVVM::CpAsyncCommitGroupOp::create(b);
}

/// Null if that is in a loop.
static FillOp findFirstFill(RingOp ring) {
  FillOp first;
  ring->getParentOp()->walk([&](FillOp fill) {
    if (!first && fill.getRing() == ring)
      first = fill;
  });
  return first && first->getParentOfType<scf::ForOp>() ? nullptr : first;
}

static void lowerRing(RingOp ring, const SyncPlanner &plan,
                      attn::ScheduleAttr schedule) {
  ScalarBuilder b(ring);
  Value stack = buildStack(b, ring);
  Cursor tail(b, ring, stack), head(b, ring, stack);
  FillOp first = findFirstFill(ring);
  bool feedsWgmma = isReadBy<MmaAsyncOp>(ring);
  for (Operation *user : llvm::to_vector(ring->getUsers())) {
    if (auto fill = dyn_cast<FillOp>(user)) {
      lowerFill(fill, tail, schedule, fill == first);
    } else if (auto acquire = dyn_cast<AcquireOp>(user)) {
      b.setInsertionPoint(acquire);
      NVVM::CpAsyncWaitGroupOp::create(b, plan.waits.at(acquire));
      if (feedsWgmma)
        buildProxyFence(b);
      buildBarrier(b, acquire, Scope::Team);
      acquire.replaceAllUsesWith(head.getBuffer(b));
      head.advance(b);
    }
    user->erase();
  }
  ring.erase();
}

/// Leaves nothing outstanding for an item's next round, which the plan does not
/// follow.
static void endRound(attn_tile::ForWorkOp work) {
  if (!work.getRound())
    return;
  ScalarBuilder b(work.getBody()->getTerminator());
  b.enterIf(work.getAgain());
  NVVM::CpAsyncWaitGroupOp::create(b, 0);
  buildBarrier(b, work, Scope::Block);
}

LogicalResult attn_gpu::lowerToCopyGroups(attn_tile::KernelOp kernel,
                                          ArrayRef<RingOp> rings) {
  SyncPlanner plan;
  if (failed(plan.visit(kernel.getBodyRegion())))
    return failure();
  for (auto [op, scope] : plan.barriers) {
    ScalarBuilder b(op);
    buildBarrier(b, op, scope);
  }
  for (RingOp ring : rings)
    lowerRing(ring, plan, kernel.getSchedule());
  kernel.walk(endRound);
  return success();
}
