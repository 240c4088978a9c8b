//===- MergeStates.cpp - The tile program of attn.merge_states ------------===//
//
// An item reads all of its rows before it writes any, and no other item touches
// them, so the results may replace either side.
//
//===----------------------------------------------------------------------===//

#include "../Common/SoftmaxState.h"
#include "CacheOps.h"

using namespace mlir;
using namespace mlir::attn;

void attn::tileMergeStates(MergeStatesOp op, const Chip &chip) {
  TokenKernel kernel(op, op.getLeft(), op.getLeft().getType().getDimSize(2),
                     chip);
  TileBuilder &b = kernel.device;
  Value left = kernel.load(op.getLeft()), right = kernel.load(op.getRight());
  Value leftLse = kernel.load(op.getLeftLse());
  Value rightLse = kernel.load(op.getRightLse());
  TileShape column = attn_tile::getTileShape(leftLse);
  Value ones = b.splat(column, b.f32(1)), rows = b.i32(column.rows);
  auto state = SoftmaxState::fromResults(b, left, leftLse, ones, rows);
  state = state.combine(
      b, SoftmaxState::fromResults(b, right, rightLse, ones, rows));
  kernel.store(state.getOutput(b), op.getOut());
  if (op.getLse())
    kernel.store(state.getLse(b), op.getLse());
  kernel.launch().setInPlace(true);
}
