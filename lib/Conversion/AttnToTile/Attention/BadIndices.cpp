//===- BadIndices.cpp - What makes a work item's rows NaN -----------------===//

#include "BadIndices.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::attn;

BadIndices::BadIndices(KernelBuilder &kernel, AttentionOpInterface op,
                       const WorkItem &item, Visibility::Range seen)
    : kernel(kernel), b(kernel.device), op(op), item(item), seen(seen),
      page(op.isIndexed() ? 0 : op.getKeys().getType().getPage()),
      keysPerTile(op.getScheduleAttr().getTile().columns),
      pool(countPages(kernel, getView(op.getKeys()), getView(op.getValues()))) {
}

Value BadIndices::getFirstFlag() {
  if (page == 0 || op.getScheduleAttr().hasRoles())
    return {};
  return b.i1(false);
}

Value BadIndices::updateFlag(Value flag, Scalar firstKey, int64_t alignment) {
  if (!flag)
    return {};
  Access keys = KeyView(kernel, op.getKeys())
                    .access(item.keys, item.kvHead, firstKey, keysPerTile,
                            /*begin=*/b.i32(0), alignment);
  int64_t perBox = keys.box[1];
  Value isBad = b.map(keys.gather, [&](const Elements &x) {
    Scalar first = x.row * perBox + firstKey;
    Scalar isNeeded = first < seen.end;
    if (!matchPattern(seen.begin, m_Zero()))
      isNeeded = isNeeded & (first + perBox > seen.begin);
    return isNeeded & ~x[0].below(pool);
  });
  return b.wrap(flag) | attn_tile::AnyOp::create(b, isBad).getResult();
}

/// A sequence without keys reads nothing that the region could object to.
Scalar BadIndices::isAccepted() {
  Region &valid = op.getValid();
  if (valid.empty())
    return b.i1(true);
  Value accepted =
      inlineScalarRegion(b, valid,
                         {item.sequence, item.queries.count, item.keys.length})
          .lookupOrDefault(valid.front().getTerminator()->getOperand(0));
  return item.keys.length.equals(0) | accepted;
}

/// Adds them to `count`.
Scalar BadIndices::countBadPages(Visibility::Range keys, Scalar count) {
  auto [begin, end] = keys;
  Scalar hasWork = item.tokenCount > 0;
  hasWork = hasWork & (begin < end);
  Scalar firstPage = begin / page;
  Scalar endPage = hasWork.select(end.ceilDiv(page), 0);
  return b.countIf(count, firstPage, endPage, [&](Scalar entry) {
    return ~KeyView(kernel, op.getKeys())
                .fetchPage(item.keys, entry)
                .below(pool);
  });
}

Scalar BadIndices::findAny(Scalar isValid, Value flag, Visibility::Range keys) {
  // One number, which a message between warps can hold.
  Scalar count = (isValid & isAccepted()).select(b.i32(0), 1);
  if (flag)
    return (count > 0) | flag;
  return (page == 0 ? count : countBadPages(keys, count)) > 0;
}
