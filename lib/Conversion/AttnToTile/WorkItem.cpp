//===- WorkItem.cpp - The queries and keys of one work item ---------------===//

#include "WorkItem.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::attn;

WorkItem::WorkItem(KernelBuilder &kernel, AttentionOpInterface op)
    : kernel(kernel), b(kernel.device), op(op), work(op) {
  requireShapes();
  ScalarBuilder &host = kernel.host;
  Scalar tokenTiles = work.countTokenTiles(host);
  Scalar hostPartitions =
      isa<PartialOp>(op) ? host.dim(op.getOut(), 2) : host.index(1);
  count = tokenTiles * hostPartitions * work.headTiles;
  partitions = kernel.pass(hostPartitions);

  // Neighbouring items differ in the head, so they read neighbouring memory.
  headTile = kernel.getItem() % work.headTiles;
  Scalar rest = kernel.getItem() / work.headTiles;
  partition = rest % partitions;
  Scalar skipped =
      op.getQueryStarts()
          ? locateInRaggedSequences(rest / partitions, kernel.pass(tokenTiles))
          : locateInEqualSequences(rest / partitions);
  tokenCount = (queryCount - skipped).min(work.tokensPerTile);
  firstPosition = keyCount - queryCount + skipped;

  kvHead = headTile / work.chunksPerGroup;
  Scalar headInGroup = headTile % work.chunksPerGroup * work.headsPerTile;
  firstHead = kvHead * op.getGroup() + headInGroup;
  rowCount =
      tokenCount * (b.i32(op.getGroup()) - headInGroup).min(work.headsPerTile);
}

Scalar WorkItem::locateInEqualSequences(Scalar tokenTile) {
  sequence = tokenTile / work.tilesPerSequence;
  locateKeys();
  queryCount = b.i32(static_cast<int64_t>(op.getTokens()));
  Scalar skipped = tokenTile % work.tilesPerSequence * work.tokensPerTile;
  firstToken = sequence * queryCount + skipped;
  return skipped;
}

Scalar WorkItem::locateInRaggedSequences(Scalar tokenTile, Scalar tokenTiles) {
  // Later tiles tend to see more keys, so they go first.
  tokenTile = tokenTiles - 1 - tokenTile;
  Scalar tokens = kernel.pass(kernel.host.dim(op.getQuery(), 0));
  sequence = findSequence(tokenTile, tokens);
  locateKeys();
  Span queries = readSpan(op.getQueryStarts(), tokens);
  queryCount = queries.end - queries.begin;

  Scalar firstTile = queries.begin / work.tokensPerTile;
  Scalar tile = tokenTile - sequence - firstTile;
  if (op.getScheduleAttr().getSection() != 0)
    tile =
        orderBySections(tile, queries.end / work.tokensPerTile - firstTile + 1);
  Scalar skipped = tile.below(queryCount.ceilDiv(work.tokensPerTile))
                       .select(tile * work.tokensPerTile, queryCount);
  firstToken = queries.begin + skipped;
  return skipped;
}

/// A section is as many heads as have their keys and values in the cache at
/// once. All tiles of one section come before those of the next.
Scalar WorkItem::orderBySections(Scalar tile, Scalar tiles) {
  int64_t bytesPerKey =
      2 * (op.getKeys().getType().getDim() + op.getValues().getType().getDim());
  int64_t keys = (op.getScheduleAttr().getSection() << 20) / bytesPerKey;
  Scalar heads = (b.i32(keys) / keyCount.max(1)).clamp(1, work.headTiles);

  Scalar rank = (tiles - 1 - tile) * work.headTiles + headTile;
  Scalar firstOfSection = rank / (tiles * heads) * heads;
  Scalar inSection = rank - firstOfSection * tiles;
  Scalar width = (b.i32(work.headTiles) - firstOfSection).clamp(1, heads);
  // A tile outside the sequence stays so.
  Scalar isOwned = tile.below(tiles);
  headTile = isOwned.select(firstOfSection + inSection % width, headTile);
  return isOwned.select(tiles - 1 - inSection / width, tile);
}

