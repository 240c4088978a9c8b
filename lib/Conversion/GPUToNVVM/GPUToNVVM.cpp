//===- GPUToNVVM.cpp - From kernels on tiles to code for one thread -------===//

#include "Patterns.h"
#include "attn/Conversion/Passes.h"
#include "attn/Dialect/GPU/Transforms/Preconditions.h"
#include "attn/Dialect/Tile/Transforms/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/Transforms/Patterns.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/LoopInvariantCodeMotionUtils.h"

namespace mlir::attn {
#define GEN_PASS_DEF_GPUTONVVM
#include "attn/Conversion/Passes.h.inc"
} // namespace mlir::attn

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn_tile;

/// Whether threads can fold `from` onto `to` without shared memory.
static bool canReduce(const Axis &from, const Axis &to) {
  if (from.extent == to.extent)
    return true;
  return from.parts == 1 && from.extent % from.getPeriod() == 0 &&
         (to.extent == 1 ? from.warps == 1 : to.extent % to.getPeriod() == 0);
}

static LogicalResult checkPacking(Operation *op) {
  if (!isa<attn_gpu::CopyOp, attn_gpu::BulkCopyOp>(op))
    return success();
  auto access = cast<AccessOpInterface>(op);
  RecordAttr record = access.getRecordAttr();
  FieldAttr packing =
      cast<attn_gpu::BufferType>(op->getOperand(0).getType()).getPacking();
  if (!packing && record && isa<attn_gpu::BulkCopyOp>(op))
    return op->emitOpError("cannot unpack records");
  if (packing && (!record || packing != record.getBlocks(access.getMemref(),
                                                         access.getTail())))
    return op->emitOpError("needs the records that its buffer packs");
  return success();
}

static LogicalResult checkSupport(Operation *op) {
  for (Type type : op->getResultTypes()) {
    auto tile = dyn_cast<RankedTensorType>(type);
    if (tile && !attn_gpu::getLayout(tile))
      return op->emitOpError("gives a tile without a layout");
    if (!tile)
      continue;
    Distribution held(tile);
    unsigned bits = tile.getElementTypeBitWidth();
    if (held.packing > 1 && tile.getDimSize(1) % 8 != 0)
      return op->emitOpError()
             << "gives a " << bits
             << "-bit tile whose columns are no multiple of 8";
    if (bits == 8 && held.columns.vector < held.packing)
      return op->emitOpError(
          "gives an 8-bit tile in a layout that splits its registers");
  }
  if (auto convert = dyn_cast<ConvertOp>(op);
      convert && attn_gpu::getLayout(convert.getType()).getKind() ==
                     attn_gpu::LayoutKind::Transposed)
    return op->emitOpError("cannot widen into a transposed layout");
  if (isa<SliceOp, ConcatOp>(op) &&
      Distribution(op->getResultTypes().front()).columns.getPeriod() > 8)
    return op->emitOpError("would move columns between threads in this layout");
  if (failed(checkPacking(op)))
    return failure();
  if (auto access = dyn_cast<AccessOpInterface>(op);
      access && access.getRecordAttr() &&
      !isa<attn_gpu::CopyOp, attn_gpu::BulkCopyOp, attn_gpu::PrefetchOp>(op))
    return op->emitOpError(
        "can bring records only to the right operand of a dot");
  if (auto copy = dyn_cast<attn_gpu::CopyOp>(op);
      copy && copy.getBarrier() && !(copy.getRecord() && copy.getParity()))
    return op->emitOpError("can wait only for records, and needs a parity");
  if (auto copy = dyn_cast<attn_gpu::BulkCopyOp>(op); copy && !copy.getMap())
    return op->emitOpError("has no map; run attn-describe-tensors first");
  if (auto map = dyn_cast<MapOp>(op))
    for (Type input : map.getInputs().getTypes())
      if (!Distribution(input).rows.isArrangedLike(
              Distribution(map.getType()).rows))
        return op->emitOpError("inputs and result must hold their rows alike");
  if (auto reduce = dyn_cast<ReduceOp>(op)) {
    Distribution from(reduce.getInput().getType()), to(reduce.getType());
    if (!canReduce(from.rows, to.rows) || !canReduce(from.columns, to.columns))
      return op->emitOpError("cannot be done within a warp in this layout");
  }
  return success();
}

/// Blocks and warps are the parallelism that for_work and fork stand for.
static void dissolveParallelOps(KernelOp kernel, const KernelFrame &frame) {
  IRRewriter rewriter(kernel);
  // Gives what the body yields, if anything.
  auto inlineBody = [&](Operation *op, ScalarBuilder &b, ValueRange arguments) {
    Block *body = &op->getRegion(0).front();
    Operation *yield = body->getTerminator();
    rewriter.inlineBlockBefore(body, b.getInsertionBlock(),
                               b.getInsertionPoint(), arguments);
    Value yielded = yield->getNumOperands() ? yield->getOperand(0) : Value();
    rewriter.eraseOp(yield);
    return yielded;
  };
  kernel.walk([&](ForkOp fork) {
    ScalarBuilder b(fork);
    inlineBody(fork, b, frame.getWarp());
    fork.erase();
  });

  kernel.walk([&](ForWorkOp work) {
    ScalarBuilder b(work);
    Scalar block = frame.getBlock(b);
    b.enterIf(block < work.getCount());
    if (work.getRound())
      b.repeat(
          [&](Value round) { return inlineBody(work, b, {block, round}); });
    else
      inlineBody(work, b, block);
    work.erase();
  });
}

