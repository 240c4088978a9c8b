//===- StageLoads.cpp - Route tiles through shared memory -----------------===//

#include "attn/Dialect/GPU/Transforms/Passes.h"
#include "attn/Dialect/Tile/Transforms/Utils.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Iterators.h"

#include <numeric>

namespace mlir::attn_gpu {
#define GEN_PASS_DEF_STAGELOADS
#include "attn/Dialect/GPU/Transforms/Passes.h.inc"
} // namespace mlir::attn_gpu

using namespace mlir;
using namespace mlir::attn_gpu;
using namespace mlir::attn_tile;
using attn::ScalarBuilder;

/// Whether `op` widens a format or drops trailing columns, only for right
/// operands. Products do both themselves.
static bool isDoneByDots(Operation *op) {
  auto convert = dyn_cast<ConvertOp>(op);
  auto slice = dyn_cast<SliceOp>(op);
  return (convert
              ? attn::isFormat(convert.getInput().getType().getElementType())
              : slice && slice.getFirst() == 0) &&
         llvm::all_of(op->getUses(), [&](OpOperand &use) {
           auto dot = dyn_cast<DotOp>(use.getOwner());
           return dot && &use == &dot.getRhsMutable() &&
                  !(slice && dot.getTransposed());
         });
}

/// The operand may have become a buffer by now, which `getLhs` would not take.
static Type getLeftElement(DotOp dot) {
  return getOperandElement(dot.getLhsMutable().get());
}

/// Whether `use` takes its tile from shared memory.
static bool isStagedOperand(OpOperand &use, attn::ScheduleAttr schedule) {
  auto dot = dyn_cast<DotOp>(use.getOwner());
  return isa<AsRowOp>(use.getOwner()) ||
         (dot && (&use == &dot.getRhsMutable() ||
                  schedule.getQuery() == attn::Residence::Shared));
}

/// A tensor copy costs much the same whatever its size, so a small box should
/// take one copy, not one for each panel.
static bool shouldInterleave(LoadOp load, attn::ScheduleAttr schedule) {
  auto access = cast<AccessOpInterface>(*load);
  ArrayRef<int64_t> box = load.getBox();
  int64_t rows = access.getRowsPerBox(), columns = access.getCoveredColumns();
  int64_t panel = attn::countElements(BufferType::kLineBytes,
                                      load.getType().getElementType());
  return schedule.getLoad() == attn::LoadKind::Tma && load.getGather() &&
         box.size() > 2 && box[1] == rows && rows <= 32 && rows % 8 == 0 &&
         load.getMemref().getType().getDimSize(1) == rows &&
         columns == load.getType().getDimSize(1) && columns % panel == 0 &&
         columns > panel;
}

/// `cp.async` is fastest if what is adjacent in global memory stays so. Where a
/// row is in several runs, what follows a run there is the next row's.
static int64_t getWidestPanel(AccessOpInterface load) {
  if (!load.getTransposed() && load.getColumnDims() == 1)
    return BufferType::kLineBytes;
  int64_t run = attn::countBytes(
      load.getTransposed() ? load.getAdjacentRows() : load.getAdjacentColumns(),
      load.getTileType().getElementType());
  return std::max(std::gcd(run, BufferType::kLineBytes), kVectorBytes);
}

/// A tensor copy takes as long for a narrow row of a panel as for a wide one,
/// and longer if that straddles sectors. A padded buffer has wider panels.
static BufferType getBufferType(LoadOp load, attn::ScheduleAttr schedule) {
  constexpr int64_t kLine = BufferType::kLineBytes, kHalf = kLine / 2,
                    kSector = 32;
  RankedTensorType tile = load.getType();
  if (load.getPacked())
    return BufferType::get(tile, /*interleaved=*/false, kLine, /*padded=*/false,
                           load.getPacking());
  Type element = tile.getElementType();
  int64_t bytes = attn::countBytes(tile.getDimSize(1), element);
  bool straddles =
      attn::countBytes(cast<AccessOpInterface>(*load).getCoveredColumns(),
                       element) %
          kSector !=
      0;
  if (schedule.getLoad() != attn::LoadKind::Tma ||
      attn::getBits(element) != 16 || bytes <= kHalf ||
      bytes % (straddles ? kLine : kHalf) == 0)
    return BufferType::get(tile, shouldInterleave(load, schedule),
                           getWidestPanel(load));
  // Half lines leave room for more keys in large tiles.
  bool takesLines = straddles || bytes < 2 * kLine || bytes % kLine > kHalf;
  return BufferType::get(tile, /*interleaved=*/false,
                         takesLines ? kLine : kHalf, /*padded=*/true);
}

