//===- SpecializeWarps.cpp - Divide a kernel among roles ------------------===//
//
// The body of a for_work begins with scalar code that finds out what the item
// is, which takes a chain of dependent loads. A scheduler warp runs that ahead
// of time and sends the results, as a message, to the other roles:
//
//   scheduler:  while (more) { claim an item; describe it; publish }
//   each other: while (more) { acquire; own part; release }
//
// A role gets each number only when it needs it, which saves registers. The
// last message has an item beyond the count. A number that takes a loop would
// hold the message up, so it follows in a postscript to the computing warps.
//
//===----------------------------------------------------------------------===//

#include "attn/Dialect/GPU/Transforms/Passes.h"
#include "attn/Dialect/Tile/Transforms/Utils.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Iterators.h"

namespace mlir::attn_gpu {
#define GEN_PASS_DEF_SPECIALIZEWARPS
#include "attn/Dialect/GPU/Transforms/Passes.h.inc"
} // namespace mlir::attn_gpu

using namespace mlir;
using namespace mlir::attn_gpu;
using namespace mlir::attn_tile;
using attn::Scalar;

/// The numbers in a message. A role computes any further ones for itself.
static constexpr int64_t kMessageFields = 28;

static bool isScalarCode(Operation &op) {
  return isMemoryEffectFree(&op) && !op.hasTrait<OpTrait::IsTerminator>() &&
         llvm::all_of(op.getResultTypes(),
                      [](Type type) { return type.isIntOrIndexOrFloat(); }) &&
         llvm::all_of(getInputs(&op), [](Value input) {
           return !isa<RankedTensorType>(input.getType()) &&
                  (!input.getDefiningOp() ||
                   isMemoryEffectFree(input.getDefiningOp()));
         });
}

/// Whether `op` is a step in widening the tiles of one ring into another.
static bool isWidening(Operation *op) {
  if (!isa<AcquireOp, ReleaseOp>(op))
    return isa<WidenOp, ReserveOp, PublishOp>(op);
  return isReadBy<WidenOp>(op->getOperand(0));
}

/// Whether `op` is a fill that takes a whole warpgroup. A rotated loop has its
/// first fill before it.
static bool isGathering(Operation *op) {
  auto fill = dyn_cast<FillOp>(op);
  return fill &&
         op->getParentOfType<KernelOp>().getSchedule().getLoad() ==
             attn::LoadKind::Gather &&
         llvm::any_of(fill.getRing().getUsers(), [](Operation *user) {
           return isa<FillOp>(user) && user->getParentOfType<scf::ForOp>();
         });
}

/// The rings that each helper fills. A tile of one column is little work, so
/// its ring shares a helper.
static SmallVector<SmallVector<Value>> assignRings(ArrayRef<RingOp> rings) {
  SmallVector<SmallVector<Value>> helpers;
  SmallVector<Value> light;
  for (RingOp ring : rings)
    if (isFilled(ring) && llvm::none_of(ring->getUsers(), isGathering))
      (ring.getType().getBuffer().getColumns() == 1 && !helpers.empty()
           ? light
           : helpers.emplace_back())
          .push_back(ring);
  for (auto [index, ring] : llvm::enumerate(light))
    helpers[helpers.size() - 1 - index % helpers.size()].push_back(ring);
  return helpers;
}

namespace {
class Specializer {
public:
  explicit Specializer(ForWorkOp work)
      : work(work), b(work), part(work.getBody()) {
    fields.insert_range(work.getBody()->getArguments());
    // If all else is under one condition, the scheduler skips the other items.
    auto rest = llvm::filter_to_vector(
        llvm::make_pointer_range(part->without_terminator()),
        [](Operation *op) { return !isScalarCode(*op); });
    auto branch =
        rest.size() == 1 ? dyn_cast<scf::IfOp>(rest.front()) : nullptr;
    if (branch && !branch.elseBlock()) {
      guard = branch.getCondition();
      part = branch.thenBlock();
    }
  }

