//===- WidenKV.cpp - The kernels of attn.widen_kv -------------------------===//
//
// The first finds where each sequence's copy starts, and whether to make any.
// The second takes units of some tokens of one head.
//
//===----------------------------------------------------------------------===//

#include "../Common/SoftmaxState.h"
#include "Attention.h"
#include "KeyView.h"
#include "Scales.h"
#include "Split.h"
#include "attn/Analysis/WorkDivision.h"

#include <cmath>

using namespace mlir;
using namespace mlir::attn;

static constexpr int64_t kUnitTokens = 32, kBlocksPerSm = 8;

/// Readers are counted in these parts of those needed, up to the most.
static constexpr int64_t kParts = 8, kMostParts = 32;

static void requireShapes(KernelBuilder &kernel, WidenKVOp op) {
  ScalarBuilder &host = kernel.host;
  ViewOpInterface keys = getView(op.getKeys());
  Scalar sequences = keys.countSequences(host);
  for (Value starts : {op.getStarts(), op.getWideStarts()})
    kernel.requireExtent(starts, 0, sequences + 1,
                         "one more than the sequences");
  KeyView::requireShapes(kernel, keys, getView(op.getValues()), sequences);
  for (Value word : {op.getDone(), op.getUndone()})
    kernel.requireExtent(word, 0, host.index(1), "one word");
  Scalar room = host.dim(op.getWideKeys(), 0);
  for (Value buffer :
       {op.getWideValues(), op.getKeyScales(), op.getValueScales()})
    kernel.requireExtent(buffer, 0, room, "as in the copy of the keys");
  Scalar fits = room <= WidenKVOp::kMostKeys;
  kernel.require(fits & (sequences <= WidenKVOp::kMostSequences),
                 "{0} tokens in {1} sequences are too many for a copy",
                 {room, sequences});
}

static void launchPlanning(WidenKVOp op) {
  KernelBuilder kernel(op, ScheduleAttr::get(op.getContext(), {.tile = {1, 1}}),
                       "place_copies");
  requireShapes(kernel, op);
  TileBuilder &b = kernel.device;
  Scalar items = kernel.host.dim(op.getWideStarts(), 0);
  Scalar room = kernel.pass(kernel.host.dim(op.getWideKeys(), 0));
  auto countQueries = [&](Scalar sequence) {
    Scalar rows = kernel.host.index(kMaxLength);
    return fetchSpan(kernel, op.getStarts(), rows, sequence).count;
  };
  // A bad length counts as too long, which leaves it to the op on the cache.
  auto countKeys = [&](Scalar sequence) {
    KeySequence keys = KeyView(kernel, op.getKeys()).locate(sequence);
    Scalar queries = countQueries(sequence);
    Scalar isLeftOut = isShort(kernel, queries, op.getTokens(), keys.length,
                               /*shared=*/{}, op.getFewKeys());
    Scalar length = keys.isValid.select(keys.length.min(room + 1), room + 1);
    return (isLeftOut | queries.equals(0)).select(b.i32(0), length);
  };
  Scalar own = kernel.getItem(), zero = b.i32(0);
  Scalar before = b.addUp(zero, zero, own, countKeys);
  b.storeScalar(before, op.getWideStarts(), own);

  b.when(own.equals(kernel.pass(items) - 1), [&] {
    auto readers = static_cast<int64_t>(op.getReaders());
    Scalar reads = b.addUp(zero, zero, own, [&](Scalar sequence) {
      Scalar queries =
          countQueries(sequence).min(readers * kMostParts / kParts);
      return countKeys(sequence).ceilDiv(kUnitTokens) *
             (queries * kParts / readers);
    });
    Scalar isDone = before <= room;
    isDone = isDone & (reads >= before / kUnitTokens * kParts);
    b.storeScalar(isDone.select(b.i32(1), 0), op.getDone(), zero);
    b.storeScalar(isDone.select(b.i32(0), 1), op.getUndone(), zero);
  });
  kernel.launch(items);
}

namespace {
class Copier {
public:
  explicit Copier(WidenKVOp op)
      : op(op), keys(getView(op.getKeys())), values(getView(op.getValues())),
        kernel(op,
               ScheduleAttr::get(op.getContext(),
                                 {.tile = {64, 16}, .rowWarps = 4}),
               "copy_keys"),
        b(kernel.device) {}