void WorkItem::requireShapes() {
  ScalarBuilder &host = kernel.host;
  Scalar sequences = work.countSequences(host);
  Scalar tokens = host.dim(op.getQuery(), 0);
  if (Value starts = op.getQueryStarts())
    kernel.requireExtent(starts, 0, sequences + 1,
                         "one more than the sequences");
  else
    kernel.requireExtent(op.getQuery(), 0, sequences * op.getTokens(),
                         "sequences x " + Twine(op.getTokens()));

  KeyView::requireShapes(kernel, op);

  SmallVector<Value> results = {op.getOut(), op.getLse()};
  if (auto partial = dyn_cast<PartialOp>(*op)) {
    llvm::append_values(results, partial.getMax(), partial.getSum());
    Scalar parts = host.dim(op.getOut(), 2);
    std::string name = "'" + describeBuffer(op.getOut()) + "'";
    kernel.require((parts > 0) | tokens.equals(0),
                   name + " needs at least one partition");
    for (Value statistic : llvm::drop_begin(results))
      kernel.requireExtent(statistic, 2, parts, "as in " + name);
  }
  for (Value result : results)
    kernel.requireExtent(result, 0, tokens,
                         "as in '" + describeBuffer(op.getQuery()) + "'");
}

WorkItem::Span WorkItem::readSpan(Value starts, Scalar limit) {
  Scalar begin = b.fetch(starts, sequence), end = b.fetch(starts, sequence + 1);
  begin = begin.clamp(0, limit);
  return {begin, end.clamp(begin, limit)};
}

/// Sequence `s` owns the tiles from `starts[s] / tokensPerTile + s`, which is
/// enough for any length and needs no prefix sum. This is a binary search.
Scalar WorkItem::findSequence(Scalar tokenTile, Scalar tokens) {
  SmallVector<Value> range = {b.i32(0),
                              kernel.pass(work.countSequences(kernel.host))};
  auto search = scf::WhileOp::create(b, ValueRange(range).getTypes(), range,
                                     nullptr, nullptr);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(search.getBeforeBody());
  ValueRange tested = search.getBeforeArguments();
  scf::ConditionOp::create(b, b.wrap(tested[1]) - tested[0] > 1, tested);

  b.setInsertionPointToStart(search.getAfterBody());
  Scalar low = b.wrap(search.getAfterArguments()[0]);
  Scalar high = b.wrap(search.getAfterArguments()[1]);
  Scalar middle = (low + high) / 2;
  Scalar start = b.fetch(op.getQueryStarts(), middle).clamp(0, tokens);
  Scalar reached = start / work.tokensPerTile + middle <= tokenTile;
  scf::YieldOp::create(
      b, ValueRange{reached.select(middle, low), reached.select(high, middle)});
  return b.wrap(search.getResult(0));
}

void WorkItem::locateKeys() {
  keys = KeyView(kernel, op.getKeys()).locate(sequence);
  keyCount = keys.length;
}

Access WorkItem::accessRows(Value buffer, bool hasColumns) {
  auto type = cast<MemRefType>(buffer.getType());
  Value zero = b.i32(0);
  Access access{buffer, {firstToken, firstHead},
                {},     {work.tokensPerTile, work.headsPerTile},
                zero,   rowCount};
  if (type.getRank() - hasColumns == 3) {
    access.indices.push_back(partition);
    access.box.push_back(1);
  }
  if (hasColumns) {
    access.indices.push_back(zero);
    access.box.push_back(type.getShape().back());
  }
  return access;
}

Access WorkItem::accessKeys(Value view, Scalar first, int64_t count,
                            Scalar begin) {
  return KeyView(kernel, view).access(keys, kvHead, first, count, begin);
}
