//===- TileOps.cpp - The attn_tile dialect --------------------------------===//

#include "attn/Dialect/Tile/IR/Tile.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Interfaces/FunctionImplementation.h"

using namespace mlir;
using namespace mlir::attn_tile;

#include "attn/Dialect/Tile/IR/TileDialect.cpp.inc"
#include "attn/Dialect/Tile/IR/TileEnums.cpp.inc"
#include "attn/Dialect/Tile/IR/TileInterfaces.cpp.inc"
#define GET_OP_CLASSES
#include "attn/Dialect/Tile/IR/TileOps.cpp.inc"

void AttnTileDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "attn/Dialect/Tile/IR/TileOps.cpp.inc"
      >();
}

//===----------------------------------------------------------------------===//
// The host's side
//===----------------------------------------------------------------------===//

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  Operation *callee = symbols.lookupNearestSymbolFrom(*this, getKernelAttr());
  if (!callee)
    return emitOpError() << "names no kernel: " << getKernelAttr();
  // Once lowered, a kernel takes one parameter block instead.
  auto kernel = dyn_cast<KernelOp>(callee);
  if (kernel &&
      !llvm::equal(kernel.getArgumentTypes(), getKernelOperands().getTypes()))
    return emitOpError("operands do not match the kernel's arguments");
  return success();
}

LogicalResult RequireOp::canonicalize(RequireOp op, PatternRewriter &rewriter) {
  if (!matchPattern(op.getCondition(), m_One()))
    return failure();
  rewriter.eraseOp(op);
  return success();
}

//===----------------------------------------------------------------------===//
// Structure
//===----------------------------------------------------------------------===//

ParseResult KernelOp::parse(OpAsmParser &parser, OperationState &state) {
  auto buildType = [](Builder &builder, ArrayRef<Type> arguments,
                      ArrayRef<Type> results,
                      function_interface_impl::VariadicFlag, std::string &) {
    return builder.getFunctionType(arguments, results);
  };
  if (function_interface_impl::parseFunctionOp(
          parser, state, /*allowVariadic=*/false,
          getFunctionTypeAttrName(state.name), buildType,
          getArgAttrsAttrName(state.name), getResAttrsAttrName(state.name)))
    return failure();
  if (!state.regions.front()->empty())
    ensureTerminator(*state.regions.front(), parser.getBuilder(),
                     state.location);
  return success();
}

void KernelOp::print(OpAsmPrinter &printer) {
  function_interface_impl::printFunctionOp(
      printer, *this, /*isVariadic=*/false, getFunctionTypeAttrName(),
      getArgAttrsAttrName(), getResAttrsAttrName());
}

void ForWorkOp::build(OpBuilder &builder, OperationState &state, Value count) {
  state.addOperands(count);
  Region *region = state.addRegion();
  ensureTerminator(*region, builder, state.location);
  region->addArgument(builder.getI32Type(), state.location);
}

ParseResult ForWorkOp::parse(OpAsmParser &parser, OperationState &state) {
  Type i32 = parser.getBuilder().getI32Type();
  SmallVector<OpAsmParser::Argument> arguments;
  OpAsmParser::UnresolvedOperand count;
  Region *region = state.addRegion();
  if (parser.parseArgumentList(arguments) || parser.parseKeyword("in") ||
      parser.parseOperand(count) ||
      parser.resolveOperand(count, i32, state.operands))
    return failure();
  for (OpAsmParser::Argument &argument : arguments)
    argument.type = i32;
  if (succeeded(parser.parseOptionalKeyword("counter"))) {
    OpAsmParser::UnresolvedOperand counter;
    Type type;
    if (parser.parseLParen() || parser.parseOperand(counter) ||
        parser.parseColonType(type) || parser.parseRParen() ||
        parser.resolveOperand(counter, type, state.operands))
      return failure();
  }
  if (parser.parseRegion(*region, arguments))
    return failure();
  ensureTerminator(*region, parser.getBuilder(), state.location);
  return parser.parseOptionalAttrDict(state.attributes);
}

void ForWorkOp::print(OpAsmPrinter &printer) {
  printer << ' ' << ValueRange(getBody()->getArguments()) << " in "
          << getCount() << ' ';
  if (Value counter = getCounter())
    printer << "counter(" << counter << " : " << counter.getType() << ") ";
  printer.printRegion(getRegion(), /*printEntryBlockArgs=*/false,
                      /*printBlockTerminators=*/bool(getRound()));
  printer.printOptionalAttrDict((*this)->getAttrs());
}

