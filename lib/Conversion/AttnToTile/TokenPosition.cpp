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
  Scalar token = kernel.token, first, isOwned;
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
    Scalar share = tokens / sequences.max(1);
    kernel.require((share * sequences).equals(tokens),
                   "{0} tokens cannot be shared equally by the {1} sequences "
                   "of '" +
                       describeBuffer(op.getLengths()) + "'",
                   {tokens, sequences});
    Scalar each = kernel.pass(share);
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

CachePlace TokenPosition::locateIn(Value cache) {
  auto getExtent = [&](Value buffer, int64_t dimension) {
    return kernel.pass(kernel.host.dim(buffer, dimension)).zeroExtend();
  };
  Scalar pages = getExtent(cache, 0), pageSize = getExtent(cache, 1);
  if (next && !next.getTable()) {
    kernel.requireExtent(next.getRows(), 0, sequences,
                         "the number of sequences");
    Scalar row = next.getRows() ? b.fetch(next.getRows(), sequence) : sequence;
    Scalar isInside = row.toI64().below(pages);
    return {row, position.toI32(), isInside & position.below(pageSize)};
  }

  Scalar reach = next ? getExtent(next.getTable(), 1) : pages;
  Scalar isInside = position.below(reach * pageSize);
  Scalar slot = isInside.select(position, 0);
  Scalar page = slot / pageSize.max(1);
  Scalar offset = (slot - page * pageSize).toI32();
  if (!next)
    return {page.toI32(), offset, isInside};
  kernel.requireExtent(next.getTable(), 0, sequences,
                       "the number of sequences");
  page = b.fetch(next.getTable(), {sequence, page.toI32()});
  return {page, offset, isInside & page.toI64().below(pages)};
}
