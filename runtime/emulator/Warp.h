//===- Warp.h - Registers and control flow of 32 threads --------*- C++ -*-===//

#ifndef ATTN_EMULATOR_WARP_H
#define ATTN_EMULATOR_WARP_H

#include "Decoder.h"
#include "Emulator.h"
#include "Ordering.h"

namespace attn::emulator {

class Block;

/// A thread at an instruction, which prints as the start of a report.
struct Place {
  const Block *block;
  const Instruction *instruction;
  unsigned thread;
};
std::ostream &operator<<(std::ostream &out, const Place &place);

class Warp {
public:
  Warp(Block &block, unsigned index);

  /// Goes to the start of the kernel, as a warp of the block's current number.
  void reset();
  /// Executes at most `limit` instructions, and returns how many completed.
  uint64_t run(uint64_t limit);
  bool finished() const { return paths.empty(); }
  /// Says where each part of a warp that cannot go on is waiting.
  std::string describeWaits() const;

  // Registers.

  template <typename T>
  const Lanes<Word<T>> &words(Register reg) const {
    return reinterpret_cast<const Lanes<Word<T>> &>(slots[reg.slot]);
  }
  template <typename T>
  T get(Register reg, unsigned lane) const {
    return fromWord<T>(words<T>(reg)[lane]);
  }
  /// Sets `reg` to `value(lane)` in each of `lanes`. For speed, `value` is
  /// called for the other lanes too.
  template <typename T, typename Function>
  void set(Register reg, LaneMask lanes, Function value) {
    Lanes<Word<T>> values;
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      values[lane] = toWord<T>(value(lane));
    auto &stored = reinterpret_cast<Lanes<Word<T>> &>(slots[reg.slot]);
    if (lanes == LaneMask::all())
      stored = values;
    else
      for (unsigned lane : lanes)
        stored[lane] = values[lane];
  }
  /// As above, for a register of either width.
  Lanes<uint64_t> getBits(Register reg) const;
  void setBits(Register reg, LaneMask lanes, const Lanes<uint64_t> &bits);
  LaneMask getPredicate(Register reg) const;
  Lanes<uint64_t> getAddresses(const Address &address) const;

  // What the current instruction may do beside falling through.

  void jump(LaneMask lanes, unsigned target);
  void exit(LaneMask lanes);
  /// The instruction has had no effect, and is to be tried again later.
  void stall() { stalled = true; }
  /// Blames the current instruction, and the first of `lanes`.
  template <typename... Parts>
  [[noreturn, gnu::cold, gnu::noinline]] void
  report(LaneMask lanes, const Parts &...parts) const {
    fail(here(lanes.first()), ": ", parts...);
  }
  Place here(unsigned lane) const {
    return {&block, current, index * kWarpSize + lane};
  }

  /// An access by the current instruction.
  Access access(Access::Kind kind, LaneMask lanes) const {
    return ordering.begin(kind, lanes, current->line);
  }
  void countBankConflicts(const Lanes<uint64_t> &addresses, LaneMask lanes,
                          unsigned bytes) const;
  /// Until the open wgmma group is complete, nothing may touch an accumulator
  /// or overwrite an input.
  void lendToWgmma(std::span<const Register> accumulators,
                   std::span<const Register> inputs);

  Block &block;
  const unsigned index;
  Ordering ordering;
  LaneMask waitedForGrid;
  /// Set between arriving at a named barrier and leaving it.
  enum class AtBarrier : uint8_t { No, Waiting, Released } atBarrier{};
  /// How often it has arrived at the barrier of its cluster, and waited there.
  unsigned clusterArrivals = 0, clusterWaits = 0;
  bool wgmmaFenced = false;
  /// Registers a thread, as `setmaxnreg` changes them.
  unsigned registerAllowance = 0;

private:
  struct alignas(64) Slot {
    Lanes<uint32_t> words;
  };
  /// Lanes that are at the same instruction.
  struct Path {
    unsigned next;
    LaneMask lanes;
    bool waiting = false;
  };
  /// The wgmma groups that last used a slot.
  struct Loan {
    uint32_t asAccumulator = 0;
    uint32_t asInput = 0;
  };

  Path *choosePath();
  bool step(Path &path);
  void checkLoans(LaneMask lanes);

  std::vector<Slot> slots;
  std::vector<Loan> loans;
  uint32_t lastLoan = 0;

  std::vector<Path> paths;
  LaneMask live;
  const Instruction *current = nullptr;
  bool stalled = false;
  /// Lanes that the current instruction sends elsewhere.
  Path jumped = {};
};

} // namespace attn::emulator

#endif // ATTN_EMULATOR_WARP_H
