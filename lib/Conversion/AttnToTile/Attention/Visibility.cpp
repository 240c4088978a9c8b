//===- Visibility.cpp - Which keys a work item's rows see -----------------===//

#include "Visibility.h"

using namespace mlir;
using namespace mlir::attn;

IRMapping attn::inlineScalarRegion(TileBuilder &b, Region &region,
                                   ValueRange arguments) {
  IRMapping mapping;
  mapping.map(region.getArguments(), arguments);
  for (Operation &op : region.front().without_terminator()) {
    auto load = dyn_cast<memref::LoadOp>(op);
    if (!load) {
      b.clone(op, mapping);
      continue;
    }
    // Clamping keeps an index that exceeds an i32 out of bounds.
    auto indices =
        llvm::map_to_vector(load.getIndices(), [&](Value index) -> Value {
          return b.wrap(mapping.lookupOrDefault(index))
              .clamp(-1, INT32_MAX)
              .toI32();
        });
    mapping.map(load.getResult(), Value(b.fetch(load.getMemRef(), indices)));
  }
  return mapping;
}

static Visibility::Range getOwnedKeys(TileBuilder &b, AttentionOpInterface op,
                                      const WorkItem &item, Scalar keys) {
  auto partial = dyn_cast<PartialOp>(*op);
  std::optional<uint64_t> size =
      partial ? partial.getPartitionSize() : std::nullopt;
  if (!size)
    return {b.i32(0), keys};
  auto getStart = [&](Scalar partition) {
    return (partition.toI64() * *size).min(keys.toI64()).toI32();
  };
  Scalar next = item.partition + 1;
  return {getStart(item.partition),
          (next < item.partitions).select(getStart(next), keys)};
}

Visibility::Visibility(TileBuilder &b, AttentionOpInterface op,
                       const WorkItem &item, Scalar keys)
    : b(b), mask(op.getMask()), item(item), bounds(mask),
      owned(getOwnedKeys(b, op, item, keys)) {
  if (!mask.empty())
    terms = evaluateTerms(b.i32(0));
  for (Value term : bounds.wideTerms) {
    Scalar value = b.wrap(terms.lookupOrDefault(term));
    Scalar fits = value.toI32().toI64().equals(value);
    wideTermsFit = wideTermsFit ? wideTermsFit & fits : fits;
  }
  Scalar lastPosition = item.firstPosition + (item.tokenCount - 1);
  seenByAny = getRange(item.firstPosition, lastPosition);
  // NOLINTNEXTLINE(readability-suspicious-call-argument)
  seenByAll = getRange(lastPosition, item.firstPosition);
  if (wideTermsFit)
    seenByAll.end = wideTermsFit.select(seenByAll.end, 0);
  firstLiveKey =
      getRange(item.keys.length - item.queries.count, item.keys.length - 1)
          .begin;
  for (Value conjunct : bounds.unreadable) {
    emitRemark(conjunct.getLoc())
        << "this condition is no linear bound on the key position, so it skips "
           "no tile and is evaluated for every score";
    seenByAll = {b.i32(0), b.i32(0)};
  }
}

IRMapping Visibility::evaluateTerms(Value position) {
  // No term depends on the head or on the key's position.
  Value unused = b.i32(0);
  return inlineScalarRegion(b, mask, {item.sequence, unused, position, unused});
}

Scalar Visibility::evaluate(const KeyBound &bound, Scalar position,
                            int64_t otherwise) {
  IRMapping values = bound.hasChunks ? evaluateTerms(position) : terms;
  Scalar sum = b.i64(bound.offset.constant);
  for (auto [term, coefficient] : bound.offset.terms)
    sum = b.wrap(values.lookupOrDefault(term)).toI64() * coefficient + sum;
  sum = position.toI64() * bound.slope + sum;
  if (bound.divisor != 1)
    sum = sum.max(0) / bound.divisor;
  Scalar key = sum.clamp(0, kMaxLength).toI32();
  return bound.hasWideTerms ? wideTermsFit.select(key, otherwise) : key;
}

Visibility::Range Visibility::getRange(Scalar first, Scalar last) {
  Range range = owned;
  for (const KeyBound &bound : bounds.begins)
    range.begin =
        range.begin.max(evaluate(bound, bound.rises ? first : last, 0));
  for (const KeyBound &bound : bounds.ends)
    range.end =
        range.end.min(evaluate(bound, bound.rises ? last : first, kMaxLength));
  return range;
}

Scalar Visibility::isVisible(Scalar row, Scalar firstKey, Scalar column) {
  // The bounds depend on the row alone, which leaves a comparison a score.
  Scalar position = item.getPosition(row);
  Range range = getRange(position, position);
  Scalar visible = column < range.end - firstKey;
  if (!matchPattern(range.begin, m_Zero()))
    visible = visible & (column >= range.begin - firstKey);
  if (hasExactRanges())
    return visible;
  IRMapping values = inlineScalarRegion(
      b, mask, {item.sequence, item.getHead(row), position, firstKey + column});
  for (Value conjunct : llvm::concat<Value>(bounds.unreadable, bounds.mayWrap))
    visible = visible & values.lookupOrDefault(conjunct);
  return visible;
}