  LogicalResult run(ArrayRef<RingOp> rings) {
    SmallVector<SmallVector<Value>> helpers = assignRings(rings);
    if (std::ssize(helpers) >= attn::kWarpgroup)
      return work.emitOpError(
          "has more rings than there are warps to fill them");
    messages = buildMessageRing(kMessageFields, "work items");
    llvm::for_each(rings, [&](RingOp ring) { addBarriers(ring); });

    roles = RolesOp::create(b, helpers.size() + 1);
    auto buildHelper = [&](Region &role, Selector isOwn) {
      buildRole(role, [&](IRMapping &mapping) {
        cloneSelected(part, isOwn, mapping);
      });
    };
    for (auto [own, role] : llvm::zip(helpers, roles.getHelpers()))
      buildHelper(role, [&](Operation *op) {
        auto fill = dyn_cast<FillOp>(op);
        return fill && llvm::is_contained(own, fill.getRing());
      });
    if (llvm::any_of(rings,
                     [](RingOp ring) { return isReadBy<WidenOp>(ring); }))
      buildHelper(roles.getCrew(), isWidening);
    else if (llvm::any_of(rings, [](RingOp ring) {
               return llvm::any_of(ring->getUsers(), isGathering);
             }))
      buildHelper(roles.getCrew(), isGathering);
    buildRole(roles.getCompute(),
              [&](IRMapping &mapping) { cloneComputation(mapping); });
    buildScheduler(roles.getHelpers().back());
    work.erase();
    eraseDeadOps(roles);
    return success(isValid);
  }

private:
  using Selector = function_ref<bool(Operation *)>;

  void addBarriers(RingOp ring) {
    OpBuilder::InsertionGuard restore(b);
    b.setInsertionPoint(ring);
    auto type = StackType::get(b.getContext(), 2 * ring.getType().getSize(),
                               getBarrierType(b.getContext()));
    ring.getBarriersMutable().assign(
        ScratchOp::create(b, type, "barriers", IntegerAttr()));
  }

  RingOp buildMessageRing(int64_t numbers, StringRef name) {
    auto message =
        BufferType::get(RankedTensorType::get({numbers, 1}, b.getI32Type()));
    auto ring = RingOp::create(b, RingType::get(b.getContext(), 2, message),
                               name, IntegerAttr(), Value());
    addBarriers(ring);
    return ring;
  }

  /// Starts `do { ... } while (...)` as all of `role`, inside its body.
  scf::WhileOp beginLoop(Region &role,
                         function_ref<SmallVector<Value>()> getInitial) {
    b.createBlock(&role);
    SmallVector<Value> initial = getInitial();
    auto loop = scf::WhileOp::create(b, ValueRange(initial).getTypes(), initial,
                                     nullptr, nullptr);
    attn_tile::YieldOp::create(b);
    b.setInsertionPointToEnd(loop.getAfterBody());
    scf::YieldOp::create(b, loop.getAfterArguments());
    b.setInsertionPointToEnd(loop.getBeforeBody());
    return loop;
  }

  void buildRole(Region &role, function_ref<void(IRMapping &)> buildPart) {
    beginLoop(role, [] { return SmallVector<Value>(); });
    received = AcquireOp::create(b, messages);
    Value item = GetOp::create(b, received, 0);
    Scalar more = b.wrap(item) < work.getCount();
    auto branch = scf::IfOp::create(b, more);
    ReleaseOp::create(b, messages);
    scf::ConditionOp::create(b, more, ValueRange());
    ownPart = branch.thenBlock();
    b.setInsertionPoint(branch.thenYield());
    IRMapping mapping;
    mapping.map(work.getItem(), item);
    buildPart(mapping);
  }

  /// Whether `value` is known as soon as the item is.
  bool isKnownEarly(Value value) {
    Operation *op = value.getDefiningOp();
    if (llvm::is_contained(work.getBody()->getArguments(), value) ||
        !work.getRegion().isAncestor(value.getParentRegion()))
      return true;
    auto [known, isNew] = early.try_emplace(value, false);
    if (!isNew || !op || !isScalarCode(*op))
      return known->second;
    bool result = llvm::all_of(
        getInputs(op), [&](Value input) { return isKnownEarly(input); });
    return early[value] = result;
  }

