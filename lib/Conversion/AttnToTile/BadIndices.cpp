//===- BadIndices.cpp - What makes a work item's rows NaN -----------------===//

#include "BadIndices.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::attn;

/// A sequence without keys reads nothing that the region could object to.
static Scalar isAccepted(TileBuilder &b, Region &valid, const WorkItem &item) {
  if (valid.empty())
    return b.i1(true);
  Value accepted =
      inlineScalarRegion(b, valid,
                         {item.sequence, item.queries.count, item.keys.length})
          .lookupOrDefault(valid.front().getTerminator()->getOperand(0));
  return item.keys.length.equals(0) | accepted;
}

Scalar attn::countBadIndices(KernelBuilder &kernel, AttentionOpInterface op,
                             const WorkItem &item, Visibility::Range keys,
                             Worker worker) {
  TileBuilder &b = kernel.device;
  Scalar bad =
      (item.isValid & isAccepted(b, op.getValid(), item)).select(b.i32(0), 1);
  int64_t page = op.getKeys().getType().getPage();
  if (page == 0)
    return bad;

  auto countPages = [&](Value view) {
    return kernel.host.dim(getView(view).getMemory(), 0);
  };
  Scalar pool = countPages(op.getKeys());
  pool = kernel.pass(pool.min(countPages(op.getValues())));
  Scalar hasWork = item.tokenCount > 0;
  hasWork = hasWork & (keys.begin < keys.end);
  Scalar end = hasWork.select(keys.end.ceilDiv(page), 0);
  constexpr int64_t kStep = attn_tile::ScanOp::kMaxCount;
  Scalar begin = keys.begin / page;
  begin = begin + worker.number * kStep;
  auto loop =
      scf::ForOp::create(b, begin, end, worker.count * kStep, Value(bad));

  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(loop.getBody());
  Scalar first = b.wrap(loop.getInductionVar());
  auto isOutside = [&](Scalar next) {
    Scalar id =
        KeyView(kernel, op.getKeys()).fetchPage(item.keys, first + next);
    return id.below(pool).select(b.i32(0), 1);
  };
  Value found = b.scan(end - first, /*limit=*/Value(), isOutside).getSum();
  scf::YieldOp::create(b, Value(b.wrap(loop.getRegionIterArg(0)) + found));
  return b.wrap(loop.getResult(0));
}
