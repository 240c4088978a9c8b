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

/// Translates a lowered function's arithmetic, checks and launches.
FailureOr<std::unique_ptr<bundle::VariantT>> translateHostProgram(
    func::FuncOp function,
    function_ref<uint32_t(attn_tile::LaunchOp)> getKernelIndex);

} // namespace mlir::attn

#endif // ATTN_LIB_TARGET_HOSTPROGRAM_H
