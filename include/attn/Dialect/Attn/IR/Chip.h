//===- Chip.h - What the compiler knows of each target ----------*- C++ -*-===//

#ifndef ATTN_DIALECT_ATTN_IR_CHIP_H
#define ATTN_DIALECT_ATTN_IR_CHIP_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

namespace mlir::attn {

struct Chip {
  enum InstructionSet : uint8_t {
    /// With the tensor copies that feed it, and clusters.
    kWgmma = 1,
    kFp8Conversion = 2,
    kDependentLaunch = 4,
    /// `mma.sync` on FP8 operands, where that is faster than on widened ones.
    kFp8Mma = 8
  };

  llvm::StringLiteral name;
  /// 80 for PTX 8.0; 0 for the CPU.
  int ptxVersion = 0;
  /// Those that it has in that PTX, beyond the instructions of sm_80.
  unsigned instructionSets = 0;
  /// The most shared memory that one block can have, in bytes.
  int64_t smemLimit = 0;
  int64_t registersPerSm = 0;

  bool isCpu() const { return ptxVersion == 0; }
  bool has(InstructionSet set) const { return (instructionSets & set) != 0; }
  bool hasWgmma() const { return has(kWgmma); }
  bool hasClusters() const { return has(kWgmma); }
  bool hasFp8Conversion() const { return has(kFp8Conversion); }
  bool hasFp8Mma() const { return has(kFp8Mma); }
  bool hasDependentLaunch() const { return has(kDependentLaunch); }

  static llvm::ArrayRef<Chip> all();
  /// Null if `name` is unknown.
  static const Chip *lookup(llvm::StringRef name);
};

} // namespace mlir::attn

#endif // ATTN_DIALECT_ATTN_IR_CHIP_H
