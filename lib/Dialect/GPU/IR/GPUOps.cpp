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
    os << (layout.getStretch() > 1 ? "stretched_" : "")
       << stringifyLayoutKind(layout.getKind());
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

LogicalResult LayoutAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 LayoutKind kind, int64_t warps, int64_t lanes,
                                 int64_t stretch, int64_t parts) {
  if (warps < 1 || parts < 1)
    return emitError() << "warps and parts must be positive";
  if (!llvm::is_contained({1, 2, 4}, stretch))
    return emitError() << "a stretch is 1, 2 or 4";
  if (kind == LayoutKind::Linear && (lanes < 1 || attn::kWarpSize % lanes != 0))
    return emitError() << "the lanes of a linear layout must divide a warp";
  return success();
}

LayoutAttr attn_gpu::getLayout(Type type) {
  auto tile = dyn_cast<RankedTensorType>(type);
  return tile ? dyn_cast_or_null<LayoutAttr>(tile.getEncoding()) : nullptr;
}

Type attn_gpu::getOperandElement(Value operand) {
  auto buffer = dyn_cast<BufferType>(operand.getType());
  return buffer ? buffer.getElementType() : getElementTypeOrSelf(operand);
}

bool attn_gpu::isFilled(Value ring) {
  return llvm::any_of(ring.getUsers(), llvm::IsaPred<FillOp>);
}

int64_t attn_gpu::getVectorWidth(attn_tile::AccessOpInterface access) {
  if (attn::isUnaligned(access.getMemref()))
    return 1;
  return std::gcd(access.getTransposed() ? access.getAdjacentRows()
                                         : access.getAdjacentColumns(),
                  attn::countElements(kVectorBytes, access.getStoredElement()));
}

int64_t attn_gpu::getScalesWidth(attn::FieldAttr packing) {
  return std::gcd(packing.getScales().getCount(), kVectorBytes);
}

bool attn_gpu::hasWholeRows(attn_tile::AccessOpInterface access) {
  return access.hasColumnDim() && !access.getTransposed() &&
         access.getAdjacentColumns() == access.getCoveredColumns();
}

int64_t attn_gpu::getTeamCount(Operation *op) {
  for (Region *region = op->getParentRegion(); region;
       region = region->getParentRegion())
    if (auto fork = dyn_cast<attn_tile::ForkOp>(region->getParentOp()))
      return region == &fork.getBody() ? fork.getSlicesAttr().getInt() : 1;
  return 1;
}

int64_t attn_gpu::getTeamWarps(Operation *op) {
  if (auto roles = op->getParentOfType<RolesOp>();
      roles && !roles.getCompute().isAncestor(op->getParentRegion()))
    return roles.getCrew().isAncestor(op->getParentRegion()) ? attn::kWarpgroup
                                                             : 1;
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
      parser.parseType(element))
    return {};
  bool interleaved = false, padded = false;
  int64_t panel = kLineBytes;
  attn::FieldAttr packing;
  while (succeeded(parser.parseOptionalComma())) {
    if (succeeded(parser.parseOptionalKeyword("interleaved")))
      interleaved = true;
    else if (succeeded(parser.parseOptionalKeyword("padded")))
      padded = true;
    else if (succeeded(parser.parseOptionalKeyword("packed"))
                 ? failed(parser.parseCustomAttributeWithFallback(packing))
                 : parser.parseKeyword("panel") || parser.parseEqual() ||
                       parser.parseInteger(panel))
      return {};
  }
  if (parser.parseGreater())
    return {};
  if (shape.size() != 2) {
    parser.emitError(location, "a buffer has rows and columns");
    return {};
  }
  return parser.getChecked<BufferType>(location, parser.getContext(), shape[0],
                                       shape[1], element, interleaved, panel,
                                       padded, packing);
}

void BufferType::print(AsmPrinter &printer) const {
  printer << '<' << getRows() << 'x' << getColumns() << 'x' << getElementType()
          << (getInterleaved() ? ", interleaved" : "")
          << (getPadded() ? ", padded" : "");
  if (getWidestPanel() != kLineBytes)
    printer << ", panel = " << getWidestPanel();
  if (getPacking()) {
    printer << ", packed ";
    printer.printStrippedAttrOrType(getPacking());
  }
  printer << '>';
}

LogicalResult BufferType::verify(function_ref<InFlightDiagnostic()> emitError,
                                 int64_t rows, int64_t columns, Type element,
                                 bool interleaved, int64_t widestPanel,
                                 bool padded, attn::FieldAttr packing) {
  if (packing && (packing.getCount() != columns || columns % 64 != 0 ||
                  !packing.widensExactlyTo(element) || interleaved || padded))
    return emitError() << "a packed buffer holds what a packed load gives, and "
                          "is neither interleaved nor padded";
  if (widestPanel < kVectorBytes || kLineBytes % widestPanel != 0)
    return emitError() << "a panel has 16, 32, 64 or 128 bytes";
  if (rows < 1 || columns < 1)
    return emitError() << "a buffer cannot be empty";
  if (element.isF32() || element.isInteger(32) || element.isInteger(64))
    return interleaved || padded
               ? emitError()
                     << "only swizzled buffers are interleaved or padded"
               : success();
  if (!element.isF16() && !element.isBF16() && !attn::isFormat(element))
    return emitError()
           << "a buffer holds an 8-bit format, f16, bf16, f32, i32 or i64";
  if (rows % 8 != 0 || columns % 16 != 0)
    return emitError() << "a swizzled buffer is made of 8 x 16 blocks";
  return success();
}

