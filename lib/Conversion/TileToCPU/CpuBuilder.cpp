//===- CpuBuilder.cpp - Loops and vectors over tiles in memory ------------===//

#include "CpuBuilder.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn::cpu;

static bool isHalf(Type type) { return type.isF16() || type.isBF16(); }

Type cpu::getHeldType(Type type) {
  if (isFormat(type))
    return IntegerType::get(type.getContext(), 8);
  return isHalf(type) ? Float32Type::get(type.getContext()) : type;
}

/// The type that is loaded and stored for `element`.
static Type getStoredType(Type element) {
  if (isa<FloatType>(element) && getHeldType(element) == element)
    return element;
  return IntegerType::get(element.getContext(), getBits(element));
}

//===----------------------------------------------------------------------===//
// Control flow
//===----------------------------------------------------------------------===//

CpuBuilder::Values
CpuBuilder::loop(int64_t end, int64_t step, ValueRange initial,
                 function_ref<Values(Scalar, ValueRange)> body) {
  if (end <= 0)
    return initial;
  Scalar first = i64(0);
  if (end <= step)
    return body(first, initial);
  Value limit = i64(end);
  return forRange(first, limit, i64(step), initial, body);
}

void CpuBuilder::loop(int64_t end, int64_t step,
                      function_ref<void(Scalar)> body) {
  loop(end, step, {}, [&](Scalar index, ValueRange) {
    body(index);
    return Values();
  });
}

void CpuBuilder::forEachVector(const Tile &tile,
                               function_ref<void(Scalar, Scalar)> body) {
  loop(tile.rows, tile.isColumn() ? kLanes : 1, [&](Scalar row) {
    loop(tile.columns, kLanes, [&](Scalar column) { body(row, column); });
  });
}

//===----------------------------------------------------------------------===//
// Values
//===----------------------------------------------------------------------===//

Scalar CpuBuilder::broadcast(Value value) {
  if (isa<VectorType>(value.getType()))
    return wrap(value);
  return wrap(createOrFold<vector::BroadcastOp>(
      VectorType::get(kLanes, value.getType()), value));
}

Scalar CpuBuilder::zero(Type type) {
  return wrap(arith::ConstantOp::create(*this, getZeroAttr(type)));
}

Scalar CpuBuilder::encode(Value value, Type element) {
  auto as = [&](Type type) { return withElement(value.getType(), type); };
  if (element.isF16())
    return wrap(arith::BitcastOp::create(
        *this, as(getI16Type()),
        arith::TruncFOp::create(*this, as(element), value)));
  // LLVM would call a library. Rounds to nearest even, and keeps a NaN one.
  Scalar bits = wrap(arith::BitcastOp::create(*this, as(getI32Type()), value));
  Scalar odd = (bits / 0x10000) & 1;
  Scalar rounded = (bits + 0x7fff + odd) / 0x10000;
  return wrap(value).equals(value).select(rounded, 0x7fc0).to(as(getI16Type()));
}

Scalar CpuBuilder::decode(Value bits, Type element) {
  auto as = [&](Type type) { return withElement(bits.getType(), type); };
  if (element.isF16())
    return wrap(arith::ExtFOp::create(
        *this, as(getF32Type()),
        arith::BitcastOp::create(*this, as(element), bits),
        arith::FastMathFlagsAttr()));
  Scalar wide = wrap(arith::ExtUIOp::create(*this, as(getI32Type()), bits));
  return wrap(
      arith::BitcastOp::create(*this, as(getF32Type()), wide * 0x10000));
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

Value CpuBuilder::advance(Value pointer, Type element, Value count) {
  return LLVM::GEPOp::create(*this, pointer.getType(), getStoredType(element),
                             pointer, count);
}

Scalar CpuBuilder::load(Value pointer, Type element, int64_t lanes) {
  Type stored = getStoredType(element);
  Type type = lanes == 1 ? stored : VectorType::get(lanes, stored);
  Scalar value =
      wrap(LLVM::LoadOp::create(*this, type, pointer, countBytes(1, element)));
  if (isHalf(element))
    return decode(value, element);
  if (element.isInteger(1))
    return wrap(arith::CmpIOp::create(*this, arith::CmpIPredicate::ne, value,
                                      zero(type)));
  return value.to(withElement(type, getHeldType(element)));
}

void CpuBuilder::store(Value value, Value pointer, Type element) {
  if (isHalf(element))
    value = encode(value, element);
  else if (element.isInteger(1))
    value = arith::ExtUIOp::create(
        *this, withElement(value.getType(), getI8Type()), value);
  LLVM::StoreOp::create(*this, value, pointer, countBytes(1, element));
}

Value CpuBuilder::getAddress(const Tile &tile, Scalar row, Scalar column) {
  Value start = advance(tile.data, tile.element, row * tile.pitch);
  return advance(start, tile.element, column);
}

Scalar CpuBuilder::read(const Tile &tile, Scalar row, Scalar column,
                        int64_t lanes) {
  return load(getAddress(tile, row, column), tile.element, lanes);
}

void CpuBuilder::write(Value value, const Tile &tile, Scalar row,
                       Scalar column) {
  store(value, getAddress(tile, row, column), tile.element);
}

void CpuBuilder::copy(const Tile &from, const Tile &to) {
  if (from.data == to.data)
    return;
  forEachVector(to, [&](Scalar row, Scalar column) {
    write(read(from, row, column, kLanes), to, row, column);
  });
}
