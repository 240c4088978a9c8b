//===- Chip.cpp - What the compiler knows of each target ------------------===//

#include "attn/Dialect/Attn/IR/Chip.h"

using namespace mlir::attn;

llvm::ArrayRef<Chip> Chip::all() {
  constexpr int64_t kKi = 1024;
  static constexpr Chip kChips[] = {{"cpu"},
                                    {"sm_80", 80, 0, 163 * kKi, 64 * kKi},
                                    {"sm_86", 80, 0, 99 * kKi, 64 * kKi},
                                    // It converts FP8 only from PTX 8.1 on.
                                    {"sm_89", 80, 0, 99 * kKi, 64 * kKi},
                                    {"sm_90a", 80,
                                     kWgmma | kFp8Conversion | kDependentLaunch,
                                     227 * kKi, 64 * kKi}};
  return kChips;
}

const Chip *Chip::lookup(llvm::StringRef name) {
  for (const Chip &chip : all())
    if (chip.name == name)
      return &chip;
  return nullptr;
}