/// The block at whose start the rings of `op`'s team are made. A team that
/// fills its own starts each round of an item with new ones.
static Block *getTeamEntry(Operation *op) {
  if (getTeamCount(op) > 1)
    return &op->getParentOfType<ForkOp>().getBody().front();
  auto kernel = op->getParentOfType<KernelOp>();
  auto work = op->getParentOfType<ForWorkOp>();
  return work && work.getRound() && !kernel.getSchedule().hasRoles()
             ? work.getBody()
             : kernel.getBody();
}

/// Loads that are alike but for their place, as in the parts of a rotated loop,
/// share a ring.
static bool areAlike(LoadOp a, LoadOp b) {
  return a.getMemref() == b.getMemref() && a.getBox() == b.getBox() &&
         a.getType() == b.getType() && a.getPacking() == b.getPacking() &&
         a->getBlock() != b->getBlock() && getTeamEntry(a) == getTeamEntry(b) &&
         a->getParentOfType<scf::IfOp>() == b->getParentOfType<scf::IfOp>() &&
         (*a->user_begin())->getBlock() == a->getBlock() &&
         (*b->user_begin())->getBlock() == b->getBlock();
}

/// Whether `load` takes over the ring of `earlier` ones, from a loop of their
/// own. The allocator cannot let rings between roles share their memory.
static bool follows(LoadOp load, ArrayRef<LoadOp> earlier) {
  auto loop = dyn_cast<scf::ForOp>(load->getParentOp());
  return loop && llvm::all_of(earlier, [&](LoadOp other) {
           auto before = dyn_cast<scf::ForOp>(other->getParentOp());
           return other.getType() == load.getType() && before &&
                  before != loop && before->getBlock() == loop->getBlock();
         });
}

/// The type that `load` must be widened to in shared memory, if any.
static Type getWideType(LoadOp load, attn::ScheduleAttr schedule) {
  auto dot = dyn_cast<DotOp>(*load->user_begin());
  if (!dot || schedule.getWiden() == 0 ||
      (load.getType().getElementType() == getLeftElement(dot) &&
       !load.getPacked()))
    return {};
  return getLeftElement(dot);
}

/// Moves the next tile of one ring into the other.
static void buildWidening(ScalarBuilder &b, Value from, Value to) {
  Value bytes = AcquireOp::create(b, from);
  WidenOp::create(b, bytes, ReserveOp::create(b, to));
  auto publish = PublishOp::create(b, to);
  auto release = ReleaseOp::create(b, from);
  // The refill of an only buffer cannot wait for the fence that publishing
  // takes.
  if (cast<RingType>(from.getType()).getSize() == 1)
    release->moveBefore(publish);
}

static LogicalResult verifyFitsBuffer(LoadOp load) {
  RankedTensorType tile = load.getType();
  return BufferType::verify(
      [&] { return load.emitOpError("cannot be staged: "); },
      tile.getDimSize(0), tile.getDimSize(1), tile.getElementType(),
      /*interleaved=*/false, BufferType::kLineBytes, /*padded=*/false,
      load.getPacking());
}

static void stage(ArrayRef<LoadOp> loads, attn::ScheduleAttr schedule,
                  SmallVectorImpl<AcquireOp> &acquires) {
  LoadOp first = loads.front();
  bool repeats = llvm::any_of(loads, [](LoadOp load) {
    return load->getParentOfType<scf::ForOp>() != nullptr;
  });
  ScalarBuilder b(first);
  b.setInsertionPoint(getTeamEntry(first)->findAncestorOpInBlock(*first));
  auto buildRing = [&](int64_t size, BufferType buffer,
                       StringRef suffix = "") -> Value {
    return RingOp::create(b, RingType::get(b.getContext(), size, buffer),
                          attn::describeBuffer(first.getMemref()) +
                              suffix.str(),
                          /*offset=*/IntegerAttr(), /*barriers=*/Value());
  };
  int64_t depth = repeats ? schedule.getDepth() : schedule.getQueryDepth();
  Type wide = getWideType(first, schedule);
  Value ring = buildRing(wide ? schedule.getWiden() : depth,
                         getBufferType(first, schedule));
  Value used =
      wide ? buildRing(depth, BufferType::get(first.getType().clone(wide)),
                       " widened")
           : ring;
  for (LoadOp load : loads) {
    b.setInsertionPoint(load);
    FillOp::create(b, ring, cast<AccessOpInterface>(*load).getAccess());
    if (wide)
      buildWidening(b, ring, used);
    load.replaceAllUsesWith(
        acquires.emplace_back(AcquireOp::create(b, used)).getResult());
    load.erase();
  }
}

