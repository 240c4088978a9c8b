//===- Chip.cpp - What the compiler knows of each target ------------------===//

#include "attn/Dialect/Attn/IR/Chip.h"

using namespace mlir::attn;

llvm::ArrayRef<Chip> Chip::all() {
  constexpr int64_t kKi = 1024;
#define ATTN_GPU(name, ptx, sets, smem, registers)                             \
  {name, ptx, sets, (smem) * kKi, (registers) * kKi},
  static constexpr Chip kChips[] = {
      {"cpu"},
#include "attn/Dialect/Attn/IR/Chips.def"
  };
  return kChips;
}

const Chip *Chip::lookup(llvm::StringRef name) {
  for (const Chip &chip : all())
    if (chip.name == name)
      return &chip;
  return nullptr;
}
