//===- AttnDialect.cpp - The attn dialect and its types -------------------===//

#include "attn/Dialect/Attn/IR/Attn.h"
#include "mlir/IR/Builders.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::attn;

#include "attn/Dialect/Attn/IR/AttnDialect.cpp.inc"
#include "attn/Dialect/Attn/IR/AttnInterfaces.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "attn/Dialect/Attn/IR/AttnTypes.cpp.inc"

void AttnDialect::initialize() {
  registerAttributes();
  addTypes<
#define GET_TYPEDEF_LIST
#include "attn/Dialect/Attn/IR/AttnTypes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "attn/Dialect/Attn/IR/AttnOps.cpp.inc"
      >();
}

LogicalResult KVType::verify(function_ref<InFlightDiagnostic()> emitError,
                             int64_t heads, int64_t dim, Type elementType,
                             int64_t page) {
  if (heads < 1)
    return emitError() << "needs at least one head";
  if (dim < 8 || dim > 576 || dim % 8 != 0)
    return emitError() << "dim must be a multiple of 8 up to 576, not " << dim;
  if (!elementType.isF16() && !elementType.isBF16() && !elementType.isF32() &&
      !isFormat(elementType))
    return emitError()
           << "elements must be f16, bf16, f32, f8E4M3FN, f8E5M2 or i8, not "
           << elementType;
  if (page < 0 || page > kMaxLength)
    return emitError() << "page must be positive and below 2^30, not " << page;
  return success();
}

bool attn::isIntList(Type type) {
  return type == MemRefType::get({ShapedType::kDynamic},
                                 IntegerType::get(type.getContext(), 32));
}

std::string attn::describeBuffer(Value buffer) {
  if (Operation *op = buffer.getDefiningOp())
    if (auto name = op->getAttrOfType<StringAttr>(
            AttnDialect::NameAttrHelper::getNameStr()))
      return name.str();
  auto argument = dyn_cast<BlockArgument>(buffer);
  auto function =
      dyn_cast<FunctionOpInterface>(buffer.getParentBlock()->getParentOp());
  if (!argument || !function)
    return "workspace";
  if (auto name = function.getArgAttrOfType<StringAttr>(
          argument.getArgNumber(), AttnDialect::NameAttrHelper::getNameStr()))
    return name.str();
  return "arg" + std::to_string(argument.getArgNumber());
}

bool attn::isUnaligned(Value buffer) {
  auto argument = dyn_cast<BlockArgument>(buffer);
  auto function =
      dyn_cast<FunctionOpInterface>(buffer.getParentBlock()->getParentOp());
  return argument && function &&
         function.getArgAttr(argument.getArgNumber(),
                             AttnDialect::UnalignedAttrHelper::getNameStr());
}
