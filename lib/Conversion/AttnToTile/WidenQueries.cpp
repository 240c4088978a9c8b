//===- WidenQueries.cpp - Give FP8 queries 16 bits ------------------------===//

#include "Common/Widening.h"
#include "attn/Conversion/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::attn {
#define GEN_PASS_DEF_WIDENQUERIES
#include "attn/Conversion/Passes.h.inc"
} // namespace mlir::attn

using namespace mlir;
using namespace mlir::attn;

static LogicalResult widen(AttentionOpInterface op) {
  TypedValue<MemRefType> query = op.getQuery();
  if (!isFormat(query.getType().getElementType()))
    return success();
  if (!op->getParentOfType<func::FuncOp>())
    return op.emitOpError("must be inside a func.func");
  op.getQueryMutable().set(
      widenInWorkspace(op, query, op.getProductTypes().scores));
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
