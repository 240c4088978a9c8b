//===- WorkItem.cpp - The queries and keys of one work item ---------------===//

#include "WorkItem.h"
#include "Groups.h"
#include "PromptTiles.h"
#include "Queries.h"
#include "attn/Scheduling/Prefixes.h"

using namespace mlir;
using namespace mlir::attn;

static constexpr int64_t kItemsInLastSection = 3;

WorkItem::WorkItem(KernelBuilder &kernel, AttentionOpInterface op,
                   const std::optional<TileLists> &lists)
    : kernel(kernel), b(kernel.device), op(op),
      partial(dyn_cast<PartialOp>(*op)), work(op), lists(lists) {
  requireShapes();
  if (op.getLongest() && (op.isRagged() || !op.getInvariant()))
    round = kernel.addRounds();
  // Neighbouring items differ in the head, so they read neighbouring memory.
  headTile = kernel.getItem() % work.headTiles;
  Scalar rest = kernel.getItem() / work.headTiles;
  if (op.isForPrefixes())
    locateAmongGroups();
  else if (op.isRagged())
    locateAmongPrompts(rest);
  else
    locateAmongDecodes(rest);
  count = count * work.headTiles;
  tokenCount = (queries.count - skipped).min(work.tokensPerTile);
  firstToken = queries.first + skipped;
  firstPosition = keys.length - queries.count + skipped;

  Scalar group = headTile / work.chunksPerGroup;
  Span heads = findHeads(op, headTile);
  firstHead = heads.first;
  rowCount = tokenCount * heads.count;
  kvHead = group;
  isValid = queries.isValid & keys.isValid;
  if (op.getKvHeads()) {
    Scalar mapped = b.fetch(op.getKvHeads(), group);
    kvHead = mapped.clamp(0, op.getKeys().getType().getHeads() - 1);
    isValid = isValid & kvHead.equals(mapped);
  }
}

Scalar WorkItem::getNumberedTile() const {
  Scalar tile = skipped / work.tokensPerTile, exists = tokenCount > 0;
  if (!work.isRagged)
    exists = exists & (tile < work.tilesPerSequence);
  return exists.select(work.getFirstTile(sequence, queries.first) + tile, -1);
}

void WorkItem::enterIf(Scalar exists) {
  if (op.getIfIrregular())
    exists = exists & isMappingIrregular();
  b.enterIf(exists);
}

Scalar WorkItem::takeEvenPartition(Scalar number, Scalar units) {
  Scalar each =
      partial ? kernel.host.dim(op.getOut(), 2) : kernel.host.index(1);
  count = units * each;
  partitions = kernel.pass(each);
  part = partition = number % partitions;
  return number / partitions;
}

void WorkItem::locateAmongDecodes(Scalar number) {
  skipped = number % work.tilesPerSequence * work.tokensPerTile;
  number = number / work.tilesPerSequence;
  Scalar exists = b.i1(true);
  if (SplitOp dealt = getSplit()) {
    Split split(kernel, dealt);
    Split::Place place = split.locatePartition(number);
    count = split.countAllPartitions();
    std::tie(sequence, partition, partitions) =
        std::tie(place.sequence, place.partition, place.partitions);
    part = place.firstPart + partition;
    exists = partitions > 0;
  } else {
    sequence = takeEvenPartition(number, work.countSequences(kernel.host));
  }
  count = count * work.tilesPerSequence;
  if (round)
    takeLongSequenceInRounds();
  if (getSplit())
    firstPartialRow = skipped;
  enterIf(exists);
  // No branch lies between these reads and the first of the page table, so all
  // are in flight together.
  locateSequence();
  if (!op.getQueryStarts())
    return;
  keys.length = (queries.count > 0).select(keys.length, 0);
  decrease = findDecrease(sequence);
}

