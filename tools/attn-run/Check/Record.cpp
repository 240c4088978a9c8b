//===- Record.cpp - The bytes of a record, and their columns --------------===//

#include "Record.h"

#include <cmath>

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn::run;

RecordBytes run::getRecord(const Tensor &memory, const Tensor *tail,
                           Index index) {
  RecordBytes bytes = memory.getRow(index);
  if (tail)
    llvm::append_range(bytes, tail->getRow(index));
  return bytes;
}

void run::setRecord(Tensor &memory, Tensor *tail, Index index,
                    const RecordBytes &bytes) {
  auto next = bytes.begin();
  for (Tensor *part : {&memory, tail})
    if (part)
      part->forEachUnder(index, 0, [&](Index at) {
        part->setInteger(at, static_cast<int64_t>(*next++));
      });
}

/// The bytes that hold one code, as a number, and the code's place in it.
static std::pair<APInt, unsigned> locate(FieldAttr field, int64_t index,
                                         const RecordBytes &bytes) {
  int64_t bit = index * field.getBits();
  APInt word(llvm::alignTo(field.getBits(), 8), 0);
  for (unsigned byte : llvm::seq(word.getBitWidth() / 8))
    word.insertBits(static_cast<int>(bytes[field.getOffset() + bit / 8 + byte]),
                    8 * byte, 8);
  return {word, bit % 8};
}

static double getNumber(FieldAttr field, int64_t index,
                        const RecordBytes &bytes) {
  auto [word, shift] = locate(field, index, bytes);
  APInt code = word.extractBits(field.getBits(), shift);
  auto real = dyn_cast<FloatType>(field.getCodeType());
  return real ? APFloat(real.getFloatSemantics(), code).convertToDouble()
              : code.signedRoundToDouble();
}

static void setNumber(FieldAttr field, int64_t index, RecordBytes &bytes,
                      double value, APFloat::roundingMode rounding) {
  auto [word, shift] = locate(field, index, bytes);
  Type type = field.getCodeType();
  if (auto real = dyn_cast<FloatType>(type)) {
    APFloat code(std::clamp(value, -getLargest(type), getLargest(type)));
    bool losesInfo = false;
    code.convert(real.getFloatSemantics(), rounding, &losesInfo);
    word.insertBits(code.bitcastToAPInt(), shift);
  } else {
    word = APInt(8, std::lrint(std::clamp(value, -128.0, 127.0)), true);
  }
  int64_t first = field.getOffset() + index * field.getBits() / 8;
  for (unsigned byte : llvm::seq(word.getBitWidth() / 8))
    bytes[first + byte] = word.extractBits(8, 8 * byte).signedRoundToDouble();
}

static double getScale(FieldAttr field, int64_t index,
                       const RecordBytes &bytes) {
  FieldAttr scales = field.getScales();
  return scales ? getNumber(scales, index / field.getGroup(), bytes) : 1;
}

std::vector<double> run::decodeRecord(RecordAttr record,
                                      const RecordBytes &bytes) {
  std::vector<double> columns;
  for (FieldAttr field : record.getFields())
    for (int64_t index : llvm::seq(field.getCount()))
      columns.push_back(getNumber(field, index, bytes) *
                        getScale(field, index, bytes));
  return columns;
}

static void encodeScales(FieldAttr field, ArrayRef<double> columns,
                         RecordBytes &bytes, double error) {
  FieldAttr scales = field.getScales();
  for (int64_t group : llvm::seq(scales.getCount())) {
    double largest = 0;
    for (double x : columns.slice(group * field.getGroup(), field.getGroup()))
      largest = std::max(largest, std::abs(x));
    double scale = largest / getLargest(field.getCodeType()) * (1 + error);
    setNumber(scales, group, bytes, std::max(scale, 0x1p-126),
              scales.getBits() == 8 ? APFloat::rmTowardPositive
                                    : APFloat::rmNearestTiesToEven);
  }
}

void run::encodeRecord(RecordAttr record, ArrayRef<double> columns,
                       RecordBytes &bytes, double error) {
  for (FieldAttr field : record.getFields()) {
    if (field.getScales())
      encodeScales(field, columns, bytes, error);
    double factor = field.getScales() ? 1 - error : 1;
    for (int64_t index : llvm::seq(field.getCount()))
      setNumber(field, index, bytes,
                columns[index] / getScale(field, index, bytes) * factor,
                APFloat::rmNearestTiesToEven);
    columns = columns.drop_front(field.getCount());
  }
}
