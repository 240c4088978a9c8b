//===- SharePrefixes.cpp - Attend once to what sequences share ------------===//

#include "attn/Dialect/Attn/Transforms/Passes.h"
#include "attn/Scheduling/Prefixes.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::attn {
#define GEN_PASS_DEF_SHAREPREFIXES
#include "attn/Dialect/Attn/Transforms/Passes.h.inc"
} // namespace mlir::attn

using namespace mlir;
using namespace mlir::attn;

static void share(AttentionOpInterface op, const Chip &chip) {
  if (!op.getPrefixes() || !op.getPrefixResults().empty() ||
      !canSharePrefixes(op))
    return;
  ScalarBuilder b(op);
  Scalar repays = mayRepaySharing(b, op, chip);
  Value rows = repays.select(PrefixDivision(op).countResultRows(b), 0);
  auto allocate = [&](ArrayRef<int64_t> shape) -> Value {
    return memref::AllocOp::create(b, MemRefType::get(shape, b.getF32Type()),
                                   rows);
  };
  constexpr int64_t kDynamic = ShapedType::kDynamic;
  Value parts =
      allocate({kDynamic, op.getHeads(), 1, op.getValues().getType().getDim()});
  Value max = allocate({kDynamic, op.getHeads(), 1});
  Value sum = allocate({kDynamic, op.getHeads(), 1});
  op.getPrefixResultsMutable().assign({parts, max, sum});

  // A prefix ends before the first of its queries, so no mask touches it.
  b.enterIf(repays);
  auto partial = PartialOp::create(
      b, op.getQuery(), /*starts=*/Value(), /*tokens=*/1, /*longest=*/Value(),
      SubsetAttr::get(b.getContext(), Subset::Prefixes),
      /*fewKeys=*/b.index(-1), /*unless=*/Value(), op.getKeys(), op.getValues(),
      op.getScale(),
      /*causal=*/false, /*window=*/ValueRange(), /*invariant=*/false,
      /*sinks=*/Value(), /*kvHeads=*/Value(), /*ifIrregular=*/false,
      op.getPrefixes(), /*prefixResults=*/ValueRange(),
      /*partition_size=*/IntegerAttr(), /*split=*/Value(), parts,
      /*lse=*/Value(), max, sum, /*wholeOut=*/Value(), /*wholeLse=*/Value(),
      /*keyLse=*/Value(), /*keyMax=*/Value(), ScheduleAttr());
  IRMapping mapping;
  op.getScore().cloneInto(&partial.getScore(), mapping);
}

namespace {
struct SharePrefixes : attn::impl::SharePrefixesBase<SharePrefixes> {
  using Base::Base;

  void runOnOperation() override {
    const Chip *chip = lookupChip(getOperation(), target);
    if (!chip)
      return signalPassFailure();
    getOperation().walk([&](AttentionOpInterface op) { share(op, *chip); });
  }
};
} // namespace
