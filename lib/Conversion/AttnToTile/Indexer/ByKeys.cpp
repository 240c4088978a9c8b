//===- ByKeys.cpp - The indexer for prompts: stream the queries -----------===//
//
// An item is a tile of keys and a run of query tokens. The keys are the rows of
// its products, and stay in registers. The columns are the heads of a few
// tokens, so the sums stay within a warp although warpgroups multiply. Both
// operands are used many times, and so are widened beforehand, unless the
// tensor cores take them as they are.
//
//===----------------------------------------------------------------------===//

#include "../Common/SoftmaxState.h"
#include "../Common/Widening.h"
#include "Indexer.h"
#include "attn/Analysis/WorkDivision.h"

using namespace mlir;
using namespace mlir::attn;

static constexpr int64_t kKeys = 192, kColumns = 128;
/// The tokens of an item: as many as one scan can test.
static constexpr int64_t kRun = attn_tile::ScanOp::kMaxCount;

static ScheduleAttr getSchedule(IndexerLogitsOp op) {
  ArrayRef<int64_t> query = op.getQuery().getType().getShape();
  int64_t tokens = std::max<int64_t>(
      llvm::bit_floor<uint64_t>(kColumns * 128 /
                                std::max<int64_t>(query[2], 128) / query[1]),
      1);
  return ScheduleAttr::get(op.getContext(),
                           Schedule{.tile = {kKeys, tokens * query[1]},
                                    .rowWarps = kKeys / 16,
                                    .mma = MmaKind::Wgmma,
                                    .query = Residence::Registers,
                                    .depth = 4,
                                    .load = LoadKind::Tma,
                                    .pingPong = true,
                                    .persistent = true});
}

static Type getOperandType(IndexerLogitsOp op) {
  KVType keys = op.getKeys().getType();
  Type query = op.getQuery().getType().getElementType();
  return isFp8Product(query, keys.getElementType(), keys.getDim())
             ? query
             : op.getProductType();
}

namespace {
class Tiler {
public:
  Tiler(IndexerLogitsOp op, ScheduleAttr schedule)
      : op(op), keys(getView(op.getKeys())), tile(schedule.getTile()),
        heads(op.getQuery().getType().getDimSize(1)),
        dim(op.getKeys().getType().getDim()),
        queryOperand(widenInWorkspace(op, op.getQuery(), getOperandType(op))),
        keyOperand(widenInWorkspace(op, keys.getMemory(), getOperandType(op))),
        kernel(op, schedule), b(kernel.device) {}

  void build() {
    // Neighbouring items have the same queries.
    Scalar tiles = keys.getCapacity(kernel.host).ceilDiv(kKeys);
    Scalar runs = kernel.tokensPerSequence.ceilDiv(kRun);
    Scalar run = kernel.getItem() / kernel.pass(tiles);
    firstKey = kernel.getItem() % kernel.pass(tiles) * kKeys;
    sequence = KeyView(kernel, keys).locate(run / kernel.pass(runs));
    Scalar each = kernel.pass(kernel.tokensPerSequence);
    Scalar first = sequence.number * each + run % kernel.pass(runs) * kRun;
    endToken = ((sequence.number + 1) * each).min(first + kRun);
    b.enterIf(countInterested(first) > 0);

    Access access = KeyView(kernel, keys)
                        .access(sequence, b.i32(0), firstKey, kKeys, b.i32(0));
    access.memref = keyOperand;
    Value held = b.load(access, {kKeys, dim}), halves = fetchHalfScales();
    b.forEach(first, endToken, b.i32(tile.columns / heads),
              [&](Scalar token) { score(held, halves, token); });
    Scalar items = kernel.sequences * runs * tiles;
    kernel.require(items <= INT32_MAX,
                   "too many queries and keys for one call");
    kernel.launch(items);
  }

private:
  /// The item's tokens that score any of its keys.
  Scalar countInterested(Scalar first) {
    auto isInterested = [&](Scalar next) {
      KeyRange range = kernel.findRange(sequence, first + next);
      return (range.begin.max(firstKey) < range.end.min(firstKey + kKeys))
          .select(b.i32(1), 0);
    };
    return b.wrap(
        b.scan(endToken - first, /*limit=*/Value(), isInterested).getSum());
  }

  /// The factor of a half goes here, where it costs nothing.
  Value fetchHalfScales() {
    return b.generate({kKeys, 1}, [&](const Elements &x) {
      if (!keys.getTokenScales())
        return b.f32(0.5);
      Scalar key = sequence.start + firstKey + x.row;
      return b.fetch(keys.getTokenScales(), {key, b.i32(0)}) * 0.5;
    });
  }

  void score(Value held, Value halves, Scalar first) {
    int64_t tokens = tile.columns / heads;
    SmallVector<KeyRange> ranges;
    for (int64_t next : llvm::seq(tokens))
      ranges.push_back(kernel.findRange(sequence, first + next));

    Value zero = b.i32(0), rows = (endToken - first) * heads;
    Value queries = b.load({queryOperand,
                            {first, zero, zero},
                            {},
                            {tokens, heads, dim},
                            zero,
                            rows},
                           {tile.columns, dim});
    Value products = attn_tile::DotOp::create(
        b, held, queries, b.splat(tile, b.f32(0)), /*transposed=*/true);
    Value weights = b.asRow(b.load(
        {op.getWeights(), {first, zero}, {}, {tokens, heads}, zero, rows},
        {tile.columns, 1}));
    Value terms = kernel.weigh(products, weights);
    for (auto [next, range] : llvm::enumerate(ranges)) {
      Value sums = b.reduce(attn_tile::Reduction::Add,
                            b.slice(terms, next * heads, heads), {kKeys, 1});
      range.end = (first + next < endToken).select(range.end, 0);
      kernel.store(multiply(b, sums, halves), first + next, range, firstKey);
    }
  }

  IndexerLogitsOp op;
  ViewOpInterface keys;
  TileShape tile;
  int64_t heads, dim;
  Value queryOperand, keyOperand;
  IndexerKernel kernel;
  TileBuilder &b;
  KeySequence sequence;
  Scalar firstKey, endToken;
};
} // namespace

void attn::tileIndexerByKeys(IndexerLogitsOp op) {
  Tiler(op, getSchedule(op)).build();
}
