//===- KernelEmitter.h - One kernel as a function for the CPU ---*- C++ -*-===//

#ifndef ATTN_LIB_CONVERSION_TILETOCPU_KERNELEMITTER_H
#define ATTN_LIB_CONVERSION_TILETOCPU_KERNELEMITTER_H

#include "attn/Dialect/Tile/IR/Tile.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::attn::cpu {

/// Gives `function`, which takes the parameter block, the item and the scratch
/// memory, a body of `scf`, `vector`, `arith` and `math` ops that does what
/// `kernel` does. Returns the bytes of scratch memory that it needs.
FailureOr<int64_t> emitKernel(attn_tile::KernelOp kernel,
                              LLVM::LLVMFuncOp function);

} // namespace mlir::attn::cpu

#endif // ATTN_LIB_CONVERSION_TILETOCPU_KERNELEMITTER_H
