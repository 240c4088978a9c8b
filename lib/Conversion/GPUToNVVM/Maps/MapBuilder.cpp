//===- MapBuilder.cpp - A map's region for one thread's elements ----------===//

#include "MapBuilder.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mlir::attn;
using attn_tile::MapOp;

MapBuilder::MapBuilder(ThreadBuilder &b, MapOp op, Converted<MapOp> operands)
    : b(b), body(op.getBody()), op(op), operands(operands) {
  Distribution tile(op.getType());
  for (int64_t index : llvm::seq(tile.rows.getCount()))
    rows.push_back(tile.rows.getPosition(b, index));
  for (int64_t index : llvm::seq(tile.columns.getCount()))
    columns.push_back(tile.columns.getPosition(b, index));

  byColumn.insert(body->getArguments().back());
  byInputs.insert_range(body->getArguments().drop_back(2));
  for (Operation &inner : *body)
    for (DenseSet<Value> *values : {&byColumn, &byInputs})
      if (llvm::any_of(inner.getOperands(),
                       [&](Value v) { return values->contains(v); }))
        values->insert_range(inner.getResults());
}

int64_t MapBuilder::countNeighbours() const {
  int64_t count = 1;
  while (count < std::ssize(columns) && columns[count].offset == count)
    ++count;
  return count;
}

static bool mayRegroup(Operation *op) {
  return bitEnumContainsAll(
      cast<arith::ArithFastMathInterface>(op).getFastMathFlagsAttr().getValue(),
      arith::FastMathFlags::reassoc);
}

/// Keeps the constant part of a column apart. Otherwise each of a thread's
/// column numbers ends up holding a register, and no quotients are shared.
Value MapBuilder::buildOnColumn(Operation *op, Position column,
                                IRMapping &known) {
  using enum arith::CmpIPredicate;
  Value number = body->getArguments().back();
  if (isa<arith::AddFOp, arith::SubFOp>(op) && mayRegroup(op) &&
      matchPattern(op->getOperand(1),
                   m_Op<arith::SIToFPOp>(matchers::m_Val(number)))) {
    Scalar start = b.wrap(known.lookupOrDefault(op->getOperand(0)));
    Value base = arith::SIToFPOp::create(b, start.getType(), column.base);
    return isa<arith::AddFOp>(op) ? start + base + column.offset
                                  : start - base - column.offset;
  }
  if (op->getNumOperands() != 2 || op->getOperand(0) != number)
    return {};
  if (std::optional<int64_t> divisor = getConstantIntValue(op->getOperand(1));
      isa<arith::DivUIOp, arith::RemUIOp>(op) && divisor > 0) {
    auto [quotient, rest] = column.divide(b, *divisor);
    return (isa<arith::DivUIOp>(op) ? quotient : rest).get();
  }
  auto compare = dyn_cast<arith::CmpIOp>(op);
  if (!compare ||
      (compare.getPredicate() != slt && compare.getPredicate() != sge))
    return {};
  Scalar limit =
      b.wrap(known.lookupOrDefault(compare.getRhs())).max(0) - column.base;
  return compare.getPredicate() == slt ? limit > column.offset
                                       : limit <= column.offset;
}

Value MapBuilder::build(Value wanted, Position row, Position column,
                        IRMapping &known) {
  if (wanted.getParentBlock() != body || known.contains(wanted))
    return known.lookupOrDefault(wanted);
  Operation *inner = wanted.getDefiningOp();
  if (!inner) {
    bool isColumn = wanted == body->getArguments().back();
    known.map(wanted, Value((isColumn ? column : row).get()));
    return known.lookup(wanted);
  }
  for (Value operand : inner->getOperands())
    build(operand, row, column, known);
  if (Value special = buildOnColumn(inner, column, known))
    known.map(wanted, special);
  else
    b.clone(*inner, known);
  return known.lookup(wanted);
}

Values MapBuilder::buildAll(Shortcut shortcut) {
  Values results;
  for (int64_t row : llvm::seq(std::ssize(rows)))
    for (int64_t column : llvm::seq(std::ssize(columns))) {
      IRMapping known;
      for (auto [input, registers, element] : llvm::zip(
               op.getInputs(), operands.getInputs(), body->getArguments()))
        known.map(
            element,
            registers[Distribution(input.getType()).getRegister(row, column)]);
      if (shortcut)
        shortcut(row, column, known);
      results.push_back(build(body->getTerminator()->getOperand(0), rows[row],
                              columns[column], known));
    }
  return results;
}

static Values lowerMap(ThreadBuilder &b, MapOp op, Converted<MapOp> operands) {
  MapBuilder map(b, op, operands);
  for (auto special : {buildWithMaskBits, buildWithStridedFetches})
    if (std::optional<Values> results = special(map))
      return *results;
  return map.buildAll();
}

void attn::addMapLowering(Lowerings &lowerings) { lowerings.add(lowerMap); }
