//===- WorkDivision.cpp - How an op's queries form tiles ------------------===//

#include "attn/Analysis/WorkDivision.h"
#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::attn;

WorkDivision::WorkDivision(AttentionOpInterface op)
    : isRagged(op.isRagged()), op(op) {
  int64_t rows = op.getScheduleAttr().getTile().rows;
  auto tokens = static_cast<int64_t>(op.getTokens());
  headsPerTile = std::min(op.getGroup(), rows);
  tokensPerTile = op.isIndexed() ? 1 : rows / headsPerTile;
  if (!op.isRagged())
    tokensPerTile = std::min(tokensPerTile, tokens);
  chunksPerGroup = llvm::divideCeilSigned(op.getGroup(), headsPerTile);
  headTiles = op.getHeads() / op.getGroup() * chunksPerGroup;
  tilesPerSequence = llvm::divideCeilSigned(tokens, tokensPerTile);
}

Scalar WorkDivision::countSequences(ScalarBuilder &b) {
  return op.countSequences(b);
}

Scalar WorkDivision::getFirstTile(Scalar sequence, Scalar firstToken) const {
  return isRagged ? firstToken / tokensPerTile + sequence
                  : sequence * tilesPerSequence;
}

Scalar WorkDivision::countNumberedTiles(ScalarBuilder &b) {
  Scalar sequences = countSequences(b);
  return getFirstTile(sequences, b.dim(op.getQuery(), 0));
}

Scalar WorkDivision::countTokenTiles(ScalarBuilder &b) {
  Scalar numbered = countNumberedTiles(b);
  if (!isRagged)
    return numbered;
  Scalar each = getTilesForEach(b);
  return (each > 0).select(countSequences(b) * each, numbered);
}

Scalar WorkDivision::getTilesForEach(ScalarBuilder &b) {
  Scalar sequences = countSequences(b),
         each = getMostQueries(b, op).ceilDiv(tokensPerTile);
  return (sequences * (each - 1) <= b.dim(op.getQuery(), 0) / tokensPerTile)
      .select(each, 0);
}

/// The host computes with a call's own scalars, but with no arithmetic on them.
static bool isKnownToHost(Value number) {
  return isa<BlockArgument>(number) || matchPattern(number, m_Constant());
}

Scalar attn::getMostQueries(ScalarBuilder &b, AttentionOpInterface op) {
  Scalar tokens = b.dim(op.getQuery(), 0);
  Value longest = op.getLongest();
  if (!longest || !isKnownToHost(longest))
    return tokens;
  // A hint below the mean is more likely wrong than the rows are unused.
  Scalar mean = tokens / op.countSequences(b).max(1);
  return b.wrap(longest).to(b.getIndexType()).clamp(mean, tokens);
}

static Scalar countListedKeys(ScalarBuilder &b, AttentionOpInterface op) {
  Scalar keys = b.index(0);
  for (auto [view, list] : getSegments(op.getKeys()))
    keys = keys + b.dim(list.getIndices(), 2) * list.getGranule();
  return keys;
}

Scalar attn::getLeftBound(ScalarBuilder &b, AttentionOpInterface op) {
  if (op.getWindow().empty() || !isKnownToHost(op.getWindow().front()))
    return b.index(-1);
  return b.wrap(op.getWindow().front()).to(b.getIndexType());
}

Scalar attn::getReach(ScalarBuilder &b, AttentionOpInterface op) {
  if (op.isIndexed())
    return countListedKeys(b, op);
  Scalar capacity = getView(op.getKeys()).getCapacity(b);
  if (op.getWindow().empty())
    return capacity;
  Scalar left = getLeftBound(b, op);
  Scalar queries = op.isRagged()
                       ? getMostQueries(b, op)
                       : b.index(static_cast<int64_t>(op.getTokens()));
  return (left < 0).select(capacity, capacity.min(left + queries));
}

Scalar attn::countProcessors(ScalarBuilder &b) {
  return b.wrap(ProcessorsOp::create(b, b.getIndexType()));
}

Scalar attn::countParts(Scalar members, Scalar extra) {
  // Only a sequence that gets one of them needs a part for its own.
  return extra + members.min(extra);
}

int64_t attn::getBytesPerKey(AttentionOpInterface op) {
  if (op.packsBlocks())
    return getView(op.getKeys()).getBlocks().getScales().getEnd() +
           getView(op.getValues()).getBlocks().getScales().getEnd();
  KVType keys = op.getKeys().getType(), values = op.getValues().getType();
  int64_t bytes = countBytes(keys.getDim(), keys.getElementType());
  if (getView(op.getValues()) != getView(op.getKeys()))
    bytes += countBytes(values.getDim(), values.getElementType());
  return bytes;
}

static bool holdsForAnyView(AttentionOpInterface op,
                            function_ref<bool(ViewOpInterface)> holds) {
  return llvm::any_of(llvm::concat<Segment>(getSegments(op.getKeys()),
                                            getSegments(op.getValues())),
                      [&](Segment segment) { return holds(segment.view); });
}

bool attn::hasRecords(AttentionOpInterface op) {
  return !op.packsBlocks() && holdsForAnyView(op, [](ViewOpInterface view) {
    return bool(view.getRecordAttr());
  });
}

bool attn::loadsKeyBias(AttentionOpInterface op) {
  SetVector<Operation *> dependents;
  getForwardSlice(op.getScore().getArguments().back(), &dependents);
  return llvm::any_of(dependents, llvm::IsaPred<memref::LoadOp>);
}

bool attn::isQuantized(AttentionOpInterface op) {
  return holdsForAnyView(op, [](ViewOpInterface view) {
    return view.getBlocks() || isFormat(view.getViewType().getElementType());
  });
}

bool attn::needsGain(AttentionOpInterface op) {
  return getView(op.getValues()).getTokenScales() &&
         op.getProductTypes().values.isF16();
}

bool attn::hasAlignedInputs(AttentionOpInterface op) {
  return !isUnaligned(op.getQuery()) &&
         !holdsForAnyView(op, [](ViewOpInterface view) {
           return isUnaligned(view.getMemory());
         });
}

static bool hasPlainRows(AttentionOpInterface op) {
  return hasAlignedInputs(op) && !holdsForAnyView(op, [](ViewOpInterface view) {
           MemRefType memory = view.getMemory().getType();
           return !memory.isLastDimUnitStride() || memory.getRank() == 5;
         });
}

bool attn::suitsTensorCopies(AttentionOpInterface op) {
  return hasPlainRows(op) &&
         op.getKeys().getType().getPage() % kFinestBox == 0 &&
         !op.isIndexed() && !hasRecords(op);
}

bool attn::isMasked(AttentionOpInterface op) {
  return op.getCausal() || !op.getWindow().empty() || !op.getMask().empty();
}
