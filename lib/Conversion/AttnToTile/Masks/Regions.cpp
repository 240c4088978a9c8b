//===- Regions.cpp - An op's regions inside a kernel ----------------------===//

#include "Regions.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <numeric>

using namespace mlir;
using namespace mlir::attn;

Scalar attn::inlineLoad(TileBuilder &b, Value memref, ValueRange indices) {
  return b.fetch(memref,
                 llvm::map_to_vector(indices, [&](Value index) -> Value {
                   auto cast = index.getDefiningOp<arith::IndexCastOp>();
                   if (cast && cast.getIn().getType().isInteger(32))
                     return cast.getIn();
                   // Clamping keeps an index that exceeds an i32 out of bounds.
                   return b.wrap(index).clamp(-1, INT32_MAX).toI32();
                 }));
}

IRMapping attn::inlineScalarRegion(TileBuilder &b, Region &region,
                                   ValueRange arguments) {
  IRMapping mapping;
  mapping.map(region.getArguments(), arguments);
  for (Operation &op : region.front().without_terminator()) {
    auto load = dyn_cast<memref::LoadOp>(op);
    if (!load) {
      b.clone(op, mapping);
      continue;
    }
    auto indices = llvm::map_to_vector(load.getIndices(), [&](Value index) {
      return mapping.lookupOrDefault(index);
    });
    mapping.map(load.getResult(),
                Value(inlineLoad(b, load.getMemRef(), indices)));
  }
  return mapping;
}

/// The constant by which `op` divides, also in the guise of bits; or 0.
static int64_t getDivisor(Operation *op) {
  using namespace arith;
  int64_t number = getConstantIntValue(op->getOperands().back()).value_or(0);
  if (number <= 0 || number >= kMaxLength)
    return 0;
  if (isa<ShRSIOp, ShRUIOp>(op))
    return number < 31 ? 1 << number : 0;
  if (isa<AndIOp>(op))
    return llvm::isMask_64(number) ? number + 1 : 0;
  return isa<DivUIOp, DivSIOp, FloorDivSIOp, RemUIOp, RemSIOp>(op) ? number : 0;
}

/// A quotient or a remainder of the key's position by a constant, or null.
static Value divideByRuns(Operation *op, KeyPlace key) {
  bool isRemainder = isa<arith::RemUIOp, arith::RemSIOp, arith::AndIOp>(op);
  int64_t divisor = getDivisor(op);
  int64_t run = std::gcd(divisor, key.alignment);
  if (divisor == 0 || run == 1)
    return {};
  Scalar start = key.first + key.column / run * run;
  return isRemainder ? start % divisor + key.column % run : start / divisor;
}

/// The distance between the two positions as an `f32`, or null. Up to 2^24, one
/// conversion for a whole row gives the same.
static Value convertDistance(TileBuilder &b, Operation *op, Value query,
                             Value position, KeyPlace key) {
  auto real = dyn_cast<arith::SIToFPOp>(op);
  auto distance = real ? real.getIn().getDefiningOp<arith::SubIOp>() : nullptr;
  if (!distance || !real.getType().isF32() ||
      !llvm::is_contained(distance->getOperands(), query) ||
      !llvm::is_contained(distance->getOperands(), position))
    return {};
  auto convert = [&](Value number) {
    return arith::SIToFPOp::create(b, real.getType(), number);
  };
  constexpr auto kRegroups = arith::FastMathFlags::reassoc;
  Value column = convert(key.column);
  if (distance.getLhs() == position)
    return arith::AddFOp::create(b, convert(key.first - query), column,
                                 kRegroups);
  return arith::SubFOp::create(b, convert(b.wrap(query) - key.first), column,
                               kRegroups);
}

IRMapping attn::inlineForKey(TileBuilder &b, Region &region,
                             ValueRange arguments, KeyPlace key) {
  Value position = key.first + key.column;
  SmallVector<Value> all(arguments);
  all.push_back(position);
  IRMapping values = inlineScalarRegion(b, region, all);
  if (key.alignment == 1)
    return values;
  OpBuilder::InsertionGuard guard(b);
  for (Operation &original : region.front().without_terminator()) {
    Operation *op = values.lookupOrNull(&original);
    if (!op || op->getNumOperands() == 0)
      continue;
    b.setInsertionPoint(op);
    if (Value shared =
            op->getOperand(0) == position
                ? divideByRuns(op, key)
                : convertDistance(b, op, arguments.back(), position, key))
      op->getResult(0).replaceAllUsesWith(shared);
  }
  return values;
}