static LogicalResult distributeTiles(KernelOp kernel,
                                     const KernelFrame &frame) {
  MLIRContext *context = kernel.getContext();
  Type i32 = IntegerType::get(context, 32);
  TypeConverter types;
  types.addConversion([](Type type) { return type; });
  types.addConversion([&](attn_gpu::BufferType) { return i32; });
  types.addConversion([&](attn_gpu::StackType) { return i32; });
  types.addConversion(
      [&](RankedTensorType type, SmallVectorImpl<Type> &results) {
        Distribution tile(type);
        results.append(tile.getRegisterCount(),
                       tile.packing > 1 ? i32 : type.getElementType());
        return success();
      });

  types.addConversion(
      [&](attn_gpu::PendingType type, SmallVectorImpl<Type> &results) {
        return types.convertType(type.getTile(), results);
      });

  ConversionTarget target(*context);
  target.addIllegalDialect<AttnTileDialect, attn_gpu::AttnGPUDialect>();
  target.addLegalOp<KernelOp, FetchOp, JoinOp, attn_tile::YieldOp,
                    attn_gpu::RolesOp>();
  target.markUnknownOpDynamicallyLegal([](Operation *) { return true; });

  RewritePatternSet patterns(context);
  scf::populateSCFStructuralTypeConversionsAndLegality(types, patterns, target);
  Lowerings lowerings(patterns, types, frame);
  addElementwiseLowerings(lowerings);
  addMapLowering(lowerings);
  addGlobalMemoryLowerings(lowerings);
  addAsyncCopyLowering(lowerings);
  addSharedMemoryLowerings(lowerings);
  addMmaLowerings(lowerings);
  addFmaLowerings(lowerings);
  addWgmmaLowerings(lowerings);
  addRoleLowerings(lowerings);
  addBulkCopyLowering(lowerings);
  addWidenLowering(lowerings);
  return applyPartialConversion(kernel, target, std::move(patterns));
}

/// LLVM would sink what a speculation hopes for to behind its vote, where no
/// other instruction hides the latency.
static void keepBeforeVote(scf::IfOp branch) {
  auto vote = branch.getCondition().getDefiningOp<NVVM::VoteSyncOp>();
  if (!vote || !branch.elseBlock())
    return;
  ScalarBuilder b(vote);
  for (OpOperand &hope : branch.elseYield()->getOpOperands()) {
    Operation *source = hope.get().getDefiningOp();
    if (source && source->hasOneUse() && isMemoryEffectFree(source) &&
        source->getBlock() == vote->getBlock() &&
        source->isBeforeInBlock(vote) && hope.get().getType().isInteger(32))
      hope.set(ptx::pin(b, hope.get()).front());
  }
}

static LogicalResult lowerKernel(KernelOp kernel, const Chip &chip) {
  if (failed(verifyParameters(kernel)) ||
      failed(attn_gpu::verifyAllocated(kernel)) ||
      kernel.walk([](Operation *op) { return WalkResult(checkSupport(op)); })
          .wasInterrupted())
    return failure();
  makeJoinExplicit(kernel);
  KernelFrame frame(kernel, chip);
  frame.lowerIds();
  if (failed(lowerBarriers(kernel, frame)))
    return failure();
  expandMasks(kernel);
  kernel.walk(expandScan);
  dissolveParallelOps(kernel, frame);
  if (failed(distributeTiles(kernel, frame)))
    return failure();

  kernel.walk([&](attn_gpu::RolesOp roles) { dissolveRoles(roles, frame); });

  // Fetches are still pure here, so a score's can be shared and hoisted.
  IRRewriter rewriter(kernel);
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, kernel);
  eraseDeadOps(kernel);
  // What left the loop over work items would hold registers all the time.
  kernel.walk([](scf::ForOp loop) { moveLoopInvariantCode(loop); });
  frame.readParameters();
  lowerScalarOps(kernel, frame);
  lowerJoins(kernel, frame);
  // Only a schedule with early exponentials has the registers for this.
  if (kernel.getSchedule().getEarly() != 0)
    kernel.walk(keepBeforeVote);

  for (Value argument : kernel.getArguments().drop_back())
    if (!argument.use_empty())
      return argument.user_begin()->emitOpError(
          "cannot use a buffer in a kernel");
  frame.finish();
  return success();
}

namespace {
struct GPUToNVVM : attn::impl::GPUToNVVMBase<GPUToNVVM> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    FailureOr<TargetAttr> target = TargetAttr::lookup(module);
    if (failed(target))
      return signalPassFailure();
    for (auto &[kernel, launches] : getLaunches(module))
      for (LaunchOp launch : launches) {
        ScalarBuilder b(launch);
        Scalar blocks = b.wrap(launch.getBlocks());
        if (int64_t items = kernel.getSchedule().getItems(); items > 1)
          blocks = blocks.ceilDiv(items);
        if (int64_t cluster = kernel.getSchedule().getCluster(); cluster > 1)
          blocks = blocks * cluster;
        launch.getBlocksMutable().assign(blocks);
      }
    for (KernelOp kernel :
         llvm::make_early_inc_range(module.getOps<KernelOp>()))
      if (failed(lowerKernel(kernel, target->getChipInfo())))
        return signalPassFailure();
    module.walk([](LaunchOp launch) {
      StringAttr name = launch.getKernel().getLeafReference();
      launch.setKernelAttr(
          SymbolRefAttr::get(name, FlatSymbolRefAttr::get(name)));
    });
  }
};
} // namespace
