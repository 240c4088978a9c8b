//===- Queries.cpp - Where an op's queries are ----------------------------===//

#include "Queries.h"
#include "attn/Analysis/WorkDivision.h"

using namespace mlir;
using namespace mlir::attn;

Span attn::findHeads(AttentionOpInterface op, Scalar headTile) {
  WorkDivision work(op);
  Scalar inGroup = headTile % work.chunksPerGroup * work.headsPerTile;
  return {headTile / work.chunksPerGroup * op.getGroup() + inGroup,
          (-inGroup + op.getGroup()).min(work.headsPerTile)};
}

Span attn::findQueries(KernelBuilder &kernel, AttentionOpInterface op,
                       Scalar sequence) {
  if (op.getQueryStarts())
    return fetchSpan(kernel, op.getQueryStarts(),
                     kernel.host.dim(op.getQuery(), 0), sequence);
  return {sequence * op.getTokens(),
          kernel.device.i32(static_cast<int64_t>(op.getTokens())),
          kernel.device.i1(true)};
}