static LogicalResult replaceDot(DotOp dot, attn::MmaKind kind) {
  Value lhs = dot.getLhsMutable().get(), rhs = dot.getRhsMutable().get();
  if (!isa<BufferType>(rhs.getType()))
    return dot.emitOpError("needs its right operand straight from a load that "
                           "only dots use");
  ScalarBuilder b(dot);
  Value result;
  if (getLeftElement(dot).isF32())
    result = FmaOp::create(b, lhs, rhs, dot.getAcc(), dot.getTransposed());
  else if (kind == attn::MmaKind::Wgmma)
    result = AwaitOp::create(
        b, MmaAsyncOp::create(b, lhs, rhs, dot.getAcc(), dot.getTransposed()));
  else
    result = MmaOp::create(b, lhs, rhs, dot.getAcc(), dot.getTransposed());
  dot.replaceAllUsesWith(result);
  dot.erase();
  return success();
}

static LogicalResult replaceAsRow(AsRowOp op) {
  Value column = op.getInputMutable().get();
  if (column.getDefiningOp<MapOp>())
    return success();
  if (!isa<BufferType>(column.getType()))
    return op.emitOpError(
        "needs its input straight from a load that has no other kind of use");
  ScalarBuilder b(op);
  op.replaceAllUsesWith(ReadOp::create(b, op.getType(), column).getResult());
  op.erase();
  return success();
}

/// Moves `await` down to the first use of its result. It does not pass a
/// conversion, whose result may need the registers that the product still
/// reads.
static void delay(AwaitOp await) {
  Operation *next = await->getNextNode();
  while (!isa<ConvertOp>(next) && !next->hasTrait<OpTrait::IsTerminator>() &&
         !getInputs(next).contains(await.getResult()))
    next = next->getNextNode();
  await->moveBefore(next);
}

static void releaseAfterLastUse(AcquireOp acquire) {
  Operation *last = acquire;
  for (Operation *user : acquire->getUsers()) {
    if (isa<MmaAsyncOp>(user))
      user = *user->user_begin();
    Operation *outer = acquire->getBlock()->findAncestorOpInBlock(*user);
    last = last->isBeforeInBlock(outer) ? outer : last;
  }
  ScalarBuilder b(acquire);
  b.setInsertionPointAfter(last);
  ReleaseOp::create(b, acquire.getRing());
}

/// Combines the results of some slices, as a tree to keep the chain short.
static SmallVector<Value> combineSlices(ScalarBuilder &b, ForkOp fork,
                                        ValueRange stacks, int64_t first,
                                        int64_t count) {
  SmallVector<Value> tiles;
  if (count == 1) {
    for (auto [stack, type] : llvm::zip(stacks, fork.getResultTypes()))
      tiles.push_back(
          ReadOp::create(b, type, PickOp::create(b, stack, b.i32(first))));
    return tiles;
  }
  tiles = combineSlices(b, fork, stacks, first, count / 2);
  tiles.append(
      combineSlices(b, fork, stacks, first + count / 2, count - count / 2));
  Block &combine = fork.getCombine().front();
  IRMapping mapping;
  mapping.map(combine.getArguments(), tiles);
  for (Operation &op : combine.without_terminator())
    b.clone(op, mapping);
  return llvm::map_to_vector(
      combine.getTerminator()->getOperands(),
      [&](Value tile) { return mapping.lookupOrDefault(tile); });
}

