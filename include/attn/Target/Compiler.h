//===- Compiler.h - From a program to a bundle ------------------*- C++ -*-===//
//
// Failures are reported as diagnostics of the module's context.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_TARGET_COMPILER_H
#define ATTN_TARGET_COMPILER_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/Support/SourceMgr.h"

namespace mlir::attn {

struct CompileOptions {
  std::vector<std::string> targets;
  /// -1 for all that each target has.
  int64_t smemBudget = -1;
  /// Empty to leave GPU kernels as PTX.
  std::string ptxas;
  /// The path of a tuning table, "none", or empty for the built-in one alone.
  std::string tuning;
  /// Has the schedule selector print its candidates.
  bool listSchedules = false;

  /// Called before each function is compiled, with the number of those done.
  std::function<void(StringRef name, size_t done, size_t total)> progress;
  /// Called before the passes run, which is at least once for each function and
  /// target.
  std::function<LogicalResult(PassManager &)> instrument;

  // For testing the compiler: stages, by name.
  std::vector<std::string> skippedStages;
  std::string startAfter;
  std::string stopAfter;
};

/// $ATTN_PTXAS, or else the first that knows all of `gpus` in the CUDA toolkit,
/// PATH and NVIDIA's wheel in the project's environment. Empty if none does.
std::string findPtxas(ArrayRef<StringRef> gpus);

/// Parses the main buffer, and keeps its functions' argument names as
/// `attn.name`. Null on failure, as for text that nests too deeply.
OwningOpRef<ModuleOp> parseProgram(const llvm::SourceMgr &source,
                                   MLIRContext &context);

/// Runs the stages for one target.
LogicalResult lowerProgram(ModuleOp module, StringRef target,
                           const CompileOptions &options);

/// The contents of the bundle file for `module`, which was parsed from
/// `source`.
FailureOr<std::vector<uint8_t>> compileBundle(ModuleOp module, StringRef source,
                                              const CompileOptions &options);

} // namespace mlir::attn

#endif // ATTN_TARGET_COMPILER_H