/// If the hint rules out long sequences, no other kernel runs for them. The
/// first round passes one over, so that its reads need not wait to know. Then
/// the sequence's items take turns at its queries, each with all the keys.
void WorkItem::takeLongSequenceInRounds() {
  auto tokens = static_cast<int64_t>(op.getTokens());
  auto getSkipped = [&](Scalar lap) {
    return (lap * partitions + partition) *
               (work.tilesPerSequence * work.tokensPerTile) +
           skipped;
  };
  // These reads serve the item too, so its end waits for none.
  Scalar first = b.fetch(op.getQueryStarts(), sequence);
  Scalar end = b.fetch(op.getQueryStarts(), sequence + 1);
  kernel.repeatIf([&] {
    Scalar rows = kernel.pass(kernel.host.dim(op.getQuery(), 0));
    Scalar isAlone = kernel.pass(getMostQueries(kernel.host, op)) <= tokens;
    Scalar all = clampSpan(first, end, rows).count;
    Scalar isOwn = isAlone & (partitions > 0);
    return isOwn & (all > getSkipped(round).max(tokens));
  });
  Scalar isFirst = round.equals(0);
  skipped = isFirst.select(skipped, getSkipped(round - 1));
  partition = isFirst.select(partition, 0);
  partitions = isFirst.select(partitions, 1);
}

void WorkItem::locateAmongPrompts(Scalar number) {
  Scalar tokenTiles = work.countTokenTiles(kernel.host);
  Scalar rank = takeEvenPartition(number, tokenTiles);
  // A search among such offsets may pass over the sequences that show it.
  decrease = findDecrease(rank);
  Scalar each = kernel.pass(work.getTilesForEach(kernel.host)),
         isRegular = each > 0;
  SmallVector<Scalar> chosen = b.choose(
      isRegular,
      [&] {
        // Later tiles tend to see more keys, so they go first.
        Scalar tile = kernel.pass(tokenTiles) - 1 - rank;
        return SmallVector<Value>{tile, tile / each, b.i1(false)};
      },
      [&] {
        auto [tile, owner, isMixed] =
            PromptTiles(kernel, op).choose(rank, kernel.pass(tokenTiles));
        return SmallVector<Value>{tile, owner, isMixed};
      });
  Scalar tokenTile = chosen[0], isMixed = chosen[2];
  sequence = chosen[1];
  locateSequence();

  Scalar firstTile = queries.first / work.tokensPerTile;
  Scalar tile =
      tokenTile - isRegular.select(sequence * each, sequence + firstTile);
  if (op.getScheduleAttr().getSection() != 0)
    tile =
        orderBySections(tile,
                        isRegular.select(each, (queries.first + queries.count) /
                                                       work.tokensPerTile -
                                                   firstTile + 1),
                        isMixed);
  Scalar tiles = queries.count.ceilDiv(work.tokensPerTile);
  if (round) {
    tile = tile + round * each;
    kernel.repeatIf([&] { return isRegular & (tile + each < tiles); });
  }
  Scalar exists = tile.below(tiles);
  enterIf(exists | (decrease > 0));
  skipped = exists.select(orderByWork(tile, tiles) * work.tokensPerTile,
                          queries.count);
}

/// Only the device knows how much there is to do, so the blocks take rounds.
void WorkItem::locateAmongGroups() {
  count = PrefixDivision(op).countPlaces(kernel.host) *
          (op.getScheduleAttr().hasRoles() ? 1 : 2);
  Scalar stride = kernel.pass(count);
  Scalar unit = kernel.addRounds() * stride + kernel.getItem() / work.headTiles;
  OpBuilder::InsertPoint item = b.saveInsertionPoint();
  kernel.enterPrologue();
  Groups groups(kernel, op);
  Scalar units = groups.countUnits(work.tokensPerTile);
  b.restoreInsertionPoint(item);
  kernel.repeatIf([&] { return unit + stride < units; });
  enterIf(unit < units);

  auto [group, own] = groups.findUnit(unit, work.tokensPerTile);
  sequence = group.leader;
  keys = KeyView(kernel, op.getKeys()).locate(sequence);
  keys.isValid = group.keys <= keys.length;
  keys.length = keys.length.min(group.keys);
  queries = group.listed;
  Scalar tiles = queries.count.ceilDiv(work.tokensPerTile).max(1);
  skipped = own % tiles * work.tokensPerTile;
  partition = own / tiles;
  partitions = group.partitions.max(1);
  part = b.i32(0);
  firstPartialRow = group.getResult(partition, skipped);
}

