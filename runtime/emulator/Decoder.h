//===- Decoder.h - From a statement to an action ----------------*- C++ -*-===//
//
// Each instruction is one function in instructions/. It takes the modifiers and
// operands that it understands from a Decoder, and returns a closure that
// executes it. A statement with anything left over is refused.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_EMULATOR_DECODER_H
#define ATTN_EMULATOR_DECODER_H

#include "SymbolTable.h"

#include <initializer_list>
#include <map>

namespace attn::emulator {

struct Type {
  enum class Kind : uint8_t { Pred, Bits, Unsigned, Signed, Float, Half };
  Kind kind = Kind::Bits;
  /// Of the whole value: 32 for f16x2.
  unsigned bits = 32;
  Half format = Half::F16;

  bool isFloat() const { return kind == Kind::Float || kind == Kind::Half; }
  bool isSigned() const { return kind == Kind::Signed; }
};

/// `[base+offset]`.
struct Address {
  Register base;
  uint64_t offset = 0;
};

class Decoder {
public:
  Decoder(const ptx::Statement &statement, SymbolTable &symbols);

  /// Decodes the whole statement.
  Instruction decode() &&;

  [[noreturn]] void refuse(std::string_view why = "") const;
  void requireArchitecture(unsigned architecture) const;

  // Modifiers, in any order.

  bool accept(std::string_view modifier);
  void expect(std::initializer_list<std::string_view> required);
  /// Accepts modifiers that make no difference here, such as cache hints.
  void ignore(std::initializer_list<std::string_view> hints);
  /// The index of the one alternative that is present.
  unsigned choose(std::initializer_list<std::string_view> alternatives);
  /// Takes the first type that is left.
  Type type();

  // Operands, from left to right.

  unsigned operandsLeft() const { return statement.operands.size() - next; }
  bool hasOperand() const { return operandsLeft() != 0; }
  /// 0 unless the next operand is a list.
  unsigned listSize() const;
  Register source(unsigned bits);
  Register result(unsigned bits);
  /// A list, or a single operand.
  std::vector<Register> sources(unsigned bits, unsigned count);
  std::vector<Register> results(unsigned bits, unsigned count);
  /// As above, but the registers may be wider, as `ld`, `st` and `cvt` allow.
  std::vector<Register> looseSources(unsigned bits, unsigned count);
  std::vector<Register> looseResults(unsigned bits, unsigned count);
  /// `d|p`, or just `d`.
  std::pair<Register, Register> resultAndPredicate();
  uint64_t immediate();
  unsigned label();
  Address address();
  /// `[map, {x, y, ...}]`.
  std::pair<Address, std::vector<Register>> tensorAddress(unsigned rank);
  Register constant(uint64_t bits) { return symbols.constant(bits, false); }

  // Properties of the instruction.

  /// It waits for the lanes that the next operand names.
  void takeMemberMask() { instruction.members = source(32); }
  /// It waits for the whole warp.
  void setAligned() { instruction.members = constant(~0U); }
  void setCopy() { instruction.isCopy = true; }
  /// Its results so far may belong to an unfinished wgmma.
  void allowPendingResults() { instruction.results.clear(); }

private:
  const ptx::Operand &take();
  const ptx::Operand &take(ptx::Operand::Kind kind);
  std::vector<ptx::Operand> takeList(unsigned count);
  Register toSource(const ptx::Operand &operand, unsigned bits);
  Register toResult(const ptx::Operand &operand, unsigned bits);
  std::vector<Register> withWidth(std::vector<Register> registers,
                                  unsigned bits) const;

  const ptx::Statement &statement;
  SymbolTable &symbols;
  std::vector<std::string_view> modifiers;
  unsigned next = 0;
  Instruction instruction;
};

/// Keyed by the start of the opcode; the longest key that matches is taken.
using InstructionSet = std::map<std::string_view, Action (*)(Decoder &)>;

void addIntegerInstructions(InstructionSet &set);
void addArithmeticInstructions(InstructionSet &set);
void addConversionInstructions(InstructionSet &set);
void addMemoryInstructions(InstructionSet &set);
void addControlInstructions(InstructionSet &set);
void addWarpInstructions(InstructionSet &set);
void addMatrixInstructions(InstructionSet &set);
void addCopyInstructions(InstructionSet &set);
void addBarrierInstructions(InstructionSet &set);
void addClusterInstructions(InstructionSet &set);
void addWgmmaInstructions(InstructionSet &set);

} // namespace attn::emulator

#endif // ATTN_EMULATOR_DECODER_H
