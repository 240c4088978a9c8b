//===- KernelCode.h - Machine code for one kernel ---------------*- C++ -*-===//
//
// A lowered kernel is an `llvm.func` that is alone in a module of its own.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_TARGET_KERNELCODE_H
#define ATTN_TARGET_KERNELCODE_H

#include "attn/Dialect/Attn/IR/Chip.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::attn {

struct KernelCode {
  std::string ptx;
  /// A cubin or a shared object.
  std::vector<uint8_t> binary;
  unsigned registers = 0;
  unsigned spillBytes = 0;
  /// Why the code is slower than its schedule intends; empty if it is not.
  std::string complaint;
};

/// Without a `ptxas`, gives PTX alone.
FailureOr<KernelCode> compileForGpu(LLVM::LLVMFuncOp kernel, const Chip &chip,
                                    StringRef ptxas);

/// $ATTN_PTXAS, or else the first that is new enough in the CUDA toolkit, PATH
/// and NVIDIA's wheel in the project's environment. Empty if there is none.
std::string findPtxas();

/// Gives a shared object for x86-64-v3. The linker resets all `llvm::cl` flags.
FailureOr<KernelCode> compileForCpu(LLVM::LLVMFuncOp kernel, const Chip &chip);

/// Translates the kernel's module to LLVM IR and runs `passes` on it, a
/// pipeline in the syntax of `opt`. Returns PTX, or else an object file.
FailureOr<std::string> emitMachineCode(LLVM::LLVMFuncOp kernel,
                                       const Chip &chip, StringRef passes);

} // namespace mlir::attn

#endif // ATTN_TARGET_KERNELCODE_H
