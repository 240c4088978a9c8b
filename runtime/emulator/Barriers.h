//===- Barriers.h - Named barriers and mbarriers ----------------*- C++ -*-===//

#ifndef ATTN_EMULATOR_BARRIERS_H
#define ATTN_EMULATOR_BARRIERS_H

#include "Ordering.h"

#include <optional>

namespace attn::emulator {

class Block;
class Warp;

/// One of the 16 barriers of `bar.sync`. It counts whole warps.
class NamedBarrier {
public:
  explicit NamedBarrier(unsigned warps) : clock(warps) {}

  /// Without `threads`, the barrier waits for all warps that still run.
  void arrive(Warp &warp, std::optional<unsigned> threads, bool waits);
  void releaseIfComplete(Block &block);

private:
  std::optional<unsigned> expectedThreads;
  std::vector<unsigned> arrived;
  std::vector<unsigned> waiting;
  Clock clock;
};

/// A phase completes when all its arrivals and all its bytes have come.
class Mbarrier {
public:
  Mbarrier(unsigned number, unsigned warps, unsigned arrivals)
      : number(number), gathered(warps), published(warps),
        expectedArrivals(arrivals), pendingArrivals(arrivals) {}

  /// Returns false if the phase expects no further arrival.
  [[nodiscard]] bool arrive();
  void expectArrivals(unsigned count) { pendingArrivals += count; }
  void expectBytes(int64_t bytes) { pendingBytes += bytes; }
  void receiveBytes(int64_t bytes);

  uint32_t phase() const { return completedPhases; }
  bool hasCompleted(unsigned parity) const { return phase() % 2 != parity % 2; }
  /// A bulk copy that counts towards the current phase.
  Access bulkCopy(unsigned line) const {
    return {Access::Kind::BulkCopy, number, LaneMask::only(0), phase() + 1,
            line};
  }

  uint16_t number;
  /// What arriving threads knew: so far, and at the end of the last phase.
  Clock gathered, published;

private:
  void advanceIfComplete();

  uint32_t completedPhases = 0;
  unsigned expectedArrivals;
  unsigned pendingArrivals;
  int64_t pendingBytes = 0;
};

} // namespace attn::emulator

#endif // ATTN_EMULATOR_BARRIERS_H
