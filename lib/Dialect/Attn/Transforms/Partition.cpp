//===- Partition.cpp - Split the keys among work items --------------------===//

#include "attn/Analysis/WorkDivision.h"
#include "attn/Dialect/Attn/Transforms/Passes.h"
#include "attn/Scheduling/Splits.h"

namespace mlir::attn {
#define GEN_PASS_DEF_PARTITION
#include "attn/Dialect/Attn/Transforms/Passes.h.inc"
} // namespace mlir::attn

using namespace mlir;
using namespace mlir::attn;

/// Replaces `op` by one that writes `parts` partial results for each of
/// `tokens`, and by the merges that follow if there are any.
static void replace(ScalarBuilder &b, AttentionOpInterface op, Value tokens,
                    Value parts, Value split, Scalar hasParts) {
  auto allocate = [&](ArrayRef<int64_t> shape) -> Value {
    return memref::AllocOp::create(b, MemRefType::get(shape, b.getF32Type()),
                                   ValueRange{tokens, parts});
  };
  constexpr int64_t kDynamic = ShapedType::kDynamic;
  Value out = allocate(
      {kDynamic, op.getHeads(), kDynamic, op.getValues().getType().getDim()});
  // In one number, a large maximum would absorb the logarithm of the sum.
  Value max = allocate({kDynamic, op.getHeads(), kDynamic});
  Value sum = allocate({kDynamic, op.getHeads(), kDynamic});
  auto partial = PartialOp::create(
      b, op.getQuery(), op.getQueryStarts(), op.getTokens(), op.getLongest(),
      op->getAttrOfType<SubsetAttr>("subset"), op.getFewKeys(), op.getUnless(),
      op.getKeys(), op.getValues(), op.getScale(), op.getCausal(),
      op.getWindow(), op.getInvariant(), op.getSinks(), op.getKvHeads(),
      /*ifIrregular=*/false, op.getPrefixes(), op.getPrefixResults(),
      /*partition_size=*/IntegerAttr(), split, out, /*lse=*/Value(), max, sum,
      op.getOut(), op.getLse(), op.getKeyLse(), op.getKeyMax(),
      op.getScheduleAttr());
  for (auto [to, from] : llvm::zip(partial->getRegions(), op->getRegions()))
    to.takeBody(from);

  for (auto [condition, isWide] : chooseMerges(b, op)) {
    OpBuilder inside =
        scf::IfOp::create(b, hasParts & condition).getThenBodyBuilder();
    MergeOp::create(inside, op.getLoc(), out,
                    split ? Value() : op.getQueryStarts(), /*partLse=*/Value(),
                    max, sum, split, isWide, op.getSinks(), op.getOut(),
                    op.getLse(), op.getKeyLse(), op.getKeyMax());
  }
  op.erase();
}

static void partition(AttentionOpInterface op) {
  if (!shouldSplit(op))
    return;
  ScalarBuilder b(op);
  if (isSplitEvenly(op)) {
    Scalar partitions = countEvenPartitions(b, op);
    Scalar tokens = (partitions > 1).select(b.dim(op.getQuery(), 0), 0);
    return replace(b, op, tokens, partitions, /*split=*/Value(), tokens > 0);
  }
  SplitOp split = splitDecodes(b, op);
  Scalar sequences = op.countSequences(b), even = b.wrap(split.getEven());
  Scalar perGroup =
      countParts(sequences.clamp(1, SplitOp::kGroup), b.wrap(split.getExtra()));
  Scalar parts =
      (even > 0).select((even > 1).select(sequences * even, 0),
                        sequences.ceilDiv(SplitOp::kGroup) * perGroup);
  replace(b, op, b.index(static_cast<int64_t>(op.getTokens())), parts, split,
          parts > 0);
}

namespace {
struct Partition : attn::impl::PartitionBase<Partition> {
  void runOnOperation() override { getOperation().walk(partition); }
};
} // namespace
