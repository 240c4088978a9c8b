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
#include "llvm/Support/ThreadPool.h"

namespace mlir::attn {

FailureOr<std::string> emitPtx(LLVM::LLVMFuncOp kernel, const Chip &chip);

/// What ptxas makes of one kernel.
struct Assembly {
  std::string cubin = {};
  unsigned registers = 0, spillBytes = 0;
  /// Why it is slower than its schedule intends, and why there is none.
  std::string complaint = {}, error = {};
};

/// Runs ptxas on several kernels side by side, and once for each text: most
/// kernels of a function stay the same when one gets another schedule.
class Assembler {
public:
  /// Without a `ptxas`, every assembly is empty.
  explicit Assembler(StringRef ptxas);
  std::shared_future<Assembly> start(StringRef ptx, const Chip &chip);

private:
  std::string ptxas;
  llvm::StringMap<std::shared_future<Assembly>> started;
  llvm::DefaultThreadPool pool;
};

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
