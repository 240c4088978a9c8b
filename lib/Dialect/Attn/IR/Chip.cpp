//===- Chip.cpp - What the compiler knows of each target ------------------===//

#include "attn/Dialect/Attn/IR/Chip.h"

using namespace mlir::attn;

llvm::ArrayRef<Chip> Chip::all() {
  constexpr int64_t kKiB = 1024;
  static constexpr Chip kChips[] = {{"cpu", 0, 0},
                                    {"sm_80", 80, 163 * kKiB},
                                    {"sm_86", 86, 99 * kKiB},
                                    {"sm_89", 89, 99 * kKiB},
                                    {"sm_90a", 90, 227 * kKiB}};
  return kChips;
}

const Chip *Chip::lookup(llvm::StringRef name) {
  for (const Chip &chip : all())
    if (chip.name == name)
      return &chip;
  return nullptr;
}
