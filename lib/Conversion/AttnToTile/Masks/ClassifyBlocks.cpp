//===- ClassifyBlocks.cpp - The kernel of attn.classify_blocks ------------===//

#include "ClassifyBlocks.h"
#include "Classifier.h"

using namespace mlir;
using namespace mlir::attn;

void attn::tileClassifyBlocks(ClassifyBlocksOp op, const Chip &chip) {
  KernelBuilder kernel(op, getClassifyingSchedule(op.getContext(), chip));
  ScalarBuilder &host = kernel.host;
  TileBuilder &b = kernel.device;
  Value states = op.getStates();
  int64_t height = op.getRowsAttr().getInt(),
          width = op.getColumnsAttr().getInt();
  Scalar heads = host.dim(states, 1), rows = host.dim(states, 2),
         columns = host.dim(states, 3);
  kernel.require((rows <= kMaxLength / height) &
                     (columns <= kMaxLength / width),
                 "'" + describeBuffer(states) +
                     "' must cover fewer than 2^30 queries and keys");
  Scalar allRows = host.dim(states, 0) * heads * rows;
  Scalar step = columns.ceilDiv(countClassifyingItems(host, allRows, columns))
                    .clamp(1, TileStates::kMostTiles);
  Scalar steps = columns.ceilDiv(step);

  Scalar rest = kernel.getItem();
  auto takeDigit = [&](Scalar base) {
    Scalar digit = rest % kernel.pass(base);
    rest = rest / kernel.pass(base);
    return digit;
  };
  Scalar first = takeDigit(steps) * kernel.pass(step);
  Scalar row = takeDigit(rows), head = takeDigit(heads), sequence = rest;
  Span blocks{first, (kernel.pass(columns) - first).min(kernel.pass(step))};
  Scalar queries = (b.wrap(op.getQueries()).max(0) - row * height).min(height);
  Scalar keys = b.wrap(op.getKeys()).clamp(0, kMaxLength);

  TileStates found =
      Classifier(b, op.getMask(), sequence, {head, b.i32(1)},
                 {row * height, queries}, keys, width)
          .classify({first, (queries > 0).select(blocks.count, 0)});
  Value tile = b.generate({TileStates::kMostTiles, 1},
                          [&](const Elements &x) { return found.get(x.row); });
  b.store(tile, {.memref = states,
                 .indices = {sequence, head, row, first},
                 .gather = {},
                 .box = {1, 1, 1, TileStates::kMostTiles},
                 .rowBegin = b.i32(0),
                 .rowEnd = blocks.count});
  kernel.launch(allRows * steps);
}