  Value receivePostscript(Value value) {
    OpBuilder::InsertionGuard restore(b);
    Operation *user = ownPart->findAncestorOpInBlock(*b.getInsertionPoint());
    b.setInsertionPoint(roles);
    postscript = value;
    postscripts = buildMessageRing(1, "postscripts");
    b.setInsertionPoint(user);
    Value number = GetOp::create(b, AcquireOp::create(b, postscripts), 0);
    ReleaseOp::create(b, postscripts);
    return number;
  }

  /// Makes `value` available to the role that is being built.
  void provide(Value value, IRMapping &mapping) {
    if (mapping.contains(value) ||
        !work.getRegion().isAncestor(value.getParentRegion()))
      return;
    bool isSendable = value.getType().isInteger(32) && isKnownEarly(value) &&
                      !matchPattern(value, m_Constant());
    if (isSendable && value.getDefiningOp<scf::ForOp>() && !postscript &&
        roles.getCompute().isAncestor(ownPart->getParent()))
      return mapping.map(value, receivePostscript(value));
    if (isSendable &&
        (fields.contains(value) || std::ssize(fields) < kMessageFields)) {
      fields.insert(value);
      OpBuilder::InsertionGuard restore(b);
      b.setInsertionPoint(
          ownPart->findAncestorOpInBlock(*b.getInsertionPoint()));
      mapping.map(
          value,
          GetOp::create(b, received, llvm::find(fields, value) - fields.begin())
              .getResult());
      return;
    }
    Operation *op = value.getDefiningOp();
    if (!op || !isMemoryEffectFree(op)) {
      emitError(value.getLoc(),
                "a fill depends on this, which only the computing warps know");
      isValid = false;
      return;
    }
    cloneWithInputs(op, mapping);
  }

  Operation *cloneWithInputs(Operation *op, IRMapping &mapping) {
    for (Value input : getInputs(op))
      provide(input, mapping);
    return b.clone(*op, mapping);
  }

  /// Clones all but the fills, their address code and their widening.
  void cloneComputation(IRMapping &mapping) {
    for (Operation &op : part->without_terminator()) {
      if (isa<FillOp>(op) || isWidening(&op) ||
          (op.getNumResults() != 0 && isKnownEarly(op.getResult(0))))
        continue;
      // The copy is erased with the for_work.
      Operation *trimmed = OpBuilder(&op).clone(op);
      trimmed->walk<WalkOrder::PostOrder, ReverseIterator>(
          [](Operation *inner) {
            if (isa<FillOp>(inner) || isWidening(inner))
              inner->erase();
          });
      eraseDeadOps(trimmed);
      mapping.map(op.getResults(),
                  cloneWithInputs(trimmed, mapping)->getResults());
    }
  }

  /// Clones the selected ops, and the loops and branches around them.
  void cloneSelected(Block *block, Selector isOwn, IRMapping mapping) {
    auto get = [&](Value value) {
      provide(value, mapping);
      return mapping.lookupOrDefault(value);
    };
    for (Operation &op : *block) {
      if (!op.walk([&](Operation *inner) {
               return isOwn(inner) ? WalkResult::interrupt()
                                   : WalkResult::advance();
             }).wasInterrupted())
        continue;
      if (isOwn(&op)) {
        cloneWithInputs(&op, mapping);
      } else if (auto loop = dyn_cast<scf::ForOp>(op)) {
        SmallVector<Value> bounds = {get(loop.getLowerBound()),
                                     get(loop.getUpperBound()),
                                     get(loop.getStep())};
        auto bare = scf::ForOp::create(b, bounds[0], bounds[1], bounds[2]);
        mapping.map(loop.getInductionVar(), bare.getInductionVar());
        b.setInsertionPointToStart(bare.getBody());
        cloneSelected(loop.getBody(), isOwn, mapping);
        b.setInsertionPointAfter(bare);
      } else if (auto branch = dyn_cast<scf::IfOp>(op)) {
        auto bare = scf::IfOp::create(b, get(branch.getCondition()),
                                      branch.elseBlock() != nullptr);
        for (auto [from, to] :
             llvm::zip(branch->getRegions(), bare->getRegions()))
          if (!from.empty()) {
            b.setInsertionPointToStart(&to.front());
            cloneSelected(&from.front(), isOwn, mapping);
          }
        b.setInsertionPointAfter(bare);
      } else {
        op.emitOpError("cannot hold a fill that moves to another warp");
        isValid = false;
      }
    }
  }