static LogicalResult verifySize(function_ref<InFlightDiagnostic()> emitError,
                                int64_t size) {
  if (size < 1)
    return emitError() << "needs at least one buffer";
  return success();
}

LogicalResult RingType::verify(function_ref<InFlightDiagnostic()> emitError,
                               int64_t size, BufferType) {
  return verifySize(emitError, size);
}

LogicalResult StackType::verify(function_ref<InFlightDiagnostic()> emitError,
                                int64_t size, BufferType) {
  return verifySize(emitError, size);
}

BufferType attn_gpu::getBarrierType(MLIRContext *context) {
  return BufferType::get(
      RankedTensorType::get({1, 1}, IntegerType::get(context, 64)));
}

BufferType BufferType::get(ShapedType tile, bool interleaved,
                           int64_t widestPanel, bool padded,
                           attn::FieldAttr packing) {
  return get(tile.getContext(), tile.getDimSize(0), tile.getDimSize(1),
             tile.getElementType(), interleaved, widestPanel, padded, packing);
}

BufferType BufferType::getCodes() const {
  if (!getPacking())
    return *this;
  return get(
      RankedTensorType::get({getRows(), getColumns() * getStoredBits() / 8},
                            IntegerType::get(getContext(), 8)),
      /*interleaved=*/false, getWidestPanel());
}

int64_t BufferType::getStoredBits() const {
  return getPacking() ? getPacking().getBits()
                      : attn::getBits(getElementType());
}

RankedTensorType BufferType::getTileType() const {
  return RankedTensorType::get({getRows(), getColumns()}, getElementType());
}

int64_t BufferType::getPanelColumns() const {
  if (!isSwizzled())
    return getColumns();
  int64_t widest = attn::countElements(getWidestPanel(), getElementType());
  return getPadded() ? widest : std::gcd(getColumns(), widest);
}

int64_t BufferType::getPanels() const {
  return llvm::divideCeilSigned(getColumns(), getPanelColumns());
}

int64_t BufferType::getPitch() const {
  if (isSwizzled())
    return attn::countBytes(getPanelColumns(), getElementType());
  // Four banks of padding spread the rows that one instruction touches.
  return attn::countBytes(getColumns() + (getColumns() > 8 ? 4 : 0),
                          getElementType());
}

int64_t BufferType::getPanelStride() const {
  return (getInterleaved() ? 8 : getRows()) * getPitch();
}

int64_t BufferType::getGroupStride() const {
  return 8 * getPitch() * (getInterleaved() ? getPanels() : 1);
}

int64_t BufferType::getBytes() const {
  if (attn::FieldAttr packing = getPacking())
    return llvm::divideCeilSigned(getCodes().getBytes() +
                                      getRows() *
                                          packing.getScales().getCount(),
                                  getAlignment()) *
           getAlignment();
  return getPanels() * getRows() * getPitch();
}

