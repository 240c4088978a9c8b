//===- Fma.cpp - Products in f32, without tensor cores --------------------===//
//
// Each thread sums the products for its own elements of the accumulator. It
// reads the right operand from shared memory, and gets the left one from there
// too, or from the lane that holds it.
//
//===----------------------------------------------------------------------===//

#include "Bytes.h"

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn_gpu;

/// The terms of a sum that are read at once.
static constexpr int64_t kRun = 4;

/// Up to four adjacent elements, aligned to their count, as f32.
static Values readRun(ThreadBuilder &b, BufferType type, Value buffer,
                      Position row, Position column, int64_t count) {
  Scalar address = getSharedAddress(b, type, buffer, row, column);
  if (type.getElementType().isF32())
    return ptx::loadShared(b, address, b.getF32Type(), count);
  Scalar skipped = count == kRun ? b.i32(0) : address % 4;
  Value word = ptx::loadShared(b, address - skipped, b.getI32Type(), 1).front();
  Values run;
  for (Value pair : widenBytes(b, arith::ShRUIOp::create(b, word, skipped * 8),
                               type.getElementType(), b.getF16Type()))
    run.append(ptx::unpackPair(b, pair, b.getF16Type()));
  run.truncate(count);
  return run;
}

/// An element of one of the thread's own rows, whichever lane has it.
static Value getElement(ThreadBuilder &b, const Distribution &tile,
                        ValueRange registers, int64_t row, int64_t column) {
  const Axis &axis = tile.columns;
  int64_t index =
      column / axis.getPeriod() * axis.vector + column % axis.vector;
  int64_t holder = column / axis.vector % axis.lanes;
  Scalar first = ptx::getLane(b) & ~((axis.lanes - 1) * axis.laneStride);
  return ptx::shuffleFrom(b, registers[tile.getRegister(row, index)],
                          first + holder * axis.laneStride);
}

static Values lowerFma(ThreadBuilder &b, FmaOp op, Converted<FmaOp> operands) {
  Distribution acc(op.getType());
  BufferType rhs = op.getRhs().getType();
  auto at = [&](int64_t constant) { return Position{b.i32(0), 1, constant}; };

  auto readLeft = [&](int64_t row, int64_t first) -> Values {
    Type lhs = op.getLhs().getType();
    if (auto buffer = dyn_cast<BufferType>(lhs))
      return readRun(b, buffer, operands.getLhs().front(),
                     acc.rows.getPosition(b, row), at(first), kRun);
    return llvm::map_to_vector(llvm::seq(first, first + kRun), [&](int64_t k) {
      return getElement(b, Distribution(lhs), operands.getLhs(), row, k);
    });
  };

  Values sums(operands.getAcc());
  int64_t terms = op.getTransposed() ? rhs.getColumns() : rhs.getRows();
  for (int64_t first = 0; first < terms; first += kRun) {
    auto left =
        llvm::map_to_vector(llvm::seq(acc.rows.getCount()),
                            [&](int64_t row) { return readLeft(row, first); });
    auto add = [&](int64_t term, int64_t column, Value right) {
      for (int64_t row : llvm::seq(acc.rows.getCount())) {
        Value &sum = sums[acc.getRegister(row, column)];
        sum = b.wrap(left[row][term]).fma(right, sum);
      }
    };
    Value buffer = operands.getRhs().front();
    int64_t width = op.getTransposed() ? 1 : acc.columns.vector;
    for (int64_t column = 0; column < acc.columns.getCount(); column += width) {
      Position own = acc.columns.getPosition(b, column);
      if (op.getTransposed()) {
        Values run = readRun(b, rhs, buffer, own, at(first), kRun);
        for (int64_t term : llvm::seq(kRun))
          add(term, column, run[term]);
        continue;
      }
      for (int64_t term : llvm::seq(kRun)) {
        Values run = readRun(b, rhs, buffer, at(first + term), own, width);
        for (int64_t index : llvm::seq(width))
          add(term, column + index, run[index]);
      }
    }
  }
  return sums;
}

void attn::addFmaLowerings(Lowerings &lowerings) { lowerings.add(lowerFma); }