Scalar WorkItem::orderByWork(Scalar tile, Scalar tiles) {
  if (!lists)
    return tile;
  Scalar numbered = work.getFirstTile(sequence, queries.first) + tile;
  Scalar other = b.fetch(lists->order, lists->getList(numbered, headTile));
  Scalar isSorted = kernel.pass(kernel.host.dim(lists->order, 0)) > 0;
  return (isSorted & other.below(tiles)).select(other, tile);
}

void WorkItem::locateSequence() {
  keys = KeyView(kernel, op.getKeys()).locate(sequence);
  queries = findQueries(kernel, op, sequence);
  if (Scalar shares = countSharedResults(kernel.host, op))
    // A call without groups need not wait for this read.
    sharedKeys = b.wrap(b.renewIf(kernel.pass(shares) > 0, b.i32(0), [&] {
      return SmallVector<Value>{
          fetchSharedKeys(kernel, op.getPrefixes(), shares, sequence)};
    })[0]);
  if (!op.getQueryStarts())
    return;
  queries.isValid = queries.isValid & ownsItsRows();
  if (!op.getSubset())
    return;
  Scalar isShortOne = isShort(kernel, queries.count, op.getTokens(),
                              keys.length, sharedKeys, op.getFewKeys());
  if (op.isRagged())
    queries.count = isShortOne.select(b.i32(0), queries.count);
  else
    queries.count = (round ? isShortOne | (round > 0) : isShortOne)
                        .select(queries.count, 0);
}

/// Beside an offset that decreases, two sequences would write the same rows.
/// The last offset shows a list that was padded with zeros.
Scalar WorkItem::ownsItsRows() {
  Scalar last = kernel.pass(work.countSequences(kernel.host));
  auto fetch = [&](Scalar at) { return b.fetch(op.getQueryStarts(), at); };
  Scalar follows = fetch(sequence - 1) <= queries.first;
  Scalar next = fetch((sequence + 2).min(last));
  next = next.min(fetch(last));
  return follows & (queries.first + queries.count <= next);
}

Scalar WorkItem::findDecrease(Scalar number) {
  Scalar last = kernel.pass(work.countSequences(kernel.host));
  Scalar first = b.fetch(op.getQueryStarts(), number).max(0);
  Scalar end = b.fetch(op.getQueryStarts(), number + 1).max(0);
  return (number < last).select(first - end, 0);
}

void WorkItem::reportDecreasingOffsets() {
  if (decrease)
    kernel.raiseAlarmIf(decrease > 0, AlarmCause::DecreasingOffsets);
}

Scalar WorkItem::isMappingIrregular() {
  int64_t group =
      std::max<int64_t>(op.getHeads() / op.getKeys().getType().getHeads(), 1);
  Scalar mismatches = b.i32(0);
  for (int64_t first = 0; first < op.getHeads();
       first += attn_tile::ScanOp::kMaxCount) {
    auto differs = [&](Scalar index) {
      Scalar head = index + first;
      return b.fetch(op.getKvHeads(), head)
          .equals(head / group)
          .select(b.i32(0), 1);
    };
    mismatches = mismatches + b.scan(b.i32(op.getHeads() - first),
                                     /*limit=*/Value(), differs)
                                  .getSum();
  }
  return mismatches > 0;
}

