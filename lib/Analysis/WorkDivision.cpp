//===- WorkDivision.cpp - How an op's queries form tiles ------------------===//

#include "attn/Analysis/WorkDivision.h"

using namespace mlir;
using namespace mlir::attn;

WorkDivision::WorkDivision(AttentionOpInterface op) : op(op) {
  int64_t rows = op.getScheduleAttr().getTile().rows;
  auto tokens = static_cast<int64_t>(op.getTokens());
  headsPerTile = std::min(op.getGroup(), rows);
  tokensPerTile = rows / headsPerTile;
  if (!op.getQueryStarts())
    tokensPerTile = std::min(tokensPerTile, tokens);
  chunksPerGroup = llvm::divideCeilSigned(op.getGroup(), headsPerTile);
  headTiles = op.getKeys().getType().getHeads() * chunksPerGroup;
  tilesPerSequence = llvm::divideCeilSigned(tokens, tokensPerTile);
}

Scalar WorkDivision::countSequences(ScalarBuilder &b) {
  return getView(op.getKeys()).countSequences(b);
}

Scalar WorkDivision::countTokenTiles(ScalarBuilder &b) {
  Scalar sequences = countSequences(b);
  if (!op.getQueryStarts())
    return sequences * tilesPerSequence;
  return b.dim(op.getQuery(), 0) / tokensPerTile + sequences;
}

Scalar WorkDivision::getKeyCapacity(ScalarBuilder &b) {
  return getView(op.getKeys()).getCapacity(b);
}
