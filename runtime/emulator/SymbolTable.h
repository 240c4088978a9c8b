//===- SymbolTable.h - Names and the slots that hold them -------*- C++ -*-===//

#ifndef ATTN_EMULATOR_SYMBOLTABLE_H
#define ATTN_EMULATOR_SYMBOLTABLE_H

#include "Parser.h"
#include "Program.h"

#include <map>

namespace attn::emulator {

/// Gives out the slots of a program's register file.
class SymbolTable {
public:
  SymbolTable(const ptx::Module &module, Program &program)
      : module(module), program(program) {}

  std::optional<Register> findRegister(unsigned scope, const std::string &name);
  std::optional<Register> findSpecialRegister(const std::string &name);
  std::optional<uint64_t> findAddress(const std::string &name) const;
  std::optional<unsigned> findLabel(unsigned scope,
                                    const std::string &name) const;
  Register constant(uint64_t bits, bool wide);
  Register allocate(bool wide);
  unsigned architecture() const { return module.architecture; }

private:
  const ptx::Module &module;
  Program &program;
  std::map<std::pair<unsigned, std::string>, Register> registers;
  std::map<std::string, Register> specialRegisters;
  std::map<std::pair<uint64_t, bool>, Register> constants;
};

} // namespace attn::emulator

#endif // ATTN_EMULATOR_SYMBOLTABLE_H