Value ForWorkOp::getRound() {
  return getBody()->getNumArguments() > 1 ? getBody()->getArgument(1) : Value();
}

Value ForWorkOp::getAgain() {
  return getRound() ? getBody()->getTerminator()->getOperand(0) : Value();
}

/// Checks what `region` takes and yields. Layouts may differ across a fork, so
/// they are not compared.
static LogicalResult verifySignature(Operation *op, Region &region,
                                     TypeRange arguments, TypeRange results) {
  auto same = [](Type a, Type b) {
    return getElementTypeOrSelf(a) == getElementTypeOrSelf(b) &&
           succeeded(verifyCompatibleShape(a, b));
  };
  if (!llvm::equal(region.getArgumentTypes(), arguments, same))
    return op->emitOpError() << "region must take (" << arguments << ")";
  auto yield = dyn_cast<YieldOp>(region.front().getTerminator());
  if (!yield || !llvm::equal(yield.getOperandTypes(), results, same))
    return op->emitOpError() << "region must yield (" << results << ")";
  return success();
}

LogicalResult ForWorkOp::verifyRegions() {
  Type i32 = getCount().getType();
  if (!getRound())
    return verifySignature(*this, getRegion(), i32, {});
  return verifySignature(*this, getRegion(), {i32, i32},
                         IntegerType::get(getContext(), 1));
}

LogicalResult ScanOp::verifyRegions() {
  Type i32 = getCount().getType();
  return verifySignature(*this, getRegion(), i32, i32);
}

Value ScanOp::buildWeight(OpBuilder &builder, Value index) {
  IRMapping mapping;
  mapping.map(getBody()->getArgument(0), index);
  for (Operation &op : getBody()->without_terminator())
    builder.clone(op, mapping);
  return mapping.lookupOrDefault(getBody()->getTerminator()->getOperand(0));
}

LogicalResult ForkOp::verifyRegions() {
  if ((*this)->getParentOfType<ForkOp>())
    return emitOpError("cannot be nested");
  if (failed(verifySignature(*this, getBody(),
                             IntegerType::get(getContext(), 32),
                             getResultTypes())))
    return failure();
  if (getCombine().empty() != getResults().empty())
    return emitOpError("has a combine region exactly if it has results");
  if (getCombine().empty())
    return success();
  SmallVector<Type> twice(getResultTypes());
  llvm::append_range(twice, getResultTypes());
  return verifySignature(*this, getCombine(), twice, getResultTypes());
}

static RankedTensorType getShare(Type type, int64_t blocks) {
  auto tile = cast<RankedTensorType>(type);
  return RankedTensorType::get(
      {tile.getDimSize(0), std::max<int64_t>(tile.getDimSize(1) / blocks, 1)},
      tile.getElementType());
}

void ExchangeOp::build(OpBuilder &builder, OperationState &state,
                       ValueRange tiles, int64_t blocks) {
  SmallVector<Type> types;
  for (int64_t block = 0; block < blocks; ++block)
    for (Type type : tiles.getTypes())
      types.push_back(getShare(type, blocks));
  build(builder, state, types, tiles);
}

