//===- Program.h - A decoded kernel -----------------------------*- C++ -*-===//

#ifndef ATTN_EMULATOR_PROGRAM_H
#define ATTN_EMULATOR_PROGRAM_H

#include "Lanes.h"

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace attn::emulator {

class Warp;

/// A place in a warp's register file, which is an array of slots of 32 bits a
/// lane. A 64-bit register takes two. Immediates, symbols and special
/// registers have slots too, so that an instruction sees one kind of operand.
struct Register {
  uint32_t slot : 30 = 0;
  uint32_t wide : 1 = 0;
  uint32_t isPredicate : 1 = 0;
};

/// Executes one instruction for the given lanes, which are never empty.
using Action = std::function<void(Warp &, LaneMask)>;

struct Instruction {
  Action action;
  std::optional<Register> guard;
  bool guardNegated = false;
  /// The instruction waits for all lanes that this mask names.
  std::optional<Register> members;
  unsigned line = 0;
  std::string opcode;
  /// The registers that must not belong to an unfinished wgmma.
  std::vector<Register> sources, results;
  /// A plain copy. ptxas removes it, so it does not count as a use.
  bool isCopy = false;
};

/// Where a thread is in its launch.
struct ThreadPosition {
  uint32_t thread, threads, block, blocks;
};

struct Program {
  struct Constant {
    Register where;
    uint64_t bits;
  };
  struct SpecialRegister {
    Register where;
    uint32_t (*value)(ThreadPosition);
  };

  std::string name;
  unsigned maxThreads = 0;
  unsigned clusterBlocks = 1;
  unsigned parameterBytes = 0;
  unsigned slots = 0;
  std::vector<Constant> constants;
  std::vector<SpecialRegister> specialRegisters;
  std::vector<Instruction> instructions;
};

Program decode(std::string_view ptx);

} // namespace attn::emulator

#endif // ATTN_EMULATOR_PROGRAM_H
