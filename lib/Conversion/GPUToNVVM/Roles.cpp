//===- Roles.cpp - Warps with different jobs, and how they meet -----------===//

#include "Patterns.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn_gpu;

static constexpr int64_t kGroupThreads = kWarpgroup * kWarpSize;
static constexpr int64_t kMostRegisters = 248;

static void moveBody(Region &from, Operation *before) {
  before->getBlock()->getOperations().splice(
      before->getIterator(), from.front().getOperations(), from.front().begin(),
      std::prev(from.front().end()));
}

/// ptxas keeps a value in one kind of register for all its life, and helpers
/// need it in the other kind. So each role gets its own shared base.
static void localizeAddresses(Region &role, Value base) {
  ScalarBuilder b(role.getLoc(), role.getContext());
  b.setInsertionPointToStart(&role.front());
  Value own = ptx::shuffleFrom(b, ptx::pin(b, base).front(), b.i32(0));
  IRMapping mapping;
  mapping.map(base, own);
  for (Operation *user : llvm::to_vector(base.getUsers()))
    if (isa<arith::AddIOp>(user) && !role.isAncestor(user->getParentRegion()))
      replaceAllUsesInRegionWith(user->getResult(0),
                                 b.clone(*user, mapping)->getResult(0), role);
  base.replaceUsesWithIf(own, [&](OpOperand &use) {
    Operation *outer = role.front().findAncestorOpInBlock(*use.getOwner());
    return outer && own.getDefiningOp()->isBeforeInBlock(outer);
  });
}

namespace {
/// For each thread.
struct RegisterShares {
  int64_t atLaunch, computing, helpers, crew;
};
} // namespace

static RegisterShares shareRegisters(RolesOp roles, const KernelFrame &frame) {
  ScheduleAttr schedule =
      roles->getParentOfType<attn_tile::KernelOp>().getSchedule();
  int64_t groups = getTeamWarps(roles) / kWarpgroup;
  int64_t crews = schedule.getHelperGroups() - 1, all = groups + 1 + crews;
  int64_t atLaunch =
      frame.getChip().registersPerSm / kGroupThreads / all / 8 * 8;
  int64_t helpers = groups <= 2 ? 40 : 32, crew = helpers;
  // Records pass through the crew's registers, as do the indices of rows and
  // the scales of blocks.
  if (frame.unpacksRecords())
    helpers = 24, crew = 88;
  else if (schedule.getLoad() == LoadKind::Gather || frame.widensBlocks())
    helpers = 32, crew = 48;
  int64_t rest = atLaunch * all - helpers - crew * crews;
  return {atLaunch, std::min(kMostRegisters, rest / groups / 8 * 8), helpers,
          crew};
}

void attn::dissolveRoles(RolesOp roles, const KernelFrame &frame) {
  for (Region &role : roles->getRegions())
    if (!role.empty())
      localizeAddresses(role, frame.getSharedBase());
  ScalarBuilder b(roles);
  int64_t warps = getTeamWarps(roles);
  Scalar warp = b.wrap(frame.getWarp());
  RegisterShares shares = shareRegisters(roles, frame);
  // ptxas honours setmaxnreg only at the top of the arms of a branch.
  auto keep = [&](int64_t registers) {
    using enum NVVM::SetMaxRegisterAction;
    if (shares.atLaunch < kMostRegisters)
      NVVM::SetMaxRegisterOp::create(
          b, registers, registers > shares.atLaunch ? increase : decrease);
  };
  auto enterNext = [&](Value isOwn, Region &role, int64_t registers = 0) {
    b.enterElse(isOwn, [&] {
      if (registers != 0)
        keep(registers);
      moveBody(role, &*b.getInsertionPoint());
    });
  };
  enterNext(warp < warps, roles.getCompute(), shares.computing);
  bool hasOwnShare = shares.crew != shares.helpers;
  if (!hasOwnShare)
    keep(shares.helpers);
  if (!roles.getCrew().empty())
    enterNext(warp >= warps + kWarpgroup, roles.getCrew(),
              hasOwnShare ? shares.crew : 0);
  if (hasOwnShare)
    keep(shares.helpers);
  // LLVM would make a jump table of equalities, and ptxas then take the warps
  // for divergent.
  for (auto [index, helper] : llvm::enumerate(roles.getHelpers()))
    enterNext(warp <= warps + index, helper);
  roles.erase();
}

static Values lowerClaim(ThreadBuilder &b, ClaimOp op, Converted<ClaimOp>) {
  Value old = ptx::increment(b, b.frame.getAddress(b, op.getCounter()),
                             ptx::getLane(b).equals(0));
  return {ptx::shuffleFrom(b, old, b.i32(0))};
}

static Values lowerInitBarrier(ThreadBuilder &b, InitBarrierOp op,
                               Converted<InitBarrierOp> operands) {
  ptx::initBarrier(b, operands.getBarrier().front(),
                   op.getArrivalsAttr().getInt(), b.getThread().equals(0));
  return {};
}

static Values lowerArrive(ThreadBuilder &b, ArriveOp op,
                          Converted<ArriveOp> operands) {
  if (op.getAfterCopies()) {
    ptx::holdForCopies(b, operands.getBarrier().front());
    NVVM::SyncWarpOp::create(b, b.i32(-1));
  }
  ptx::arrive(b, operands.getBarrier().front(),
              op.getEachLane() ? b.i1(true) : ptx::getLane(b).equals(0));
  return {};
}

static Values lowerWait(ThreadBuilder &b, WaitOp, Converted<WaitOp> operands) {
  ptx::waitForPhase(b, operands.getBarrier().front(),
                    operands.getParity().front());
  return {};
}

void attn::addRoleLowerings(Lowerings &lowerings) {
  lowerings.add(lowerClaim);
  lowerings.add(lowerInitBarrier);
  lowerings.add(lowerArrive);
  lowerings.add(lowerWait);
}
