//===- WidenQueries.cpp - Give FP8 queries 16 bits ------------------------===//

#include "Common/KernelBuilder.h"
#include "attn/Conversion/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::attn {
#define GEN_PASS_DEF_WIDENQUERIES
#include "attn/Conversion/Passes.h.inc"
} // namespace mlir::attn

using namespace mlir;
using namespace mlir::attn;

/// The (token, head) pairs of a work item, at most.
static constexpr int64_t kRows = 32;

static void launchWidening(Operation *before, TypedValue<MemRefType> query,
                           Value wide) {
  int64_t heads = query.getType().getDimSize(1),
          dim = query.getType().getDimSize(2);
  int64_t headsPerItem = kRows;
  while (heads % headsPerItem != 0)
    --headsPerItem;
  int64_t tokensPerItem = kRows / headsPerItem,
          headItems = heads / headsPerItem;

  Schedule schedule{.tile = {64, 16}, .rowWarps = 4};
  KernelBuilder kernel(before,
                       ScheduleAttr::get(before->getContext(), schedule));
  TileBuilder &b = kernel.device;
  Scalar tokens = kernel.host.dim(query, 0), zero = b.i32(0);
  Scalar firstToken = kernel.getItem() / headItems * tokensPerItem;
  Access access;
  access.memref = query;
  access.indices = {firstToken, kernel.getItem() % headItems * headsPerItem,
                    zero};
  access.box = {tokensPerItem, headsPerItem, dim};
  access.rowBegin = zero;
  access.rowEnd =
      (kernel.pass(tokens) - firstToken).min(tokensPerItem) * headsPerItem;
  Value tile = b.load(access, {tokensPerItem * headsPerItem, dim});
  access.memref = wide;
  b.store(tile, access);
  kernel.launch(tokens.ceilDiv(tokensPerItem) * headItems);
}

static LogicalResult widen(AttentionOpInterface op) {
  TypedValue<MemRefType> query = op.getQuery();
  if (!isFormat(query.getType().getElementType()))
    return success();
  if (!op->getParentOfType<func::FuncOp>())
    return op.emitOpError("must be inside a func.func");
  ScalarBuilder b(op);
  SmallVector<Value> extents;
  if (query.getType().isDynamicDim(0))
    extents.push_back(b.dim(query, 0));
  auto wide = memref::AllocOp::create(
      b,
      MemRefType::get(query.getType().getShape(), op.getProductTypes().scores),
      extents);
  // Messages about its extents are about the caller's queries.
  wide->setAttr(AttnDialect::NameAttrHelper::getNameStr(),
                b.getStringAttr(describeBuffer(query)));
  launchWidening(op, query, wide);
  op.getQueryMutable().set(wide);
  return success();
}

namespace {
struct WidenQueries : attn::impl::WidenQueriesBase<WidenQueries> {
  void runOnOperation() override {
    if (getOperation()
            .walk([](AttentionOpInterface op) { return WalkResult(widen(op)); })
            .wasInterrupted())
      signalPassFailure();
  }
};
} // namespace
