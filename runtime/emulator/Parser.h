//===- Parser.h - The syntax of PTX -----------------------------*- C++ -*-===//
//
// Splits a module into declarations and statements. It knows no instruction.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_EMULATOR_PARSER_H
#define ATTN_EMULATOR_PARSER_H

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace attn::emulator::ptx {

struct Operand {
  enum class Kind : uint8_t {
    Name,    // %r1, !%p1, smem, _
    Number,  // -4, 0x10, 0f3F800000
    List,    // {a, b}, a|b
    Address, // [a+4], [a, {x, y}]
  };
  Kind kind = Kind::Name;
  bool negated = false;
  std::string name;
  /// The bits of a number, or the offset of an address.
  uint64_t value = 0;
  std::vector<Operand> elements;
};

struct Statement {
  unsigned line = 0;
  /// An index into `Module::scopes`.
  unsigned scope = 0;
  std::optional<Operand> guard;
  /// With its modifiers: "ld.shared.v4.b32".
  std::string opcode;
  std::vector<Operand> operands;
};

/// A `{ }` block, whose registers and labels hide those outside it.
struct Scope {
  std::optional<unsigned> parent;
  /// The width of each register. `%r<8>` is listed as "%r<".
  std::map<std::string, unsigned> registerBits;
  /// The index of the statement after each label.
  std::map<std::string, unsigned> labels;
};

struct Module {
  std::string kernelName;
  /// The 80 of sm_80.
  unsigned architecture = 0;
  unsigned maxThreads = 1024;
  unsigned clusterBlocks = 1;
  /// Names of the dynamic shared memory.
  std::vector<std::string> sharedNames;
  std::map<std::string, unsigned> parameterOffsets;
  unsigned parameterBytes = 0;
  std::vector<Scope> scopes;
  std::vector<Statement> statements;
};

/// Throws a Fault for anything but one kernel with dynamic shared memory.
Module parse(std::string_view text);

} // namespace attn::emulator::ptx

#endif // ATTN_EMULATOR_PARSER_H
