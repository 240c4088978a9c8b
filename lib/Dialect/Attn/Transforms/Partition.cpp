//===- Partition.cpp - Split the keys among work items --------------------===//

#include "attn/Analysis/WorkDivision.h"
#include "attn/Dialect/Attn/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::attn {
#define GEN_PASS_DEF_PARTITION
#include "attn/Dialect/Attn/Transforms/Passes.h.inc"
} // namespace mlir::attn

using namespace mlir;
using namespace mlir::attn;

/// As many partitions as fill the device once, while each warp has a tile.
static Scalar countPartitions(ScalarBuilder &b, AttentionOpInterface op) {
  WorkDivision work(op);
  ScheduleAttr schedule = op.getScheduleAttr();
  Scalar items = (work.countTokenTiles(b) * work.headTiles).max(1);
  Scalar useful = work.getKeyCapacity(b).ceilDiv(schedule.getTile().columns *
                                                 schedule.getKvWarps());
  return (b.wrap(ProcessorsOp::create(b, b.getIndexType())) / items)
      .min(useful)
      .max(1);
}

static void buildSplitForm(ScalarBuilder &b, AttentionOpInterface op,
                           Value partitions) {
  Value tokens = b.dim(op.getQuery(), 0);
  auto allocate = [&](ArrayRef<int64_t> shape) -> Value {
    return memref::AllocOp::create(b, MemRefType::get(shape, b.getF32Type()),
                                   ValueRange{tokens, partitions});
  };
  constexpr int64_t kDynamic = ShapedType::kDynamic;
  Value parts = allocate(
      {kDynamic, op.getHeads(), kDynamic, op.getValues().getType().getDim()});
  Value lse = allocate({kDynamic, op.getHeads(), kDynamic});

  auto partial = PartialOp::create(
      b, op.getQuery(), op.getTokens(), op.getQueryStarts(), op.getKeys(),
      op.getValues(), op.getScale(), op.getCausal(), op.getWindow(),
      /*partition_size=*/IntegerAttr(), parts, lse, /*max=*/Value(),
      /*sum=*/Value(), op.getScheduleAttr());
  IRMapping mapping;
  op.getScore().cloneInto(&partial.getScore(), mapping);
  op.getMask().cloneInto(&partial.getMask(), mapping);
  MergeOp::create(b, parts, op.getQueryStarts(), lse, /*max=*/Value(),
                  /*sum=*/Value(), op.getOut(), op.getLse());
}

static void partition(AttentionOpInterface op) {
  ScheduleAttr schedule = op.getScheduleAttr();
  if (isa<PartialOp>(op) || !schedule || schedule.getSplits() == 1)
    return;
  ScalarBuilder b(op);
  if (schedule.getSplits() != kAutoSplits) {
    buildSplitForm(b, op, b.index(schedule.getSplits()));
    op.erase();
    return;
  }
  Scalar partitions = countPartitions(b, op);
  auto branch = scf::IfOp::create(b, partitions > 1, /*withElseRegion=*/true);
  b.setInsertionPoint(branch.thenYield());
  buildSplitForm(b, op, partitions);

  Schedule unsplit = schedule.getFields();
  unsplit.splits = 1;
  op.setScheduleAttr(ScheduleAttr::get(op.getContext(), unsplit));
  op->moveBefore(branch.elseYield());
}

namespace {
struct Partition : attn::impl::PartitionBase<Partition> {
  void runOnOperation() override { getOperation().walk(partition); }
};
} // namespace
