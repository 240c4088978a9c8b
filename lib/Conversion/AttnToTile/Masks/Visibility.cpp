//===- Visibility.cpp - Which keys a tile of queries sees -----------------===//

#include "Visibility.h"

using namespace mlir;
using namespace mlir::attn;

Visibility::Visibility(TileBuilder &b, Region &mask, Scalar sequence,
                       Span positions, Range owned)
    : bounds(mask), b(b), mask(mask), sequence(sequence),
      firstPosition(positions.first), owned(owned) {
  if (!mask.empty())
    terms = evaluateTerms(b.i32(0));
  for (Value term : bounds.wideTerms) {
    Scalar value = b.wrap(terms.lookupOrDefault(term));
    Scalar fits = value.toI32().toI64().equals(value);
    wideTermsFit = wideTermsFit ? wideTermsFit & fits : fits;
  }
  Scalar last = positions.first + (positions.count - 1);
  seenByAny = getRange(positions.first, last);
  // NOLINTNEXTLINE(readability-suspicious-call-argument)
  passedByAll = getRange(last, positions.first);
  if (wideTermsFit)
    passedByAll.end = wideTermsFit.select(passedByAll.end, 0);
}

IRMapping Visibility::evaluateTerms(Value position) {
  // No term depends on the head or on the key's position.
  Value unused = b.i32(0);
  return inlineScalarRegion(b, mask, {sequence, unused, position, unused});
}

Scalar Visibility::evaluate(const KeyBound &bound, Scalar position,
                            int64_t otherwise, bool isRow) {
  IRMapping values = bound.hasChunks ? evaluateTerms(position) : terms;
  Scalar sum = b.i64(bound.offset.constant);
  for (auto [term, coefficient] : bound.offset.terms)
    sum = b.wrap(values.lookupOrDefault(term)).toI64() * coefficient + sum;
  if (isRow && bound.slope == 1 && bound.divisor == 1 && !bound.hasChunks) {
    // All rows share what needs 64 bits.
    sum = (firstPosition.toI64() + sum).clamp(-kMaxLength, kMaxLength).toI32();
    sum = sum + (position - firstPosition);
  } else {
    sum = position.toI64() * bound.slope + sum;
  }
  if (bound.divisor != 1)
    sum = sum.max(0) / bound.divisor;
  Scalar key = sum.clamp(0, kMaxLength).toI32();
  return bound.hasWideTerms ? wideTermsFit.select(key, otherwise) : key;
}

Visibility::Range Visibility::getRange(Scalar first, Scalar last, bool isRow) {
  Range range = owned;
  for (const KeyBound &bound : bounds.begins)
    range.begin =
        range.begin.max(evaluate(bound, bound.rises ? first : last, 0, isRow));
  for (const KeyBound &bound : bounds.ends)
    range.end = range.end.min(
        evaluate(bound, bound.rises ? last : first, kMaxLength, isRow));
  return range;
}

Scalar Visibility::isVisible(Scalar head, Scalar position, KeyPlace key) {
  // The bounds depend on the row alone, which leaves a comparison a score.
  Range range = getRange(position, position, /*isRow=*/true);
  Scalar visible = key.column < range.end - key.first;
  if (!matchPattern(range.begin, m_Zero()))
    visible = visible & (key.column >= range.begin - key.first);
  if (hasExactRanges())
    return visible;
  IRMapping values = inlineForKey(b, mask, {sequence, head, position}, key);
  for (Value conjunct :
       llvm::concat<const Value>(bounds.unreadable, bounds.mayWrap))
    visible = visible & values.lookupOrDefault(conjunct);
  return visible;
}
