//===- GPUOps.cpp - The attn_gpu dialect ----------------------------------===//

#include "attn/Dialect/GPU/IR/GPU.h"
#include "mlir/IR/Builders.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

using namespace mlir;
using namespace mlir::attn_gpu;

#include "attn/Dialect/GPU/IR/GPUDialect.cpp.inc"
#include "attn/Dialect/GPU/IR/GPUEnums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "attn/Dialect/GPU/IR/GPUAttrs.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "attn/Dialect/GPU/IR/GPUTypes.cpp.inc"
#define GET_OP_CLASSES
#include "attn/Dialect/GPU/IR/GPUOps.cpp.inc"

namespace {
/// Prints layouts as `#fragment` and the like, which keeps types short.
struct LayoutAliases : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(Attribute attr, raw_ostream &os) const override {
    auto layout = dyn_cast<LayoutAttr>(attr);
    if (!layout)
      return AliasResult::NoAlias;
    os << stringifyLayoutKind(layout.getKind());
    return AliasResult::FinalAlias;
  }
};
} // namespace

void AttnGPUDialect::initialize() {
  addInterfaces<LayoutAliases>();
  addAttributes<
#define GET_ATTRDEF_LIST
#include "attn/Dialect/GPU/IR/GPUAttrs.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "attn/Dialect/GPU/IR/GPUTypes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "attn/Dialect/GPU/IR/GPUOps.cpp.inc"
      >();
}

LayoutAttr attn_gpu::getLayout(Type type) {
  auto tile = dyn_cast<RankedTensorType>(type);
  return tile ? dyn_cast_or_null<LayoutAttr>(tile.getEncoding()) : nullptr;
}

int64_t attn_gpu::getTeamCount(Operation *op) {
  for (Region *region = op->getParentRegion(); region;
       region = region->getParentRegion())
    if (auto fork = dyn_cast<attn_tile::ForkOp>(region->getParentOp()))
      return region == &fork.getBody() ? fork.getSlicesAttr().getInt() : 1;
  return 1;
}

int64_t attn_gpu::getTeamWarps(Operation *op) {
  auto kernel = op->getParentOfType<attn_tile::KernelOp>();
  return kernel.getSchedule().getWarps() / getTeamCount(op);
}

//===----------------------------------------------------------------------===//
// BufferType
//===----------------------------------------------------------------------===//

Type BufferType::parse(AsmParser &parser) {
  SMLoc location = parser.getCurrentLocation();
  SmallVector<int64_t> shape;
  Type element;
  if (parser.parseLess() ||
      parser.parseDimensionList(shape, /*allowDynamic=*/false) ||
      parser.parseType(element) || parser.parseGreater())
    return {};
  if (shape.size() != 2) {
    parser.emitError(location, "a buffer has rows and columns");
    return {};
  }
  return parser.getChecked<BufferType>(location, parser.getContext(), shape[0],
                                       shape[1], element);
}

void BufferType::print(AsmPrinter &printer) const {
  printer << '<' << getRows() << 'x' << getColumns() << 'x' << getElementType()
          << '>';
}

LogicalResult BufferType::verify(function_ref<InFlightDiagnostic()> emitError,
                                 int64_t rows, int64_t columns, Type element) {
  if (element.isF32())
    return success();
  if (!element.isF16() && !element.isBF16())
    return emitError() << "a buffer holds f16, bf16 or f32";
  if (rows % 8 != 0 || columns % 16 != 0)
    return emitError() << "a 16-bit buffer is made of 8 x 16 blocks";
  return success();
}

BufferType BufferType::get(ShapedType tile) {
  return get(tile.getContext(), tile.getDimSize(0), tile.getDimSize(1),
             tile.getElementType());
}

RankedTensorType BufferType::getTileType() const {
  return RankedTensorType::get({getRows(), getColumns()}, getElementType());
}

int64_t BufferType::getPanelColumns() const {
  return isSwizzled() ? std::gcd(getColumns(), 64) : getColumns();
}

int64_t BufferType::getPitch() const {
  if (isSwizzled())
    return 2 * getPanelColumns();
  // Four banks of padding spread the rows that one instruction touches.
  return 4 * (getColumns() == 1 ? 1 : getColumns() + 4);
}

int64_t BufferType::getBytes() const {
  return getColumns() / getPanelColumns() * getRows() * getPitch();
}

int64_t BufferType::getAlignment() const {
  // A swizzle repeats every 8 rows.
  return isSwizzled() ? 8 * getPitch() : 16;
}

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

static LogicalResult verifyTransfer(Operation *op, RankedTensorType tile,
                                    BufferType buffer) {
  if (!getLayout(tile) || BufferType::get(tile) != buffer)
    return op->emitOpError(
        "needs a tile with a layout, shaped like the buffer");
  return success();
}

LogicalResult WriteOp::verify() {
  return verifyTransfer(*this, getValue().getType(), getBuffer().getType());
}

LogicalResult ReadOp::verify() {
  return verifyTransfer(*this, getType(), getBuffer().getType());
}

LogicalResult MmaOp::verify() {
  LayoutAttr layout = getLayout(getType());
  if (!layout || (layout.getKind() != LayoutKind::Fragment &&
                  layout.getKind() != LayoutKind::Transposed))
    return emitOpError("accumulates in a fragment or transposed layout");
  auto buffer = dyn_cast<BufferType>(getLhs().getType());
  return attn_tile::verifyProduct(
      *this,
      buffer ? buffer.getTileType() : cast<ShapedType>(getLhs().getType()),
      getRhs().getType().getTileType(), getType(), getTransposed());
}
