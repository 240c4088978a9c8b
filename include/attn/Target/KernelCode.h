//===- KernelCode.h - Machine code for one kernel ---------------*- C++ -*-===//
//
// A lowered kernel is an `llvm.func` that is alone in a module of its own.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_TARGET_KERNELCODE_H
#define ATTN_TARGET_KERNELCODE_H

#include "attn/Dialect/Attn/IR/Chip.h"
#include "bundle_generated.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::attn {

/// Gives `code` its PTX and, unless `ptxas` is empty, a cubin and its figures.
/// A `complaint` says why it is slower than its schedule intends.
LogicalResult compileForGpu(LLVM::LLVMFuncOp kernel, const Chip &chip,
                            StringRef ptxas, ::attn::bundle::KernelT &code,
                            std::string &complaint);

/// Gives `code` a shared object for x86-64-v3. The linker resets all `llvm::cl`
/// flags.
LogicalResult compileForCpu(LLVM::LLVMFuncOp kernel, const Chip &chip,
                            ::attn::bundle::KernelT &code);

/// Translates the kernel's module to LLVM IR and runs `passes` on it, a
/// pipeline in the syntax of `opt`. Returns PTX, or else an object file.
FailureOr<std::string> emitMachineCode(LLVM::LLVMFuncOp kernel,
                                       const Chip &chip, StringRef passes);

} // namespace mlir::attn

#endif // ATTN_TARGET_KERNELCODE_H
