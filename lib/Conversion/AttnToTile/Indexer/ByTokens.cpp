//===- ByTokens.cpp - The indexer for few queries: stream the keys --------===//
//
// An item is one query token and a run of its keys. The rows of its tiles are
// the token's heads, so one warp takes it, and sums over the heads without
// shared memory. Neighbouring items are neighbouring tokens, which read much
// the same keys at the same time.
//
//===----------------------------------------------------------------------===//

#include "../Attention/Scales.h"
#include "../Common/SoftmaxState.h"
#include "Indexer.h"

#include <cmath>

using namespace mlir;
using namespace mlir::attn;

/// Enough for each SM that the last ones leave little of it idle.
static constexpr int64_t kItemsPerProcessor = 16;
/// So many keys take about as long to multiply as the query does to load.
static constexpr int64_t kFewestKeys = 128;

static ScheduleAttr getSchedule(IndexerLogitsOp op, const Chip &chip) {
  int64_t rows = llvm::alignTo(op.getQuery().getType().getDimSize(1), 8);
  if (chip.isCpu())
    return ScheduleAttr::get(op.getContext(), Schedule{.tile = {rows, 64}});
  // The queries and the products share a thread's registers.
  bool isLarge = rows > 64 || rows * op.getKeys().getType().getDim() > 64 * 128;
  return ScheduleAttr::get(op.getContext(),
                           Schedule{.tile = {rows, isLarge ? 16 : 32},
                                    .mma = MmaKind::Swapped,
                                    .query = Residence::Registers,
                                    .depth = 2,
                                    .items = 4});
}

namespace {
class Tiler {
public:
  Tiler(IndexerLogitsOp op, ScheduleAttr schedule)
      : op(op), keys(getView(op.getKeys())), tile(schedule.getTile()),
        kernel(op, schedule), b(kernel.device), view(kernel, keys) {}

  void build() {
    ScalarBuilder &host = kernel.host;
    Scalar runs =
        (countProcessors(host) * kItemsPerProcessor / kernel.tokens.max(1))
            .min(kernel.columns.min(keys.getCapacity(host)) / kFewestKeys)
            .max(1);
    // Later tokens tend to have more keys, so they go first.
    Scalar tokens = kernel.pass(kernel.tokens);
    token = tokens - 1 - kernel.getItem() % tokens;
    sequence = view.locate(token / kernel.pass(kernel.tokensPerSequence));
    range = kernel.findRange(sequence, token);

    Scalar first = range.begin / tile.columns;
    Scalar end = range.end.ceilDiv(tile.columns);
    Scalar each = (end - first)
                      .ceilDiv(kernel.pass(runs))
                      .max(kFewestKeys / tile.columns);
    first = first + kernel.getItem() / tokens * each;
    b.enterIf(first < end);
    Value query = loadQuery();
    Value halves = b.generate({tile.rows, 1}, [&](const Elements &x) {
      return b.fetch(op.getWeights(), {token, x.row}) * 0.5;
    });
    b.forRange(first, end.min(first + each), b.i32(1), {},
               [&](Scalar step, ValueRange) {
                 score(query, halves, step * tile.columns);
                 return SmallVector<Value>();
               });
    kernel.launch(kernel.tokens * runs);
  }

private:
  Value loadQuery() {
    ArrayRef<int64_t> shape = op.getQuery().getType().getShape();
    Value zero = b.i32(0);
    Access access{
        op.getQuery(), {token, zero, zero}, {}, {1, shape[1], shape[2]},
        zero,          b.i32(shape[1])};
    return b.convert(
        b.load(access, {tile.rows, op.getKeys().getType().getPaddedDim()}),
        op.getProductType());
  }

  /// A row that is NaN at the keys whose page is bad, and otherwise 1.
  Value findBadPages(Scalar first) {
    if (!isa<PagedKVOp>(keys))
      return {};
    return b.asRow(b.generate({tile.columns, 1}, [&](const Elements &x) {
      return view
          .fetchPage(sequence, (first + x.row) / keys.getViewType().getPage())
          .below(countPages(kernel, keys, keys))
          .select(b.f32(1), double{NAN});
    }));
  }

  void score(Value query, Value halves, Scalar first) {
    Access access =
        view.access(sequence, b.i32(0), first, tile.columns, b.i32(0));
    Value products = attn_tile::DotOp::create(
        b, query, loadKeys(b, keys, access, tile.columns, op.getProductType()),
        b.splat(tile, b.f32(0)), /*transposed=*/true);
    Value sums = b.reduce(attn_tile::Reduction::Add,
                          kernel.weigh(products, halves), {1, tile.columns});
    sums = multiply(b, sums, loadTokenScales(b, keys, access, tile.columns));
    kernel.store(multiply(b, sums, findBadPages(first)), token, range, first);
  }

  IndexerLogitsOp op;
  ViewOpInterface keys;
  TileShape tile;
  IndexerKernel kernel;
  TileBuilder &b;
  KeyView view;
  KeySequence sequence;
  Scalar token;
  KeyRange range;
};
} // namespace

void attn::tileIndexerByTokens(IndexerLogitsOp op, const Chip &chip) {
  Tiler(op, getSchedule(op, chip)).build();
}