LogicalResult ExchangeOp::verify() {
  auto kernel = (*this)->getParentOfType<KernelOp>();
  int64_t blocks = kernel ? kernel.getSchedule().getCluster() : 1;
  if (blocks == 1 || (*this)->getParentOfType<ForkOp>())
    return emitOpError("needs a kernel with a cluster, and no fork around it");
  if (getTiles().empty() || getNumResults() != blocks * getTiles().size())
    return emitOpError("needs tiles, and gives one for each from each block");
  for (OpResult result : getResults()) {
    Type sent =
        getTiles()[result.getResultNumber() % getTiles().size()].getType();
    int64_t columns = cast<ShapedType>(sent).getDimSize(1);
    if ((columns > 1 && columns % (8 * blocks) != 0) ||
        cast<ShapedType>(result.getType()).getShape() !=
            getShare(sent, blocks).getShape())
      return emitOpError("gives equal shares, each a multiple of 8 columns");
  }
  return success();
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

LogicalResult FetchOp::verify() {
  if (std::ssize(getIndices()) != getMemref().getType().getRank())
    return emitOpError("needs an index for each dimension");
  return success();
}

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

LogicalResult attn_tile::verifyProduct(Operation *op, ShapedType lhs,
                                       ShapedType rhs, ShapedType acc,
                                       bool transposed) {
  if (lhs.getElementType() != rhs.getElementType())
    return op->emitOpError("operands must have one element type");
  if (Type element = lhs.getElementType();
      attn::isFormat(element) &&
      !(transposed && attn::isFp8Product(element, element, lhs.getDimSize(1))))
    return op->emitOpError("takes 8 bits only as FP8, transposed, and with a "
                           "multiple of 32 columns");
  if (lhs.getDimSize(0) != acc.getDimSize(0) ||
      lhs.getDimSize(1) != rhs.getDimSize(transposed) ||
      acc.getDimSize(1) != rhs.getDimSize(!transposed))
    return op->emitOpError("shapes do not form a matrix product");
  return success();
}

/// Whether `part` has the rows of `whole`, and fits it from column `first`.
static bool isPartOf(ShapedType whole, ShapedType part, int64_t first) {
  return part.getDimSize(0) == whole.getDimSize(0) && first >= 0 &&
         first % 8 == 0 && part.getDimSize(1) % 8 == 0 &&
         first + part.getDimSize(1) <= whole.getDimSize(1);
}

LogicalResult SliceOp::verify() {
  if (!isPartOf(getInput().getType(), getType(), getFirstAttr().getInt()))
    return emitOpError("must take whole groups of 8 columns of its input");
  return success();
}

LogicalResult ConcatOp::verify() {
  ShapedType left = getLeft().getType(), right = getRight().getType();
  if (!isPartOf(getType(), left, 0) ||
      !isPartOf(getType(), right, left.getDimSize(1)) ||
      left.getDimSize(1) + right.getDimSize(1) != getType().getDimSize(1))
    return emitOpError(
        "operands must make up the result, in groups of 8 columns");
  return success();
}

LogicalResult AsRowOp::verify() {
  ShapedType column = getInput().getType(), row = getType();
  if (column.getDimSize(1) != 1 || row.getDimSize(0) != 1 ||
      column.getDimSize(0) != row.getDimSize(1))
    return emitOpError("turns a column into a row of the same length");
  return success();
}

LogicalResult DotOp::verify() {
  return verifyProduct(*this, getLhs().getType(), getRhs().getType(), getType(),
                       getTransposed());
}

static LogicalResult verifyElementwise(Operation *op, ValueRange inputs) {
  auto result = cast<RankedTensorType>(op->getResultTypes().front());
  SmallVector<Type> arguments;
  for (Value input : inputs) {
    auto type = cast<RankedTensorType>(input.getType());
    for (auto [from, to] : llvm::zip(type.getShape(), result.getShape()))
      if (from != to && from != 1)
        return op->emitOpError() << "cannot broadcast " << type;
    // One column suits any arrangement of the result's columns.
    if (type.getDimSize(1) == result.getDimSize(1) &&
        type.getEncoding() != result.getEncoding())
      return op->emitOpError("inputs and result must have one layout");
    arguments.push_back(type.getElementType());
  }
  arguments.append(2, IntegerType::get(op->getContext(), 32));
  for (Operation &inner : op->getRegion(0).front())
    if (!isMemoryEffectFree(&inner) || inner.getNumRegions() != 0 ||
        llvm::any_of(inner.getResultTypes(), llvm::IsaPred<ShapedType>))
      return inner.emitOpError("is not a pure scalar op");
  return verifySignature(op, op->getRegion(0), arguments,
                         result.getElementType());
}

LogicalResult MapOp::verifyRegions() {
  return verifyElementwise(*this, getInputs());
}

LogicalResult MaskOp::verifyRegions() {
  return verifyElementwise(*this, getInput());
}

LogicalResult ReduceOp::verify() {
  for (auto [from, to] :
       llvm::zip(getInput().getType().getShape(), getType().getShape()))
    if (to < 1 || from % to != 0)
      return emitOpError("the result's extents must divide the input's");
  return success();
}

LogicalResult ConvertOp::verify() {
  if (getInput().getType().getElementTypeBitWidth() ==
      getType().getElementTypeBitWidth())
    return emitOpError("converts between types of different widths");
  return success();
}

LogicalResult SoftmaxStepOp::verify() {
  ShapedType scores = getScores().getType(), sums = getSums().getType(),
             base = getBase().getType();
  if (!llvm::all_equal({scores.getDimSize(0), sums.getDimSize(0),
                        base.getDimSize(0), getAcc().getType().getDimSize(0)}))
    return emitOpError("operands must have the same rows");
  if (base.getDimSize(1) != 1 || sums.getDimSize(1) < 1 ||
      scores.getDimSize(1) % sums.getDimSize(1) != 0)
    return emitOpError(
        "base has one column, and sums a divisor of the scores'");
  return success();
}
