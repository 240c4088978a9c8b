//===- HostProgram.h - A function's host side, as bundle data ---*- C++ -*-===//

#ifndef ATTN_LIB_TARGET_HOSTPROGRAM_H
#define ATTN_LIB_TARGET_HOSTPROGRAM_H

#include "attn/Dialect/Tile/IR/Tile.h"
#include "bundle_generated.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::attn {

namespace bundle = ::attn::bundle;

/// Whether the runtime can pass a value of `type`.
bool isPassable(Type type);

/// Reports what keeps the runtime from calling a function of this type.
LogicalResult verifyEntryPoint(func::FuncOp function);

/// The name and the arguments of a lowered function.
std::unique_ptr<bundle::FunctionT> describeFunction(func::FuncOp function);

/// Translates a lowered function's arithmetic, checks and launches. A launch
/// gives the position of its kernel in `kernels`, to which that is added. Null
/// after an error.
std::unique_ptr<bundle::VariantT>
translateHostProgram(func::FuncOp function, SetVector<Operation *> &kernels);

} // namespace mlir::attn

#endif // ATTN_LIB_TARGET_HOSTPROGRAM_H
