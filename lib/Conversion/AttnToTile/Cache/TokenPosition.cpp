//===- TokenPosition.cpp - Where a new token belongs ----------------------===//
//
// Positions are i64 until they are known to lie inside a cache, so that no wild
// value wraps around into a slot that belongs to another token.
//
//===----------------------------------------------------------------------===//

#include "CacheOps.h"

using namespace mlir;
using namespace mlir::attn;

TokenPosition::TokenPosition(TokenKernel &kernel, Value positions)
    : kernel(kernel), b(kernel.device),
      next(positions.getDefiningOp<NextPositionsOp>()) {
  if (next) {
    follow(next);
    return;
  }
  Value list = positions.getDefiningOp<ListedPositionsOp>().getList();
  kernel.requireTokens(list);
  position = b.fetch(list, kernel.token).toI64();
}

void TokenPosition::follow(NextPositionsOp op) {
  Scalar token = kernel.token, first;
  sequences = kernel.host.dim(op.getLengths(), 0);
  if (Value starts = op.getStarts()) {
    kernel.requireExtent(starts, 0, sequences + 1,
                         "one more than the sequences");
    sequence = findSequence(starts);
    first = b.fetch(starts, sequence);
    isOwned = first.below(token + 1);
    isOwned = isOwned & (token < b.fetch(starts, sequence + 1));
  } else {
    Scalar tokens = kernel.countTokens();
    Scalar perSequence = tokens / sequences.max(1);
    kernel.require((perSequence * sequences).equals(tokens),
                   "{0} tokens cannot be shared equally by the {1} sequences "
                   "of '" +
                       describeBuffer(op.getLengths()) + "'",
                   {tokens, sequences});
    Scalar each = kernel.pass(perSequence);
    sequence = token / each;
    first = sequence * each;
    isOwned = b.i1(true);
  }
  Scalar length = b.fetch(op.getLengths(), sequence);
  position = length.toI64();
  if (!op.getFixed())
    position = position + (token - first).toI64();
  position = (isOwned & (length >= 0)).select(position, -1);
}

Scalar TokenPosition::findSequence(Value starts) {
  return findLast(b, kernel.pass(sequences), [&](Scalar candidate) {
    return b.fetch(starts, candidate) <= kernel.token;
  });
}

CachePlace attn::locateSlot(KernelBuilder &kernel, Scalar slot, Value cache,
                            Scalar pages) {
  Scalar pageSize = kernel.pass(kernel.host.dim(cache, 1)).zeroExtend();
  Scalar isInside = slot.below(kernel.pass(pages).zeroExtend() * pageSize);
  // A GPU divides small numbers faster.
  slot = isInside.select(slot, 0);
  Scalar page = slot / pageSize.max(1);
  return {page.toI32(), (slot - page * pageSize).toI32(), isInside};
}

CachePlace TokenPosition::locateIn(Value cache) {
  Scalar pages = kernel.host.dim(cache, 0);
  if (!next)
    return locateSlot(kernel, position, cache, pages);

  Value table = next.getTable(), rows = next.getRows();
  kernel.requireExtent(table ? table : rows, 0, sequences,
                       "the number of sequences");
  CachePlace place;
  if (table) {
    place = locateSlot(kernel, position, cache, kernel.host.dim(table, 1));
    place.page = b.fetch(table, {sequence, place.page});
  } else {
    Scalar room = kernel.pass(kernel.host.dim(cache, 1)).zeroExtend();
    place = {rows ? b.fetch(rows, sequence) : sequence, position.toI32(),
             position.below(room)};
  }
  place.isInside = place.isInside & place.page.below(kernel.pass(pages));
  return place;
}
