//===- AttnRecords.cpp - Cache formats as data ----------------------------===//

#include "Verifiers.h"
#include "attn/Support/Codes.h"

using namespace mlir;
using namespace mlir::attn;

/// A GPU's thread decodes 16 columns at once, and its warp a panel of 64.
static constexpr int64_t kPieceColumns = 16, kPanelColumns = 64;
static constexpr int64_t kAlignment = 16;
static constexpr int64_t kMostBytes = 4096;

LogicalResult FieldAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                int64_t count, Type codeType, int64_t offset,
                                FieldAttr scales) {
  if (!isFormat(codeType) &&
      !isa<Float32Type, Float16Type, BFloat16Type, Float4E2M1FNType,
           Float8E8M0FNUType>(codeType))
    return emitError() << "a field cannot hold " << codeType;
  if (count < 1 || count > kMostBytes || offset < 0 || offset > kMostBytes)
    return emitError() << "a field's count must be from 1, and its offset from "
                          "0, to "
                       << kMostBytes;
  if (!scales)
    return success();
  if (scales.getScales() ||
      !isa<Float32Type, Float8E4M3FNType, Float8E8M0FNUType>(
          scales.getCodeType()))
    return emitError() << "scales are f32, f8E4M3FN or f8E8M0FNU, and have "
                          "none of their own";
  if (scales.getOffset() % (scales.getBits() / 8) != 0)
    return emitError() << "f32 scales must start at a multiple of 4 bytes";
  if (codeType.getIntOrFloatBitWidth() > 8 ||
      count % (scales.getCount() * kPieceColumns) != 0)
    return emitError() << "each scale must serve a multiple of "
                       << kPieceColumns << " codes of at most 8 bits";
  return success();
}

bool FieldAttr::widensExactlyTo(Type element) const {
  if (!getScales() || (getGroup() != 16 && getGroup() != 32))
    return false;
  bool isNibbles = isa<Float4E2M1FNType>(getCodeType());
  // cp.async moves no fewer than 4 bytes.
  if (getScales().getCount() % 4 != 0 ||
      !(isNibbles || isa<Float8E4M3FNType>(getCodeType())))
    return false;
  if (isa<Float8E8M0FNUType>(getScales().getCodeType()))
    return element.isBF16();
  return isNibbles && isa<Float8E4M3FNType>(getScales().getCodeType()) &&
         (element.isF16() || element.isBF16());
}

double FieldAttr::getPackedFactor() const {
  return isa<Float8E4M3FNType>(getScales().getCodeType()) ? 0x1p-7 : 1;
}

Scalar FieldAttr::read(ScalarBuilder &b, Scalar index,
                       function_ref<Scalar(FieldAttr, Scalar)> readByte) const {
  Scalar first = index * getBits() / 8 + getOffset(), code = b.i32(0);
  for (int64_t byte :
       llvm::reverse(llvm::seq(llvm::divideCeilSigned(getBits(), 8))))
    code = code * 256 + (readByte(*this, first + byte).toI32() & 0xff);
  if (getBits() == 4)
    code = (index & 1).equals(0).select(code & 15, code / 16);
  Scalar value = decode(b, code, getCodeType());
  return getScales() ? value * getScales().read(b, index / getGroup(), readByte)
                     : value;
}

/// The fields and their scales.
static SmallVector<FieldAttr> getRuns(ArrayRef<FieldAttr> fields) {
  SmallVector<FieldAttr> runs(fields);
  for (FieldAttr field : fields)
    if (field.getScales())
      runs.push_back(field.getScales());
  return runs;
}

LogicalResult RecordAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 ArrayRef<FieldAttr> fields) {
  for (FieldAttr field : fields) {
    if (isa<Float32Type, Float8E8M0FNUType>(field.getCodeType()))
      return emitError() << "only scales may be " << field.getCodeType();
    if (field.getCount() % kPanelColumns != 0 ||
        field.getOffset() % kAlignment != 0)
      return emitError() << "a field has a multiple of " << kPanelColumns
                         << " codes, at a multiple of " << kAlignment
                         << " bytes";
  }
  SmallVector<FieldAttr> runs = getRuns(fields);
  std::ranges::sort(runs, {}, &FieldAttr::getOffset);
  for (auto [run, next] : llvm::zip(runs, llvm::drop_begin(runs)))
    if (run.getEnd() > next.getOffset())
      return emitError() << "two fields hold byte " << next.getOffset();
  return success();
}

int64_t RecordAttr::getColumns() const {
  return llvm::sum_of(llvm::map_range(
      getFields(), [](FieldAttr field) { return field.getCount(); }));
}

FieldAttr RecordAttr::getBlocks(Value memory, Value tail) const {
  FieldAttr field = getFields().front(), scales = field.getScales();
  if (getFields().size() > 1 || !scales || scales.getBits() != 8 || !tail)
    return {};
  auto getBytes = [](Value buffer) {
    return cast<MemRefType>(buffer.getType()).getShape().back();
  };
  bool fillsBuffers = field.getOffset() == 0 &&
                      field.getEnd() == getBytes(memory) &&
                      scales.getOffset() == field.getEnd() &&
                      scales.getCount() == getBytes(tail);
  return fillsBuffers && field.getGroup() <= 32 ? field : FieldAttr();
}

LogicalResult RecordAttr::verifyBuffers(Operation *op, Value memory,
                                        Value tail) const {
  auto type = cast<MemRefType>(memory.getType());
  int64_t bytes = type.getShape().back(), all = bytes;
  if (!type.getElementType().isInteger(8) || bytes < 1 ||
      bytes % kAlignment != 0 || isUnaligned(memory))
    return op->emitOpError() << "records need aligned rows of i8, a static "
                                "multiple of "
                             << kAlignment << " long";
  if (failed(verifyRows(op, "the records", memory, {})))
    return failure();
  if (tail) {
    auto rest = cast<MemRefType>(tail.getType());
    if (rest.getRank() != type.getRank() || rest.getShape().back() < 1 ||
        !rest.getElementType().isInteger(8))
      return op->emitOpError("the tail needs the dimensions of the records, "
                             "and static rows of i8");
    if (failed(verifyRows(op, "the tail", tail, type.getShape().drop_back())))
      return failure();
    all += rest.getShape().back();
  }
  for (FieldAttr run : getRuns(getFields())) {
    bool isInTail =
        run.getOffset() >= bytes && !llvm::is_contained(getFields(), run);
    if (int64_t room = isInTail ? all : bytes; run.getEnd() > room)
      return op->emitOpError() << run << " ends at byte " << run.getEnd()
                               << ", but its buffer at " << room;
  }
  return success();
}
