//===- Block.h - A thread block and its scheduler ---------------*- C++ -*-===//

#ifndef ATTN_EMULATOR_BLOCK_H
#define ATTN_EMULATOR_BLOCK_H

#include "Barriers.h"
#include "GlobalMemory.h"
#include "SharedMemory.h"
#include "Warp.h"

#include <deque>
#include <random>

namespace attn::emulator {

/// Generic addresses of shared memory and parameters, above any host address.
constexpr uint64_t kSharedWindow = uint64_t{1} << 60;
constexpr uint64_t kParameterWindow = uint64_t{2} << 60;

class Cluster;

/// Runs blocks of a launch, one after another.
class Block {
public:
  static constexpr unsigned kNamedBarriers = 16;

  Block(const Program &program, const Launch &launch, Cluster &cluster);

  void start(uint32_t blockNumber);
  /// Runs until it ends, or all its warps wait for other blocks. Returns
  /// whether anything happened.
  bool advance();
  [[noreturn]] void reportStandstill(std::string_view what) const;

  /// Calls `event` after a seeded delay. Events with the same `queue` happen in
  /// the order in which they were posted.
  void post(std::function<void()> event,
            std::optional<unsigned> queue = std::nullopt);
  /// The event by which the bytes of a copy from `place` reach their mbarrier.
  void postBytes(Mbarrier &barrier, unsigned bytes, const Place &place);
  /// Tells that a warp which could not go on may now be able to.
  void noteProgress() { stuck.clear(); }
  unsigned runningWarps() const { return running.size(); }

  const std::byte *readParameters(const Warp &warp, unsigned lane,
                                  uint64_t offset, unsigned bytes,
                                  unsigned alignment) const;
  void initializeMbarrier(Warp &warp, unsigned lane, uint64_t address,
                          unsigned arrivals);
  Mbarrier &findMbarrier(Warp &warp, LaneMask lanes, uint64_t address);
  /// For a warp that sends to this block, of which so much is `known` to it.
  Mbarrier &findMbarrierFromOutside(const Warp &warp, LaneMask lanes,
                                    const Clock &known, uint64_t address);

  /// The most registers a thread with which the block fits a multiprocessor.
  unsigned initialRegisterAllowance() const {
    return std::min(65536 / launch.threads / 8 * 8, 256U);
  }

  const Program &program;
  const Launch &launch;
  Cluster &cluster;
  const unsigned warpCount;
  uint32_t number = 0;

  GlobalMemory global;
  SharedMemory shared;
  std::vector<Warp> warps;
  std::vector<NamedBarrier> namedBarriers;
  /// The accesses that a `fence.proxy.async` has followed.
  Clock proxyFenced;
  /// For each instruction, if the launch counts.
  std::vector<Counters::Line *> lineCounters;

private:
  void runOneWarp();
  void fireEvent();
  Mbarrier &getMbarrier(const Warp &warp, LaneMask lanes, uint64_t address,
                        const std::byte *mark);

  std::mt19937_64 random;
  std::vector<unsigned> running;
  /// Running warps that could not go on, and for which nothing has changed.
  std::vector<unsigned> stuck;
  /// How likely each warp is to run next.
  std::vector<unsigned> weights;
  uint64_t executed = 0;
  uint64_t turn = 0;

  std::multimap<uint64_t, std::function<void()>> events;
  std::map<unsigned, uint64_t> queueEnds;
  std::deque<Mbarrier> mbarriers;
  std::map<uint64_t, unsigned> mbarrierNumbers;
};

} // namespace attn::emulator

#endif // ATTN_EMULATOR_BLOCK_H
