//===- Pipelines.h - The order of the passes --------------------*- C++ -*-===//

#ifndef ATTN_PIPELINES_PIPELINES_H
#define ATTN_PIPELINES_PIPELINES_H

#include "attn/Dialect/Attn/IR/Chip.h"
#include "attn/Pipelines/Passes.h"
#include "mlir/Pass/PassManager.h"

namespace mlir::attn {

/// A module's list of the schedules that ptxas has complained about.
constexpr StringLiteral kSpillingAttrName = "attn.spilling";

/// One pass of the lowering, with the clean-up that follows it.
struct Stage {
  StringLiteral name;
  /// Without it the code is slower, but right.
  bool isOptional;
  std::function<void(OpPassManager &)> addTo;
};

/// Everything from `attn` to the LLVM dialect, in order. The target must be
/// known.
SmallVector<Stage> getStages(const SelectScheduleOptions &options);

/// Every dialect that the stages and the targets use.
void registerDialects(DialectRegistry &registry);

/// The project's passes and pipelines, and the upstream passes among them.
void registerPasses();

} // namespace mlir::attn

#endif // ATTN_PIPELINES_PIPELINES_H
