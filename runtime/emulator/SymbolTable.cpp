//===- SymbolTable.cpp - Names and the slots that hold them ---------------===//

#include "SymbolTable.h"

#include "SharedMemory.h"

#include <algorithm>

namespace attn::emulator {

Register SymbolTable::allocate(bool wide) {
  Register reg{program.slots, wide};
  program.slots += wide ? 2 : 1;
  return reg;
}

Register SymbolTable::constant(uint64_t bits, bool wide) {
  auto [entry, isNew] = constants.try_emplace({bits, wide});
  if (isNew) {
    entry->second = allocate(wide);
    program.constants.push_back({entry->second, bits});
  }
  return entry->second;
}

// Slots are given out on first use, which keeps neighbours in the code close in
// the host's cache.
std::optional<Register> SymbolTable::findRegister(unsigned scope,
                                                  const std::string &name) {
  std::string family =
      name.substr(0, name.find_last_not_of("0123456789") + 1) + '<';
  for (std::optional at = scope; at; at = module.scopes[*at].parent) {
    const auto &declared = module.scopes[*at].registerBits;
    auto declaration = declared.find(name);
    if (declaration == declared.end())
      declaration = declared.find(family);
    if (declaration == declared.end())
      continue;
    auto [entry, isNew] = registers.try_emplace({*at, name});
    if (isNew) {
      entry->second = allocate(declaration->second == 64);
      entry->second.isPredicate = declaration->second == 1;
    }
    return entry->second;
  }
  return std::nullopt;
}

std::optional<Register>
SymbolTable::findSpecialRegister(const std::string &name) {
  static const std::map<std::string, uint32_t (*)(ThreadPosition)> values = {
      {"%tid.x", [](ThreadPosition at) { return at.thread; }},
      {"%ntid.x", [](ThreadPosition at) { return at.threads; }},
      {"%ctaid.x", [](ThreadPosition at) { return at.block; }},
      {"%nctaid.x", [](ThreadPosition at) { return at.blocks; }},
      {"%laneid", [](ThreadPosition at) { return at.thread % kWarpSize; }},
  };
  auto value = values.find(name);
  if (value == values.end())
    return std::nullopt;
  auto [entry, isNew] = specialRegisters.try_emplace(name);
  if (isNew) {
    entry->second = allocate(false);
    program.specialRegisters.push_back({entry->second, value->second});
  }
  return entry->second;
}

std::optional<uint64_t>
SymbolTable::findAddress(const std::string &name) const {
  if (std::ranges::count(module.sharedNames, name) != 0)
    return SharedMemory::kBase;
  auto parameter = module.parameterOffsets.find(name);
  if (parameter == module.parameterOffsets.end())
    return std::nullopt;
  return parameter->second;
}

std::optional<unsigned> SymbolTable::findLabel(unsigned scope,
                                               const std::string &name) const {
  for (std::optional at = scope; at; at = module.scopes[*at].parent) {
    const auto &labels = module.scopes[*at].labels;
    if (auto label = labels.find(name); label != labels.end())
      return label->second;
  }
  return std::nullopt;
}

} // namespace attn::emulator