/// Lets the slices leave their results in scratch, for the block to combine.
static void stageResults(ForkOp fork) {
  if (fork.getNumResults() == 0)
    return;
  int64_t slices = fork.getSlicesAttr().getInt();
  ScalarBuilder b(fork);
  SmallVector<Value> stacks;
  for (Type type : fork.getResultTypes())
    stacks.push_back(ScratchOp::create(
        b,
        StackType::get(b.getContext(), slices,
                       BufferType::get(cast<ShapedType>(type))),
        "slice results", IntegerAttr()));
  auto bare = ForkOp::create(b, TypeRange(), slices);
  bare.getBody().takeBody(fork.getBody());
  fork.replaceAllUsesWith(combineSlices(b, fork, stacks, 0, slices));
  fork.erase();

  Operation *yield = bare.getBody().front().getTerminator();
  b.setInsertionPoint(yield);
  for (auto [tile, stack] : llvm::zip(yield->getOperands(), stacks))
    WriteOp::create(b, tile, PickOp::create(b, stack, bare.getSlice()));
  yield->setOperands({});
}

/// Gives each tile an inbox, to which all blocks send.
static void stageExchange(ExchangeOp exchange) {
  auto kernel = exchange->getParentOfType<KernelOp>();
  MLIRContext *context = kernel.getContext();
  ScalarBuilder b(exchange);
  b.setInsertionPointToStart(kernel.getBody());
  auto allocate = [&](int64_t size, BufferType buffer, StringRef name) {
    return ScratchOp::create(b, StackType::get(context, size, buffer), name,
                             IntegerAttr());
  };
  auto tiles = static_cast<int64_t>(exchange.getTiles().size());
  SmallVector<Value> inboxes;
  for (Value share : exchange.getResults().take_front(tiles))
    inboxes.push_back(
        allocate(kernel.getSchedule().getCluster(),
                 BufferType::get(cast<ShapedType>(share.getType())), "inbox"));
  Value signals = allocate(1, getBarrierType(context), "barriers");
  Value signal = PickOp::create(b, signals, b.i32(0));

  b.setInsertionPoint(exchange);
  SendOp::create(b, exchange.getTiles(), inboxes, signal);
  for (OpResult share : exchange.getResults()) {
    int64_t number = share.getResultNumber();
    Value buffer =
        PickOp::create(b, inboxes[number % tiles], b.i32(number / tiles));
    share.replaceAllUsesWith(ReadOp::create(b, share.getType(), buffer));
  }
  exchange.erase();
}

namespace {
struct StageLoads : attn_gpu::impl::StageLoadsBase<StageLoads> {
  void runOnOperation() override {
    KernelOp kernel = getOperation();
    attn::ScheduleAttr schedule = kernel.getSchedule();
    kernel.walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
      if (!isDoneByDots(op))
        return;
      op->replaceAllUsesWith(op->getOperands());
      op->erase();
    });
    SmallVector<SmallVector<LoadOp>> groups;
    kernel.walk([&](LoadOp load) {
      if (load->use_empty() ||
          !llvm::all_of(load->getUses(), [&](OpOperand &use) {
            return isStagedOperand(use, schedule);
          }))
        return;
      auto *group = llvm::find_if(groups, [&](ArrayRef<LoadOp> loads) {
        return schedule.getOverlap()
                   ? areAlike(loads.front(), load)
                   : schedule.getLoad() == attn::LoadKind::Gather &&
                         follows(load, loads);
      });
      (group == groups.end() ? groups.emplace_back() : *group).push_back(load);
    });
    SmallVector<AcquireOp> acquires;
    for (ArrayRef<LoadOp> loads : groups) {
      if (failed(verifyFitsBuffer(loads.front())))
        return signalPassFailure();
      stage(loads, schedule, acquires);
    }

    if (kernel
            .walk([&](DotOp dot) {
              return WalkResult(replaceDot(dot, schedule.getMma()));
            })
            .wasInterrupted() ||
        kernel.walk([](AsRowOp op) { return WalkResult(replaceAsRow(op)); })
            .wasInterrupted())
      return signalPassFailure();
    SmallVector<AwaitOp> awaits;
    kernel.walk([&](AwaitOp await) { awaits.push_back(await); });
    llvm::for_each(awaits, delay);
    llvm::for_each(acquires, releaseAfterLastUse);
    kernel.walk(stageResults);
    kernel.walk(stageExchange);
  }
};
} // namespace
