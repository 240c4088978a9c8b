//===- Decoder.cpp - From a statement to an action ------------------------===//

#include "Decoder.h"

#include "Emulator.h"

#include <algorithm>
#include <utility>

namespace attn::emulator {

using OperandKind = ptx::Operand::Kind;

static const InstructionSet &instructionSet() {
  static const InstructionSet instructions = [] {
    InstructionSet set;
    addIntegerInstructions(set);
    addArithmeticInstructions(set);
    addConversionInstructions(set);
    addMemoryInstructions(set);
    addControlInstructions(set);
    addWarpInstructions(set);
    addMatrixInstructions(set);
    addCopyInstructions(set);
    addBarrierInstructions(set);
    addClusterInstructions(set);
    addWgmmaInstructions(set);
    return set;
  }();
  return instructions;
}

Program decode(std::string_view ptx) {
  ptx::Module module = ptx::parse(ptx);
  // The end of a kernel acts as `ret`.
  module.statements.emplace_back().opcode = "ret";

  Program program;
  program.name = module.kernelName;
  program.maxThreads = module.maxThreads;
  program.clusterBlocks = module.clusterBlocks;
  program.parameterBytes = module.parameterBytes;
  SymbolTable symbols(module, program);
  for (const ptx::Statement &statement : module.statements)
    program.instructions.push_back(Decoder(statement, symbols).decode());
  return program;
}

Decoder::Decoder(const ptx::Statement &statement, SymbolTable &symbols)
    : statement(statement), symbols(symbols) {
  instruction.line = statement.line;
  instruction.opcode = statement.opcode;
}

Instruction Decoder::decode() && {
  std::string_view name = statement.opcode;
  while (!instructionSet().contains(name)) {
    size_t dot = name.rfind('.');
    if (dot == std::string_view::npos)
      refuse();
    modifiers.insert(modifiers.begin(), name.substr(dot + 1));
    name = name.substr(0, dot);
  }
  instruction.action = instructionSet().at(name)(*this);
  if (!modifiers.empty())
    refuse(concat("it has the modifier .", modifiers.front()));
  if (hasOperand())
    refuse("it has too many operands");

  if (statement.guard) {
    ptx::Operand guard = *statement.guard;
    instruction.guardNegated = std::exchange(guard.negated, false);
    instruction.guard = toSource(guard, 1);
  }
  return std::move(instruction);
}

void Decoder::refuse(std::string_view why) const {
  fail("PTX line ", statement.line, ": unsupported instruction '",
       statement.opcode, why.empty() ? "'" : "': ", why);
}

void Decoder::requireArchitecture(unsigned architecture) const {
  if (symbols.architecture() < architecture)
    refuse(concat("it needs sm_", architecture));
}

//===----------------------------------------------------------------------===//
// Modifiers
//===----------------------------------------------------------------------===//

bool Decoder::accept(std::string_view modifier) {
  auto found = std::ranges::find(modifiers, modifier);
  if (found == modifiers.end())
    return false;
  modifiers.erase(found);
  return true;
}

void Decoder::expect(std::initializer_list<std::string_view> required) {
  for (std::string_view modifier : required)
    if (!accept(modifier))
      refuse(concat("it lacks the modifier .", modifier));
}

void Decoder::ignore(std::initializer_list<std::string_view> hints) {
  for (std::string_view hint : hints)
    accept(hint);
}

unsigned Decoder::choose(std::initializer_list<std::string_view> alternatives) {
  const auto *found = std::ranges::find_if(
      alternatives, [&](std::string_view name) { return accept(name); });
  if (found == alternatives.end())
    refuse();
  return found - alternatives.begin();
}

Type Decoder::type() {
  using enum Type::Kind;
  using Format = emulator::Half;
  static const std::map<std::string_view, Type> types = {
      {"pred", {Pred, 1}},
      {"b8", {Bits, 8}},
      {"b16", {Bits, 16}},
      {"b32", {Bits, 32}},
      {"b64", {Bits, 64}},
      {"u8", {Unsigned, 8}},
      {"u16", {Unsigned, 16}},
      {"u32", {Unsigned, 32}},
      {"u64", {Unsigned, 64}},
      {"s8", {Signed, 8}},
      {"s16", {Signed, 16}},
      {"s32", {Signed, 32}},
      {"s64", {Signed, 64}},
      {"f32", {Float, 32}},
      {"f64", {Float, 64}},
      {"f16", {Half, 16, Format::F16}},
      {"f16x2", {Half, 32, Format::F16}},
      {"bf16", {Half, 16, Format::BF16}},
      {"bf16x2", {Half, 32, Format::BF16}},
  };
  auto found = std::ranges::find_if(
      modifiers, [](std::string_view name) { return types.contains(name); });
  if (found == modifiers.end())
    refuse();
  Type type = types.at(*found);
  modifiers.erase(found);
  return type;
}

//===----------------------------------------------------------------------===//
// Operands
//===----------------------------------------------------------------------===//

const ptx::Operand &Decoder::take() {
  if (!hasOperand())
    refuse("it has too few operands");
  return statement.operands[next++];
}

const ptx::Operand &Decoder::take(OperandKind kind) {
  const ptx::Operand &operand = take();
  if (operand.kind != kind)
    refuse(concat("operand ", next, " is of the wrong kind"));
  return operand;
}

unsigned Decoder::listSize() const {
  if (!hasOperand() || statement.operands[next].kind != OperandKind::List)
    return 0;
  return statement.operands[next].elements.size();
}

std::vector<ptx::Operand> Decoder::takeList(unsigned count) {
  const ptx::Operand &operand = take();
  std::vector<ptx::Operand> list = operand.kind == OperandKind::List
                                       ? operand.elements
                                       : std::vector{operand};
  if (list.size() != count)
    refuse(concat("operand ", next, " must have ", count, " elements"));
  return list;
}

std::vector<Register> Decoder::withWidth(std::vector<Register> registers,
                                         unsigned bits) const {
  for (Register reg : registers)
    if (reg.wide != (bits == 64))
      refuse(concat("operand ", next, " has the wrong width"));
  return registers;
}

Register Decoder::toSource(const ptx::Operand &operand, unsigned bits) {
  if (operand.kind == OperandKind::Number)
    return symbols.constant(operand.value, bits == 64);
  if (operand.kind != OperandKind::Name || operand.negated)
    refuse(concat("operand ", next, " is of the wrong kind"));
  if (auto reg = symbols.findRegister(statement.scope, operand.name))
    return instruction.sources.emplace_back(*reg);
  if (auto reg = symbols.findSpecialRegister(operand.name))
    return *reg;
  if (auto address = symbols.findAddress(operand.name))
    return symbols.constant(*address + operand.value, bits == 64);
  refuse(concat("'", operand.name, "' is unknown"));
}

Register Decoder::toResult(const ptx::Operand &operand, unsigned bits) {
  if (operand.name == "_")
    return symbols.allocate(bits == 64);
  if (auto reg = symbols.findRegister(statement.scope, operand.name))
    return instruction.results.emplace_back(*reg);
  refuse(concat("operand ", next, " is not a register"));
}

std::vector<Register> Decoder::looseSources(unsigned bits, unsigned count) {
  std::vector<Register> registers;
  for (const ptx::Operand &operand : takeList(count))
    registers.push_back(toSource(operand, bits));
  return registers;
}

std::vector<Register> Decoder::looseResults(unsigned bits, unsigned count) {
  std::vector<Register> registers;
  for (const ptx::Operand &operand : takeList(count))
    registers.push_back(toResult(operand, bits));
  return registers;
}

std::vector<Register> Decoder::sources(unsigned bits, unsigned count) {
  return withWidth(looseSources(bits, count), bits);
}

std::vector<Register> Decoder::results(unsigned bits, unsigned count) {
  return withWidth(looseResults(bits, count), bits);
}

Register Decoder::source(unsigned bits) { return sources(bits, 1).front(); }

Register Decoder::result(unsigned bits) { return results(bits, 1).front(); }

std::pair<Register, Register> Decoder::resultAndPredicate() {
  if (listSize() == 0)
    return {result(32), symbols.allocate(false)};
  std::vector<Register> pair = results(32, 2);
  return {pair[0], pair[1]};
}

uint64_t Decoder::immediate() { return take(OperandKind::Number).value; }

unsigned Decoder::label() {
  const std::string &name = take(OperandKind::Name).name;
  if (auto target = symbols.findLabel(statement.scope, name))
    return *target;
  refuse(concat("the label '", name, "' is unknown"));
}

Address Decoder::address() {
  const ptx::Operand &operand = take(OperandKind::Address);
  return {toSource(operand.elements.front(), 64), operand.value};
}

std::pair<Address, std::vector<Register>>
Decoder::tensorAddress(unsigned rank) {
  Address map = address();
  const ptx::Operand &list = statement.operands[next - 1].elements.back();
  if (list.elements.size() != rank)
    refuse(concat("it must have ", rank, " coordinates"));
  std::vector<Register> coordinates;
  coordinates.reserve(rank);
  for (const ptx::Operand &coordinate : list.elements)
    coordinates.push_back(toSource(coordinate, 32));
  return {map, withWidth(coordinates, 32)};
}

} // namespace attn::emulator
