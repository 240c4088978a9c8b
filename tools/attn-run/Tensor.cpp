//===- Tensor.cpp - The values of a function, on the host -----------------===//

#include "Tensor.h"

#include <bit>
#include <cmath>
#include <cstring>

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn::run;

static constexpr size_t kRowAlignment = 16;

unsigned run::getWidth(Type type) {
  return type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
}

double run::getLargest(Type type) {
  auto real = dyn_cast<FloatType>(type);
  return real ? APFloat::getLargest(real.getFloatSemantics()).convertToDouble()
              : INT8_MAX;
}

Number Number::get(Type type, int64_t value) {
  if (isa<FloatType>(type))
    return static_cast<double>(value);
  return APInt(64, value).trunc(getWidth(type));
}

// APFloat would do for all types, but is too slow for large tensors.
APInt run::encodeFloat(Type type, double value) {
  if (type.isFloat(8)) {
    APFloat narrow(value);
    bool losesInfo = false;
    narrow.convert(cast<FloatType>(type).getFloatSemantics(),
                   APFloat::rmNearestTiesToEven, &losesInfo);
    return narrow.bitcastToAPInt();
  }
  if (type.isF64())
    return APInt::doubleToBits(value);
  if (type.isF16())
    return {16, std::bit_cast<uint16_t>(static_cast<_Float16>(value))};
  auto bits = std::bit_cast<uint32_t>(static_cast<float>(value));
  if (type.isF32())
    return {32, bits};
  uint32_t toEven = 0x7fff + ((bits >> 16) & 1);
  return {16, std::isnan(value) ? 0x7fc0 : (bits + toEven) >> 16};
}

double run::decodeFloat(Type type, uint64_t bits) {
  if (type.isFloat(8))
    return APFloat(cast<FloatType>(type).getFloatSemantics(), APInt(8, bits))
        .convertToDouble();
  if (type.isF64())
    return std::bit_cast<double>(bits);
  if (type.isF16())
    return std::bit_cast<_Float16>(static_cast<uint16_t>(bits));
  return std::bit_cast<float>(
      static_cast<uint32_t>(type.isF32() ? bits : bits << 16));
}

double run::roundTo(Type type, double value) {
  return decodeFloat(type, encodeFloat(type, value).getZExtValue());
}

Tensor::Tensor(MemRefType type, Index wanted, bool isUnaligned)
    : element(type.getElementType()),
      elementBytes(llvm::divideCeil(getWidth(element), 8)),
      isFloat(isa<FloatType>(element)), shape(type.getShape()),
      strides(type.getStridesAndOffset().first),
      origin(isUnaligned ? elementBytes : 0) {
  int64_t span = 1;
  for (auto [extent, fallback, stride] : llvm::zip(shape, wanted, strides)) {
    if (ShapedType::isDynamic(extent))
      extent = fallback;
    if (ShapedType::isStatic(stride))
      span = std::max(span, stride * extent);
  }
  if (span > 1 && !isUnaligned)
    span = llvm::alignTo(span, kRowAlignment / elementBytes);
  int64_t last = 0;
  for (auto [extent, stride] : llvm::reverse(llvm::zip(shape, strides))) {
    if (ShapedType::isDynamic(stride))
      stride = std::exchange(span, span * std::max<int64_t>(extent, 1));
    last += (extent - 1) * stride;
  }
  if (!llvm::is_contained(shape, 0))
    byteCount = origin + (last + 1) * elementBytes;
  storage.resize(llvm::divideCeil(byteCount, sizeof(Chunk)));
  llvm::fill(getBytes(), '\xff');
}

Tensor Tensor::getWideLike(const Tensor &other) {
  Type wide = Float64Type::get(other.element.getContext());
  return {MemRefType::get(other.shape, wide), other.shape};
}

Tensor Tensor::widen() const {
  Tensor wide = getWideLike(*this);
  forEachIndex(1, [&](Index index) { wide.setRow(index, getRow(index)); });
  return wide;
}

MutableArrayRef<char> Tensor::getBytes() {
  return {reinterpret_cast<char *>(storage.data()), byteCount};
}

bool Tensor::contains(Index index) const {
  return llvm::all_of(llvm::zip(index, shape), [](auto pair) {
    auto [position, extent] = pair;
    return position >= 0 && position < extent;
  });
}

void Tensor::forEachUnder(Index prefix, unsigned skipped,
                          function_ref<void(Index)> body) const {
  if (prefix.size() + skipped == getRank())
    return body(prefix);
  SmallVector<int64_t> index(prefix);
  for (index.push_back(0); index.back() < shape[prefix.size()]; ++index.back())
    forEachUnder(index, skipped, body);
}

size_t Tensor::getByteOffset(Index index, int64_t column) const {
  assert(contains(index) && "index out of bounds");
  int64_t offset = column == 0 ? 0 : column * strides.back();
  for (auto [position, stride] : llvm::zip(index, strides))
    offset += position * stride;
  return origin + offset * elementBytes;
}

Number Tensor::get(Index index, int64_t column) const {
  uint64_t bits = 0;
  std::memcpy(&bits,
              reinterpret_cast<const char *>(storage.data()) +
                  getByteOffset(index, column),
              elementBytes);
  if (isFloat)
    return decodeFloat(element, bits);
  return Number::get(element, static_cast<int64_t>(bits));
}

void Tensor::set(Index index, const Number &value, int64_t column) {
  uint64_t bits = (isFloat ? encodeFloat(element, value.real) : value.integer)
                      .getZExtValue();
  std::memcpy(&getBytes()[getByteOffset(index, column)], &bits, elementBytes);
}

std::vector<double> Tensor::getRow(Index index) const {
  std::vector<double> row(shape.back());
  for (int64_t column = 0; column < shape.back(); ++column) {
    Number number = get(index, column);
    row[column] = isFloat ? number.real : number.integer.signedRoundToDouble();
  }
  return row;
}

void Tensor::setRow(Index index, ArrayRef<double> row) {
  int64_t most = llvm::maxIntN(getWidth(element));
  auto round = [&](double value) {
    return Number::get(element,
                       std::clamp<int64_t>(std::llround(value), -most, most));
  };
  for (int64_t column = 0; column < shape.back(); ++column)
    set(index, isFloat ? Number(row[column]) : round(row[column]), column);
}

void Tensor::copyRow(Index index, Tensor &source, Index from) {
  const char *bytes = &source.getBytes()[source.getByteOffset(from, 0)];
  int64_t run = strides.back() == 1 ? shape.back() : 1;
  for (int64_t column = 0; column < shape.back(); column += run)
    std::copy_n(bytes + column * elementBytes, run * elementBytes,
                &getBytes()[getByteOffset(index, column)]);
}
