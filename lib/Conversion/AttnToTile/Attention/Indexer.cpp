//===- Indexer.cpp - The tile program of attn.indexer_logits --------------===//
//
// An item is one query token and a run of its keys. The rows of its tiles are
// the token's heads, so one warp takes it, and sums over the heads without
// shared memory. Neighbouring items are neighbouring tokens, which read much
// the same keys at the same time.
//
//===----------------------------------------------------------------------===//

#include "../Common/SoftmaxState.h"
#include "Attention.h"
#include "Scales.h"
#include "attn/Analysis/WorkDivision.h"

#include <cmath>

using namespace mlir;
using namespace mlir::attn;

/// Enough for each SM that the last ones leave little of it idle.
static constexpr int64_t kItemsPerProcessor = 64;
/// So many keys take about as long to multiply as the query does to load.
static constexpr int64_t kFewestKeys = 256;

static ScheduleAttr getSchedule(IndexerLogitsOp op, const Chip &chip) {
  int64_t rows = llvm::alignTo(op.getQuery().getType().getDimSize(1), 8);
  if (chip.isCpu())
    return ScheduleAttr::get(op.getContext(), Schedule{.tile = {rows, 64}});
  int64_t keys = rows * op.getKeys().getType().getDim() > 64 * 128 ? 16 : 32;
  return ScheduleAttr::get(op.getContext(),
                           Schedule{.tile = {rows, rows > 64 ? 16 : keys},
                                    .mma = MmaKind::Swapped,
                                    .query = Residence::Registers,
                                    .depth = 2,
                                    .items = 4});
}

namespace {
class IndexerTiler {
public:
  IndexerTiler(IndexerLogitsOp op, ScheduleAttr schedule)
      : op(op), keys(getView(op.getKeys())), tile(schedule.getTile()),
        kernel(op, schedule), b(kernel.device), view(kernel, keys) {}

  void build() {
    ScalarBuilder &host = kernel.host;
    Scalar tokens = host.dim(op.getQuery(), 0);
    Scalar columns = host.dim(op.getOut(), 1).min(kMaxLength);
    Scalar runs = (countProcessors(host) * kItemsPerProcessor / tokens.max(1))
                      .min(columns.min(keys.getCapacity(host)) / kFewestKeys)
                      .max(1);
    // Later tokens tend to have more keys, so they go first.
    token = kernel.pass(tokens) - 1 - kernel.getItem() % kernel.pass(tokens);
    findRange(countTokensPerSequence(tokens), kernel.pass(columns));

    Scalar first = begin / tile.columns, last = end.ceilDiv(tile.columns);
    Scalar each = (last - first)
                      .ceilDiv(kernel.pass(runs))
                      .max(kFewestKeys / tile.columns);
    first = first + kernel.getItem() / kernel.pass(tokens) * each;
    b.enterIf(first < last);
    Value query = loadQuery();
    Value weights = b.generate({tile.rows, 1}, [&](const Elements &x) {
      return b.fetch(op.getWeights(), {token, x.row});
    });
    b.forRange(first, last.min(first + each), b.i32(1), {},
               [&](Scalar step, ValueRange) {
                 score(query, weights, step * tile.columns);
                 return SmallVector<Value>();
               });
    kernel.launch(tokens * runs);
  }

private:
  Scalar countTokensPerSequence(Scalar tokens) {
    Scalar sequences = keys.countSequences(kernel.host);
    KeyView::requireShapes(kernel, keys, keys, sequences);
    for (Value buffer : SmallVector<Value>{op.getWeights(), op.getBegins(),
                                           op.getEnds(), op.getOut()})
      kernel.requireExtent(buffer, 0, tokens,
                           "as in '" + describeBuffer(op.getQuery()) + "'");
    Scalar each = tokens / sequences.max(1);
    kernel.require((each * sequences).equals(tokens),
                   "{0} tokens cannot be shared equally by {1} sequences",
                   {tokens, sequences});
    return kernel.pass(each);
  }

  void findRange(Scalar perSequence, Scalar columns) {
    sequence = view.locate(token / perSequence);
    Scalar later = perSequence - 1 - token % perSequence;
    Scalar from = op.getBegins() ? b.fetch(op.getBegins(), token) : b.i32(0);
    Scalar to = op.getEnds() ? b.fetch(op.getEnds(), token)
                             : (sequence.length - later).max(0);
    begin = from.clamp(0, sequence.length);
    firstColumnKey = op.getPacked() ? begin : b.i32(0);
    end = to.min(sequence.length).min(firstColumnKey + columns).max(begin);
    isValid = sequence.isValid & begin.equals(from) & end.equals(to);
  }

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

  void score(Value query, Value weights, Scalar first) {
    Access access =
        view.access(sequence, b.i32(0), first, tile.columns, b.i32(0));
    Value products = attn_tile::DotOp::create(
        b, query, loadKeys(b, keys, access, tile.columns, op.getProductType()),
        b.splat(tile, b.f32(0)), /*transposed=*/true);
    Value terms = b.map({products, weights}, [&](const Elements &x) {
      // Unlike `max`, this keeps a NaN.
      return b.wrap(arith::MaximumFOp::create(b, x[0], b.f32(0))) * x[1];
    });
    Value sums = b.reduce(attn_tile::Reduction::Add, terms, {1, tile.columns});
    sums = multiply(b, sums, loadTokenScales(b, keys, access, tile.columns));
    sums = multiply(b, sums, findBadPages(first));
    Value logits = b.map(sums, [&](const Elements &x) {
      return isValid.select(x[0], double{NAN});
    });
    b.store(logits, {.memref = op.getOut(),
                     .indices = {token, first - firstColumnKey},
                     .gather = {},
                     .box = {1, tile.columns},
                     .rowBegin = begin - first,
                     .rowEnd = end - first,
                     .transposed = true});
  }

  IndexerLogitsOp op;
  ViewOpInterface keys;
  TileShape tile;
  KernelBuilder kernel;
  TileBuilder &b;
  KeyView view;
  KeySequence sequence;
  Scalar token, begin, end, firstColumnKey, isValid;
};
} // namespace

void attn::tileIndexer(IndexerLogitsOp op, const Chip &chip) {
  IndexerTiler(op, getSchedule(op, chip)).build();
}
