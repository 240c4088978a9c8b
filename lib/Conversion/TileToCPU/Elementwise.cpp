//===- Elementwise.cpp - Maps and reductions over tiles in memory ---------===//

#include "CpuBuilder.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <cmath>

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn::cpu;

/// `first`, `first + 1` and so on, as a vector of `i32`.
static Scalar countFrom(CpuBuilder &b, Scalar first) {
  Value lanes = arith::ConstantOp::create(
      b, b.getI32VectorAttr(llvm::to_vector(llvm::seq<int32_t>(kLanes))));
  return b.broadcast(first.toI32()) + lanes;
}

/// What is the same in every lane stays a scalar. That includes everything that
/// depends on the row alone, which LLVM then moves out of the inner loop.
void cpu::emitMap(CpuBuilder &b, attn_tile::MapOp op, ArrayRef<Tile> inputs,
                  const Tile &result) {
  Block *body = op.getBody();
  b.forEachVector(result, [&](Scalar row, Scalar column) {
    SmallVector<Value> arguments;
    Scalar origin = b.i64(0);
    for (const Tile &input : inputs) {
      bool varies = (result.isColumn() ? input.rows : input.columns) > 1;
      arguments.push_back(b.read(input, input.rows == 1 ? origin : row,
                                 input.isColumn() ? origin : column,
                                 varies ? kLanes : 1));
    }
    arguments.push_back(result.isColumn() ? countFrom(b, row) : row.toI32());
    arguments.push_back(result.isColumn() ? b.i32(0) : countFrom(b, column));

    b.scalars.map(body->getArguments(), arguments);
    for (Operation &inner : body->without_terminator())
      emitScalarOp(b, &inner);
    Value element = b.scalars.lookup(body->getTerminator()->getOperand(0));
    b.write(b.broadcast(element), result, row, column);
  });
}

using Combiner = function_ref<Scalar(Scalar, Value)>;

/// Combines `initial` with the scalar or vector at each multiple of `step` from
/// (`row`, `column`).
static Value fold(CpuBuilder &b, const Tile &input, Scalar row, Scalar column,
                  TileShape step, Value initial, Combiner combine) {
  int64_t lanes = isa<VectorType>(initial.getType()) ? kLanes : 1;
  auto foldRow = [&](Scalar down, ValueRange sofar) {
    return b.loop(
        input.columns, step.columns, sofar,
        [&](Scalar across, ValueRange old) -> CpuBuilder::Values {
          return {combine(b.read(input, row + down, column + across, lanes),
                          old.front())};
        });
  };
  return b.loop(input.rows, step.rows, initial, foldRow).front();
}

void cpu::emitReduce(CpuBuilder &b, attn_tile::Reduction kind,
                     const Tile &input, const Tile &result) {
  bool isSum = kind == attn_tile::Reduction::Add;
  // No NaN gets past this comparison, so it is a single instruction.
  auto combine = [&](Scalar next, Value sofar) {
    return isSum ? next + sofar : (next > sofar).select(next, sofar);
  };
  Value identity = b.f32(isSum ? -0.0 : -HUGE_VAL);
  if (!input.isColumn())
    identity = b.broadcast(identity);
  TileShape step{result.rows, std::max(result.columns, kLanes)};

  b.loop(result.rows, 1, [&](Scalar row) {
    b.loop(result.columns, kLanes, [&](Scalar column) {
      Value folded = fold(b, input, row, column, step, identity, combine);
      if (result.isColumn() && !input.isColumn())
        folded = vector::ReductionOp::create(
            b,
            isSum ? vector::CombiningKind::ADD : vector::CombiningKind::MAXNUMF,
            folded,
            isSum ? arith::FastMathFlags::reassoc : arith::FastMathFlags::nnan);
      b.write(folded, result, row, column);
    });
  });
}

Value cpu::emitAny(CpuBuilder &b, const Tile &input) {
  Scalar origin = b.i64(0);
  return fold(b, input, origin, origin, {1, 1}, b.i1(false),
              [](Scalar next, Value sofar) { return next | sofar; });
}
