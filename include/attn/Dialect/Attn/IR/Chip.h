//===- Chip.h - What the compiler knows of each target ----------*- C++ -*-===//

#ifndef ATTN_DIALECT_ATTN_IR_CHIP_H
#define ATTN_DIALECT_ATTN_IR_CHIP_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

namespace mlir::attn {

struct Chip {
  llvm::StringLiteral name;
  /// 80 for sm_80; 0 for the CPU.
  int capability;
  /// The most shared memory that one block can have, in bytes.
  int64_t smemLimit;

  bool isCpu() const { return capability == 0; }
  bool hasWgmma() const { return capability == 90; }
  /// sm_89 has it too, but only in a later PTX than is emitted.
  bool hasFp8Conversion() const { return capability >= 90; }
  bool hasDependentLaunch() const { return capability >= 90; }

  static llvm::ArrayRef<Chip> all();
  /// Null if `name` is unknown.
  static const Chip *lookup(llvm::StringRef name);
};

} // namespace mlir::attn

#endif // ATTN_DIALECT_ATTN_IR_CHIP_H
