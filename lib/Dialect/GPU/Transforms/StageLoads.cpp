//===- StageLoads.cpp - Route tiles through shared memory -----------------===//

#include "attn/Dialect/GPU/IR/GPU.h"
#include "attn/Dialect/GPU/Transforms/Passes.h"
#include "attn/Support/Scalar.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::attn_gpu {
#define GEN_PASS_DEF_STAGELOADS
#include "attn/Dialect/GPU/Transforms/Passes.h.inc"
} // namespace mlir::attn_gpu

using namespace mlir;
using namespace mlir::attn_gpu;
using namespace mlir::attn_tile;
using attn::ScalarBuilder;

/// Whether `use` is an operand of a dot that waits in shared memory.
static bool isStagedOperand(OpOperand &use, attn::ScheduleAttr schedule) {
  auto dot = dyn_cast<DotOp>(use.getOwner());
  return dot && (&use == &dot.getRhsMutable() ||
                 schedule.getQuery() == attn::Residence::Shared);
}

/// The op of the load's own block within which its tile is last used.
static Operation *findLastUse(LoadOp load) {
  Operation *last = load;
  for (Operation *user : load->getUsers())
    if (Operation *outer = load->getBlock()->findAncestorOpInBlock(*user);
        last->isBeforeInBlock(outer))
      last = outer;
  return last;
}

static void stage(LoadOp load, attn::ScheduleAttr schedule) {
  Operation *outermost = load;
  while (isa<scf::ForOp>(outermost->getParentOp()))
    outermost = outermost->getParentOp();
  int64_t depth = outermost == load ? 1 : schedule.getDepth();

  ScalarBuilder b(load);
  b.setInsertionPoint(outermost);
  auto type =
      RingType::get(b.getContext(), depth, BufferType::get(load.getType()));
  Value ring = RingOp::create(b, type, attn::describeBuffer(load.getMemref()),
                              IntegerAttr());
  b.setInsertionPoint(load);
  FillOp::create(b, ring, load.getMemref(), load.getIndices(), load.getGather(),
                 load.getBox(), load.getRowBegin(), load.getRowEnd(),
                 /*condition=*/Value());
  Value buffer = AcquireOp::create(b, ring);
  b.setInsertionPointAfter(findLastUse(load));
  ReleaseOp::create(b, ring);
  load.replaceAllUsesWith(buffer);
  load.erase();
}

static LogicalResult replaceDot(DotOp dot) {
  Value lhs = dot.getLhsMutable().get(), rhs = dot.getRhsMutable().get();
  if (!isa<BufferType>(rhs.getType()))
    return dot.emitOpError("needs its right operand straight from a load that "
                           "only dots use");
  ScalarBuilder b(dot);
  dot.replaceAllUsesWith(
      MmaOp::create(b, lhs, rhs, dot.getAcc(), dot.getTransposed())
          .getResult());
  dot.erase();
  return success();
}

/// Combines the results of some slices, as a tree to keep the chain short.
static SmallVector<Value> combineSlices(ScalarBuilder &b, ForkOp fork,
                                        ValueRange stacks, int64_t first,
                                        int64_t count) {
  SmallVector<Value> tiles;
  if (count == 1) {
    for (auto [stack, type] : llvm::zip(stacks, fork.getResultTypes()))
      tiles.push_back(
          ReadOp::create(b, type, SlotOp::create(b, stack, b.i32(first))));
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
    WriteOp::create(b, tile, SlotOp::create(b, stack, bare.getSlice()));
  yield->setOperands({});
}

namespace {
struct StageLoads : attn_gpu::impl::StageLoadsBase<StageLoads> {
  void runOnOperation() override {
    KernelOp kernel = getOperation();
    attn::ScheduleAttr schedule = kernel.getSchedule();
    kernel.walk([&](LoadOp load) {
      if (!load->use_empty() &&
          llvm::all_of(load->getUses(), [&](OpOperand &use) {
            return isStagedOperand(use, schedule);
          }))
        stage(load, schedule);
    });
    if (kernel.walk([](DotOp dot) { return WalkResult(replaceDot(dot)); })
            .wasInterrupted())
      return signalPassFailure();
    kernel.walk(stageResults);
  }
};
} // namespace