  void launch() {
    ScalarBuilder &host = kernel.host;
    int64_t heads = keys.getViewType().getHeads();
    Scalar sequences = host.dim(op.getWideStarts(), 0) - 1;
    Scalar mostTiles = host.dim(op.getWideKeys(), 0) / kUnitTokens + sequences;
    Scalar items =
        (mostTiles * heads).min(countProcessors(host) * kBlocksPerSm);
    Scalar count = kernel.pass(sequences);
    b.forEach(kernel.getItem(), getFirstTile(count) * heads, kernel.pass(items),
              [&](Scalar unit) {
                head = unit % heads;
                locate(unit / heads, count);
                b.when(target.count > 0, [&] {
                  copy(keys, op.getWideKeys(), op.getKeyScales());
                  copy(values, op.getWideValues(), op.getValueScales());
                });
              });
    kernel.launch(items, op.getUndone());
  }

private:
  /// Each sequence has a tile to spare, so none needs to know the others' ends.
  Scalar getFirstTile(Scalar number) {
    return b.fetch(op.getWideStarts(), number) / kUnitTokens + number;
  }

  void locate(Scalar tile, Scalar sequences) {
    Scalar number = findLast(
        b, sequences, [&](Scalar each) { return getFirstTile(each) <= tile; });
    sequence = KeyView(kernel, keys).locate(number);
    first = (tile - getFirstTile(number)) * kUnitTokens;
    target.first = b.fetch(op.getWideStarts(), number) + first;
    target.count = b.fetch(op.getWideStarts(), number + 1) - target.first;
  }

  Value readBlocks(ViewOpInterface view) {
    int64_t codeBytes = view.getMemory().getType().getShape().back();
    TileShape shape{kUnitTokens, view.getViewType().getDim()};
    return b.generate(shape, [&](const Elements &x) {
      SmallVector<Value> key =
          KeyView(kernel, view).locateKey(sequence, first + x.row);
      return view.getBlocks().read(b, x.column, [&](FieldAttr run, Scalar at) {
        bool isCode = run.getOffset() < codeBytes;
        SmallVector<Value> indices = key;
        indices.append({head, isCode ? at : at - codeBytes});
        return b.fetch(isCode ? view.getMemory() : view.getTail(), indices);
      });
    });
  }

  Value spoilBadPages(Value tile) {
    if (!isa<PagedKVOp>(keys))
      return tile;
    Scalar pages = countPages(kernel, keys, values);
    return b.map(tile, [&](const Elements &x) {
      Value page = KeyView(kernel, keys).locateKey(sequence, first + x.row)[0];
      return b.wrap(page).below(pages).select(x[0], double{NAN});
    });
  }

  void copy(ViewOpInterface view, Value wide, Value scales) {
    Scalar zero = b.i32(0);
    int64_t dim = view.getViewType().getDim();
    Access from =
        KeyView(kernel, view).access(sequence, head, first, kUnitTokens, zero);
    Value tile = view.getBlocks() ? readBlocks(view)
                                  : b.convert(b.load(from, {kUnitTokens, dim}),
                                              b.getF32Type());
    Access to{scales, {target.first, head}, {}, {kUnitTokens, 1},
              zero,   target.count};
    if (view.getTokenScales()) {
      Value column = b.load(accessTokenScales(view, from), {kUnitTokens, 1});
      if (scales)
        b.store(column, to);
      else
        tile = multiply(b, tile, column);
    }
    // Narrowing would make an infinity finite.
    if (isFormat(getElementTypeOrSelf(wide)))
      tile = b.map(tile, [](const Elements &x) {
        return (x[0].abs() < HUGE_VAL).select(x[0], double{NAN});
      });
    to.memref = wide;
    to.indices.push_back(zero);
    to.box.push_back(dim);
    b.store(spoilBadPages(tile), to);
  }

  WidenKVOp op;
  ViewOpInterface keys, values;
  KernelBuilder kernel;
  TileBuilder &b;
  /// Of the unit: its first key, and the rows of the copy from there on.
  KeySequence sequence;
  Scalar head, first;
  Span target;
};
} // namespace

void attn::tileWidenKV(WidenKVOp op) {
  launchPlanning(op);
  Copier(op).launch();
}
