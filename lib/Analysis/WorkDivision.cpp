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
  if (auto paged = op.getKeys().getDefiningOp<PagedKVOp>())
    return b.dim(paged.getLengths(), 0);
  auto ragged = op.getKeys().getDefiningOp<RaggedKVOp>();
  return (b.dim(ragged.getStarts(), 0) - 1).max(0);
}

Scalar WorkDivision::countTokenTiles(ScalarBuilder &b) {
  Scalar sequences = countSequences(b);
  if (!op.getQueryStarts())
    return sequences * tilesPerSequence;
  return b.dim(op.getQuery(), 0) / tokensPerTile + sequences;
}

Scalar WorkDivision::getKeyCapacity(ScalarBuilder &b) {
  if (auto paged = op.getKeys().getDefiningOp<PagedKVOp>())
    return (b.dim(paged.getTable(), 1) * paged.getType().getPage())
        .min(kMaxLength);
  auto ragged = op.getKeys().getDefiningOp<RaggedKVOp>();
  return b.dim(ragged.getTokens(), 0).min(kMaxLength);
}
