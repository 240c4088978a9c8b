//===- Indexer.cpp - The kernels of attn.indexer_logits -------------------===//

#include "Indexer.h"

#include <cmath>

using namespace mlir;
using namespace mlir::attn;

/// With fewer queries, a key is not worth holding for them.
static constexpr int64_t kManyTokens = 64;

void attn::tileIndexer(IndexerLogitsOp op, TargetAttr target) {
  const Chip &chip = target.getChipInfo();
  bool hasRoom = target.getSmemBudget() == chip.smemLimit;
  auto keys = op.getKeys().getDefiningOp<RaggedKVOp>();
  ArrayRef<int64_t> query = op.getQuery().getType().getShape();
  if (!chip.hasWgmma() || !hasRoom || !keys || keys.getRecord() ||
      query[1] % 16 != 0 || query[2] % 16 != 0 || isUnaligned(op.getQuery()))
    return tileIndexerByTokens(op, chip);
  ScalarBuilder b(op);
  Scalar many = keys.countSequences(b) * kManyTokens;
  auto branch = scf::IfOp::create(b, b.dim(op.getQuery(), 0) >= many,
                                  /*withElseRegion=*/true);
  auto large = cast<IndexerLogitsOp>(branch.getThenBodyBuilder().clone(*op));
  auto small = cast<IndexerLogitsOp>(branch.getElseBodyBuilder().clone(*op));
  tileIndexerByKeys(large);
  tileIndexerByTokens(small, chip);
  large.erase();
  small.erase();
}

IndexerKernel::IndexerKernel(IndexerLogitsOp op, ScheduleAttr schedule)
    : KernelBuilder(op, schedule), tokens(host.dim(op.getQuery(), 0)),
      sequences(getView(op.getKeys()).countSequences(host)),
      tokensPerSequence(tokens / sequences.max(1)),
      columns(host.dim(op.getOut(), 1).min(kMaxLength)), op(op) {
  ViewOpInterface keys = getView(op.getKeys());
  KeyView::requireShapes(*this, keys, keys, sequences);
  for (Value buffer : SmallVector<Value>{op.getWeights(), op.getBegins(),
                                         op.getEnds(), op.getOut()})
    requireExtent(buffer, 0, tokens,
                  "as in '" + describeBuffer(op.getQuery()) + "'");
  require((tokensPerSequence * sequences).equals(tokens),
          "{0} tokens cannot be shared equally by {1} sequences",
          {tokens, sequences});
}

KeyRange IndexerKernel::findRange(const KeySequence &sequence, Scalar token) {
  TileBuilder &b = device;
  Scalar later = (sequence.number + 1) * pass(tokensPerSequence) - 1 - token;
  Scalar from = op.getBegins() ? b.fetch(op.getBegins(), token) : b.i32(0);
  Scalar to = op.getEnds() ? b.fetch(op.getEnds(), token)
                           : (sequence.length - later).max(0);
  Scalar begin = from.clamp(0, sequence.length);
  Scalar origin = op.getPacked() ? begin : b.i32(0);
  Scalar end = to.min(sequence.length).min(origin + pass(columns)).max(begin);
  Scalar isValid = sequence.isValid & begin.equals(from);
  return {begin, end, origin, isValid & end.equals(to)};
}

Value IndexerKernel::weigh(Value products, Value weights) {
  return device.map({products, weights}, [&](const Elements &x) {
    // Twice `max(x, 0)`, but this keeps a NaN, and runs at the full rate.
    return arith::MulFOp::create(device, x[0] + x[0].abs(), x[1],
                                 arith::FastMathFlags::contract);
  });
}

void IndexerKernel::store(Value logits, Scalar token, const KeyRange &range,
                          Scalar first) {
  TileShape shape = attn_tile::getTileShape(logits);
  logits = device.map(logits, [&](const Elements &x) {
    return range.isValid.select(x[0], double{NAN});
  });
  device.store(logits, {.memref = op.getOut(),
                        .indices = {token, first - range.origin},
                        .gather = {},
                        .box = {1, shape.rows * shape.columns},
                        .rowBegin = range.begin - first,
                        .rowEnd = range.end - first,
                        .transposed = shape.rows == 1});
}
