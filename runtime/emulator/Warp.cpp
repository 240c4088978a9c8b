//===- Warp.cpp - Registers and control flow of 32 threads ----------------===//
//
// A divergent branch splits a warp into paths. The path that is earliest in the
// code runs first, paths that meet are merged, and a warp-wide instruction
// holds its path until the other lanes come.
//
//===----------------------------------------------------------------------===//

#include "Warp.h"

#include "Block.h"

#include <algorithm>

namespace attn::emulator {

Warp::Warp(Block &block, unsigned index)
    : block(block), index(index), ordering(index, block.warpCount),
      slots(block.program.slots) {
  // A NaN in every float format, and no valid address.
  for (Slot &slot : slots)
    slot.words.fill(0x7FFF7FFF);
  for (const Program::Constant &constant : block.program.constants) {
    Lanes<uint64_t> bits;
    bits.fill(constant.bits);
    setBits(constant.where, LaneMask::all(), bits);
  }
}

void Warp::reset() {
  const Launch &launch = block.launch;
  for (const auto &special : block.program.specialRegisters)
    set<uint32_t>(special.where, LaneMask::all(), [&](unsigned lane) {
      return special.value({index * kWarpSize + lane, launch.threads,
                            block.number, launch.blocks});
    });
  live = LaneMask::all();
  paths = {{0, live}};
  ordering = Ordering(index, block.warpCount);
  waitedForGrid = {};
  clusterArrivals = clusterWaits = 0;
  wgmmaFenced = false;
  registerAllowance = block.initialRegisterAllowance();
  loans.clear();
  lastLoan = 0;
}

//===----------------------------------------------------------------------===//
// Registers
//===----------------------------------------------------------------------===//

Lanes<uint64_t> Warp::getBits(Register reg) const {
  if (reg.wide)
    return words<uint64_t>(reg);
  Lanes<uint64_t> bits;
  std::ranges::copy(words<uint32_t>(reg), bits.begin());
  return bits;
}

void Warp::setBits(Register reg, LaneMask lanes, const Lanes<uint64_t> &bits) {
  auto value = [&](unsigned lane) { return bits[lane]; };
  if (reg.wide)
    set<uint64_t>(reg, lanes, value);
  else
    set<uint32_t>(reg, lanes, value);
}

LaneMask Warp::getPredicate(Register reg) const {
  uint32_t bits = 0;
  for (unsigned lane = 0; lane < kWarpSize; ++lane)
    bits |= uint32_t{get<bool>(reg, lane)} << lane;
  return LaneMask(bits);
}

Lanes<uint64_t> Warp::getAddresses(const Address &address) const {
  Lanes<uint64_t> addresses = getBits(address.base);
  uint64_t mask = address.base.wide ? ~uint64_t{0} : ~uint32_t{0};
  for (uint64_t &value : addresses)
    value = (value + address.offset) & mask;
  return addresses;
}

void Warp::lendToWgmma(std::span<const Register> accumulators,
                       std::span<const Register> inputs) {
  loans.resize(slots.size());
  lastLoan = ordering.openWgmmaGroup();
  for (Register reg : accumulators)
    loans[reg.slot].asAccumulator = lastLoan;
  for (Register reg : inputs)
    loans[reg.slot].asInput = lastLoan;
}

void Warp::checkLoans(LaneMask lanes) {
  if (current->isCopy) {
    const std::vector<Register> &from = current->sources;
    for (Register to : current->results)
      loans[to.slot] = {from.empty() ? 0 : loans[from[0].slot].asAccumulator};
    return;
  }
  uint32_t complete = ordering.completeWgmmaGroup();
  for (Register reg : current->sources)
    if (loans[reg.slot].asAccumulator > complete)
      report(lanes, "missing wait: reads the accumulator of a wgmma before "
                    "its wait");
  for (Register reg : current->results)
    if (std::max(loans[reg.slot].asAccumulator, loans[reg.slot].asInput) >
        complete)
      report(lanes, "missing wait: overwrites a register of a wgmma before "
                    "its wait");
}

//===----------------------------------------------------------------------===//
// Control flow
//===----------------------------------------------------------------------===//

void Warp::jump(LaneMask lanes, unsigned target) { jumped = {target, lanes}; }

void Warp::exit(LaneMask lanes) {
  live = live - lanes;
  ordering.setLive(live);
  // Those who waited for these lanes need no longer.
  for (Path &path : paths)
    path.waiting = false;
}

Warp::Path *Warp::choosePath() {
  if (paths.size() == 1 && !paths[0].lanes.empty())
    return paths[0].waiting ? nullptr : paths.data();

  std::ranges::sort(paths, {}, &Path::next);
  for (size_t i = 1; i < paths.size(); ++i) {
    if (paths[i].next != paths[i - 1].next)
      continue;
    paths[i] = {paths[i].next, paths[i].lanes | paths[i - 1].lanes};
    paths[i - 1].lanes = {};
  }
  std::erase_if(paths, [](const Path &path) { return path.lanes.empty(); });
  auto ready = std::ranges::find(paths, false, &Path::waiting);
  return ready == paths.end() ? nullptr : &*ready;
}

/// Returns whether the instruction completed.
bool Warp::step(Path &path) {
  current = &block.program.instructions[path.next];
  LaneMask lanes = path.lanes;
  if (current->guard) {
    LaneMask guard = getPredicate(*current->guard);
    lanes = current->guardNegated ? lanes - guard : lanes & guard;
  }
  if (lanes.empty()) {
    ++path.next;
    return true;
  }

  if (current->members) {
    LaneMask members(get<uint32_t>(*current->members, lanes.first()));
    if (!(lanes - members).empty())
      report(lanes - members, "the thread is not in the member mask");
    if (!((members & live) - path.lanes).empty())
      return false;
    if ((members & live) != lanes)
      report((members & live) - lanes,
             "deadlock: the thread skips an instruction that others wait in");
  }
  if (lastLoan > ordering.completeWgmmaGroup())
    checkLoans(lanes);

  current->action(*this, lanes);
  if (stalled) {
    stalled = false;
    return false;
  }
  if (!block.lineCounters.empty())
    ++block.lineCounters[path.next]->executions;

  ++path.next;
  path.lanes = path.lanes & live;
  if (jumped.lanes.empty())
    return true;
  path.lanes = path.lanes - jumped.lanes;
  if (path.lanes.empty())
    path = jumped;
  else
    paths.push_back(jumped);
  jumped = {};
  return true;
}

uint64_t Warp::run(uint64_t limit) {
  for (Path &path : paths)
    path.waiting = false;
  uint64_t completed = 0;
  for (Path *path = choosePath(); path && completed < limit;
       path = choosePath()) {
    if (step(*path))
      ++completed;
    else
      path->waiting = true;
  }
  return completed;
}

//===----------------------------------------------------------------------===//
// Reports and counters
//===----------------------------------------------------------------------===//

std::ostream &operator<<(std::ostream &out, const Place &place) {
  return out << "kernel " << place.block->program.name << ", PTX line "
             << place.instruction->line << " (" << place.instruction->opcode
             << "), block " << place.block->number << ", thread "
             << place.thread;
}

std::string Warp::describeWaits() const {
  std::string text;
  for (const Path &path : paths) {
    const Instruction &instruction = block.program.instructions[path.next];
    text += concat("\n  thread ", index * kWarpSize + path.lanes.first(),
                   " is at PTX line ", instruction.line, " (",
                   instruction.opcode, ")");
  }
  return text;
}

void Warp::countBankConflicts(const Lanes<uint64_t> &addresses, LaneMask lanes,
                              unsigned bytes) const {
  if (!block.lineCounters.empty())
    block.lineCounters[current - block.program.instructions.data()]
        ->bankConflicts +=
        emulator::countBankConflicts(addresses, lanes, bytes);
}

} // namespace attn::emulator