int64_t BufferType::getAlignment() const {
  // A swizzle repeats every 8 rows.
  return isSwizzled() ? 8 * getCodes().getPitch() : 16;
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

LogicalResult WidenOp::verify() {
  BufferType from = getFrom().getType(), to = getTo().getType();
  const attn::Format *format = attn::Format::lookup(from.getElementType());
  bool widens = from.getPacking()
                    ? from.getElementType() == to.getElementType()
                    : format && format->widensTo(to.getElementType());
  if (!widens || !to.isSwizzled() || to.getPacking() ||
      from.getRows() != to.getRows() || from.getColumns() != to.getColumns())
    return emitOpError("goes from an 8-bit or packed buffer to a 16-bit one of "
                       "the same shape");
  return success();
}

LogicalResult WriteOp::verify() {
  return verifyTransfer(*this, getValue().getType(), getBuffer().getType());
}

LogicalResult SendOp::verify() {
  auto kernel = (*this)->getParentOfType<attn_tile::KernelOp>();
  int64_t blocks = kernel ? kernel.getSchedule().getCluster() : 1;
  if (blocks == 1)
    return emitOpError("needs a kernel with a cluster");
  for (auto [tile, inbox] : llvm::zip(getTiles(), getInboxes())) {
    auto stack = cast<StackType>(inbox.getType());
    BufferType share = stack.getBuffer();
    int64_t columns = share.getColumns();
    if (stack.getSize() != blocks || !share.getElementType().isF32() ||
        (columns > 1 && columns % 8 != 0) ||
        cast<ShapedType>(tile.getType()).getShape() !=
            ArrayRef{share.getRows(), columns == 1 ? 1 : columns * blocks})
      return emitOpError(
          "needs inboxes with a share of the tile for each block");
  }
  return success();
}

LogicalResult ReadOp::verify() {
  BufferType buffer = getBuffer().getType();
  if (buffer.getColumns() == 1 && getType().getDimSize(0) == 1)
    buffer = BufferType::get(buffer.getTileType().clone({1, buffer.getRows()}));
  return verifyTransfer(*this, getType(), buffer);
}

/// Only `fma` works in f32, and all but `mma_async` widen 8-bit elements.
template <typename Op>
static LogicalResult verifyOperandShapes(Op op) {
  constexpr bool kIsFma = std::is_same_v<Op, FmaOp>;
  LayoutAttr layout = getLayout(op.getAcc().getType());
  if (!layout || (layout.getKind() != LayoutKind::Fragment &&
                  layout.getKind() != LayoutKind::Transposed))
    return op.emitOpError("accumulates in a fragment or transposed layout");
  Type given = op.getLhs().getType();
  auto buffer = dyn_cast<BufferType>(given);
  LayoutKind kind = kIsFma ? layout.getKind() : LayoutKind::Fragment;
  if (!buffer && (!getLayout(given) || getLayout(given).getKind() != kind))
    return op.emitOpError()
           << "takes its left operand as a buffer or a "
           << (kIsFma ? "tile laid out like the accumulator" : "fragment");
  if ((buffer && buffer.getPacking()) ||
      (op.getRhs().getType().getPacking() &&
       (!std::is_same_v<Op, MmaOp> || layout.getParts() != 1)))
    return op.emitOpError("cannot take that operand packed");
  ShapedType lhs = buffer ? buffer.getTileType() : cast<ShapedType>(given);
  ShapedType rhs = op.getRhs().getType().getTileType();
  if (kIsFma != lhs.getElementType().isF32())
    return op.emitOpError() << "needs a left operand of "
                            << (kIsFma ? "f32" : "16 bits, or of FP8");
  if (attn::isFormat(lhs.getElementType()) &&
      (layout.getKind() != LayoutKind::Fragment ||
       (!buffer && getLayout(given).getStretch() != 2)))
    return op.emitOpError("multiplies FP8 into a fragment, from a buffer or "
                          "from a layout with a stretch of 2");
  if (attn::isOrWidensTo(rhs.getElementType(), lhs.getElementType()) &&
      !std::is_same_v<Op, MmaAsyncOp>)
    rhs = rhs.clone(lhs.getElementType());
  int64_t columns = op.getAcc().getType().getDimSize(1);
  if (!op.getTransposed() && columns < rhs.getDimSize(1))
    rhs = rhs.clone({rhs.getDimSize(0), columns});
  int64_t unit =
      op.getTransposed() ? 16 : op.getRhs().getType().getPanelColumns();
  if (layout.getParts() != 1 && (kIsFma || layout.getParts() < 1 ||
                                 columns % (layout.getParts() * unit) != 0))
    return op.emitOpError() << "can divide its columns only on tensor cores, "
                               "and in multiples of "
                            << unit;
  return attn_tile::verifyProduct(op, lhs, rhs, op.getAcc().getType(),
                                  op.getTransposed());
}

LogicalResult MmaOp::verify() {
  if (failed(verifyOperandShapes(*this)))
    return failure();
  LayoutAttr columns =
      getLayout(getTransposed() ? getLhs().getType() : getType());
  if (int64_t stretch = 16 / getRhs().getType().getStoredBits();
      columns && columns.getStretch() != stretch)
    return emitOpError() << "needs a layout with a stretch of " << stretch
                         << " for the columns of rhs";
  LayoutAttr rows = getLayout(getTransposed() ? getType() : getLhs().getType());
  if (rows && rows.getStretch() > (getRhs().getType().getPacking() ? 1 : 2))
    return emitOpError(
        "cannot read the rows of rhs in the order of that stretch");
  return success();
}

LogicalResult FmaOp::verify() { return verifyOperandShapes(*this); }

LogicalResult MmaAsyncOp::verify() {
  RankedTensorType acc = getAcc().getType();
  LayoutAttr layout = getLayout(acc);
  if (!layout || layout.getKind() != LayoutKind::Fragment ||
      layout.getStretch() > 1 || layout.getWarps() % attn::kWarpgroup != 0 ||
      acc.getDimSize(0) != 16 * layout.getWarps() ||
      acc.getDimSize(1) > 256 * layout.getParts())
    return emitOpError("accumulates up to 256 columns in a fragment layout of "
                       "whole warpgroups, with 16 rows a warp");
  return verifyOperandShapes(*this);
}

LogicalResult AwaitOp::verify() {
  auto product = getPending().getDefiningOp<MmaAsyncOp>();
  if (!product || product->getBlock() != (*this)->getBlock())
    return emitOpError("must be in the block that starts the product");
  return success();
}

LogicalResult RolesOp::verify() {
  if (std::ssize(getHelpers()) > attn::kWarpgroup)
    return emitOpError("has more helpers than a warpgroup has warps");
  auto kernel = (*this)->getParentOfType<attn_tile::KernelOp>();
  if (!getCrew().empty() && kernel && !kernel.getSchedule().hasCrew())
    return emitOpError(
        "has a crew, but the schedule neither widens nor gathers");
  return success();
}