/// A section is as many heads as have their keys and values in the cache at
/// once. All tiles of one section come before those of the next.
Scalar WorkItem::orderBySections(Scalar tile, Scalar tiles, Scalar isMixed) {
  int64_t fitting =
      (op.getScheduleAttr().getSection() << 20) / getBytesPerKey(op);
  // Decodes that stream past leave the prompts little of the cache.
  Scalar room = isMixed.select(b.i32(fitting / 4), fitting);
  // The launch ends with the first sequence, and evenly only if its last
  // section has several items for each SM.
  Scalar many = kernel.pass(countProcessors(kernel.host) * kItemsInLastSection);
  Scalar isLast = sequence.equals(0) & (queries.count * 2 > keys.length);
  room = (isLast & (tiles * (room / keys.length.max(1)) < many))
             .select(room * kItemsInLastSection, room);
  Scalar heads = (room / keys.length.max(1)).clamp(1, work.headTiles);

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
  kernel.requireExtent(op.getPrefixes(), 0, sequences,
                       "the number of sequences");
  // The op that it serves sees to the rest.
  if (op.isForPrefixes())
    return;
  if (Value starts = op.getQueryStarts())
    kernel.requireExtent(starts, 0, sequences + 1,
                         "one more than the sequences");
  else
    kernel.requireExtent(op.getQuery(), 0, sequences * op.getTokens(),
                         "sequences x " + Twine(op.getTokens()));

  SmallVector<Segment, 2> segments = getSegments(op.getKeys());
  for (auto [k, v] : llvm::zip(segments, getSegments(op.getValues())))
    KeyView::requireShapes(kernel, k.view, v.view, sequences);
  if (segments.size() > 1)
    if (Scalar own = segments.back().view.countSequences(host))
      kernel.require(own.equals(sequences),
                     "the second segment must have {0} sequences, but has {1}",
                     {sequences, own});

  for (Value list : {op.getSinks(), op.getKvHeads()})
    kernel.requireExtent(list, 0, host.index(op.getHeads()),
                         "the number of query heads");

  SmallVector<Value> results = {op.getOut(), op.getLse()};
  if (partial && partial.getWholeOut()) {
    // attn-partition has sized the partial results.
    results = {partial.getWholeOut(), partial.getWholeLse()};
  } else if (partial) {
    llvm::append_values(results, partial.getMax(), partial.getSum());
    Scalar parts = host.dim(op.getOut(), 2);
    std::string name = "'" + describeBuffer(op.getOut()) + "'";
    kernel.require((parts > 0) | tokens.equals(0),
                   name + " needs at least one partition");
    for (Value statistic : llvm::drop_begin(results))
      kernel.requireExtent(statistic, 2, parts, "as in " + name);
  }
  llvm::append_values(results, op.getKeyLse(), op.getKeyMax());
  for (Value result : results)
    kernel.requireExtent(result, 0, tokens,
                         "as in '" + describeBuffer(op.getQuery()) + "'");
}

Access WorkItem::accessRows(Value buffer, bool hasColumns) {
  auto type = cast<MemRefType>(buffer.getType());
  Value zero = b.i32(0);
  bool isPartial = type.getRank() - hasColumns == 3;
  Scalar token = isPartial && firstPartialRow ? firstPartialRow : firstToken;
  Access access{buffer, {token, firstHead},
                {},     {work.tokensPerTile, work.headsPerTile},
                zero,   rowCount};
  if (isPartial) {
    access.indices.push_back(part);
    access.box.push_back(1);
  } else if (op.isForPrefixes()) {
    access.gather = b.generate({work.tokensPerTile, 1}, [&](const Elements &x) {
      return Plan(b, op.getPrefixes()).getListed(firstToken + x.row);
    });
    access.indices.front() = zero;
    access.box.front() = 1;
  }
  if (hasColumns) {
    access.indices.push_back(zero);
    access.box.push_back(type.getShape().back());
  }
  return access;
}