  /// The first item is the block's number.
  Value buildNextItem(Scalar previous) {
    Scalar blocks =
        b.wrap(gpu::GridDimOp::create(b, gpu::Dimension::x)).toI32();
    Scalar first = b.wrap(gpu::BlockIdOp::create(b, gpu::Dimension::x)).toI32();
    Value fixed = (previous < 0).select(first, work.getCount());
    if (!work.getCounter())
      return fixed;
    return b.renewIf((previous >= 0) & (blocks < work.getCount()), fixed, [&] {
      return SmallVector<Value>{
          blocks + ClaimOp::create(b, work.getCounter()).getResult()};
    })[0];
  }

  /// The loop carries the item before and, if there are rounds, that item's
  /// next one, or else 0.
  void buildScheduler(Region &role) {
    scf::WhileOp loop = beginLoop(role, [&] {
      SmallVector<Value> initial = {b.i32(-1)};
      if (work.getRound())
        initial.push_back(b.i32(0));
      return initial;
    });
    // Waiting first keeps the block from claiming more than one item ahead.
    Value message = ReserveOp::create(b, messages);
    Scalar previous = b.wrap(loop.getBeforeArguments().front());
    Scalar round = b.wrap(loop.getBeforeArguments().back());
    auto stay = [&] { return SmallVector<Value>{previous}; };
    auto advance = [&] { return SmallVector<Value>{buildNextItem(previous)}; };
    Scalar item = work.getRound() ? b.choose(round > 0, stay, advance).front()
                                  : b.wrap(advance().front());
    IRMapping mapping;
    mapping.map(work.getBody()->getArguments(), ValueRange{item, round});
    auto get = [&](Value value) {
      return recompute(b, value, work.getRegion(), mapping);
    };
    SmallVector<Value> numbers = llvm::map_to_vector(fields, get);
    Scalar isWorthSending =
        guard ? (item >= work.getCount()) | get(guard) : b.i1(true);
    auto branch = scf::IfOp::create(b, isWorthSending);
    SmallVector<Value> next = {item};
    if (work.getRound())
      next.push_back(b.wrap(get(work.getAgain())).select(round + 1, 0));
    scf::ConditionOp::create(b, item < work.getCount(), next);

    b.setInsertionPoint(branch.thenYield());
    for (auto [row, number] : llvm::enumerate(numbers))
      PutOp::create(b, number, message, row);
    PublishOp::create(b, messages);
    if (!postscript)
      return;
    b.enterIf(item < work.getCount());
    Value number = get(postscript);
    PutOp::create(b, number, ReserveOp::create(b, postscripts), 0);
    PublishOp::create(b, postscripts);
  }

  ForWorkOp work;
  attn::ScalarBuilder b;
  /// What the roles divide, and the condition under which it runs, if any.
  Block *part;
  Value guard;

  RolesOp roles;
  RingOp messages, postscripts;
  SetVector<Value> fields;
  Value postscript;
  DenseMap<Value, bool> early;
  bool isValid = true;

  // Of the role that is being built.
  Value received;
  Block *ownPart = nullptr;
};

struct SpecializeWarps : attn_gpu::impl::SpecializeWarpsBase<SpecializeWarps> {
  void runOnOperation() override {
    KernelOp kernel = getOperation();
    if (!kernel.getSchedule().hasRoles())
      return;
    auto work = kernel.getBody()->getOps<ForWorkOp>();
    if (!llvm::hasSingleElement(work)) {
      kernel.emitOpError("needs exactly one for_work to have roles");
      return signalPassFailure();
    }
    if (failed(Specializer(*work.begin())
                   .run(llvm::to_vector(kernel.getBody()->getOps<RingOp>()))))
      signalPassFailure();
  }
};
} // namespace
