//===- Ordering.h - Happens-before within a block ---------------*- C++ -*-===//
//
// Races are found with vector clocks, so a report does not depend on the order
// in which warps happened to run.
//
// Whatever accesses shared memory is an *agent* with a time of its own:
//
//   agent                            its time advances at
//   a thread                         each barrier or arrival of its warp
//   the cp.asyncs of a thread        each commit_group
//   the wgmmas of a warp             each commit_group
//   the bulk copies of an mbarrier   each phase
//
// A clock holds, for every agent, the time up to which its accesses are known
// to be over. Waits advance a thread's knowledge of asynchronous agents, and
// barriers pass knowledge on. Two accesses to a byte, one of them a write, are
// in order if the later one's thread knows of the earlier.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_EMULATOR_ORDERING_H
#define ATTN_EMULATOR_ORDERING_H

#include "Lanes.h"

#include <vector>

namespace attn::emulator {

/// Up to 32 agents of one kind, at one time.
struct Access {
  enum class Kind : uint8_t { Thread, AsyncCopy, Wgmma, BulkCopy };
  Kind kind = Kind::Thread;
  /// The warp, or for bulk copies the number of the mbarrier.
  uint16_t owner = 0;
  /// Empty if there was no access. Wgmmas and bulk copies use lane 0.
  LaneMask lanes;
  uint32_t time = 0;
  unsigned line = 0;
};

class Clock {
public:
  static constexpr unsigned kMaxMbarriers = 256;

  explicit Clock(unsigned warps)
      : warps(warps), times(warps * (2 * kWarpSize + 1) + kMaxMbarriers) {}

  /// The lanes of `access` that are not known to be over.
  LaneMask missing(const Access &access) const {
    const uint32_t *known = &times[firstAgent(access)];
    uint32_t late = 0;
    if (access.lanes == LaneMask::all())
      for (unsigned lane = 0; lane < kWarpSize; ++lane)
        late |= uint32_t{known[lane] < access.time} << lane;
    else
      for (unsigned lane : access.lanes)
        late |= uint32_t{known[lane] < access.time} << lane;
    return LaneMask(late);
  }

  void add(const Access &access);
  void join(const Clock &other);

private:
  unsigned firstAgent(const Access &access) const {
    switch (access.kind) {
    case Access::Kind::Thread:
      return access.owner * kWarpSize;
    case Access::Kind::AsyncCopy:
      return (warps + access.owner) * kWarpSize;
    case Access::Kind::Wgmma:
      return 2 * warps * kWarpSize + access.owner;
    case Access::Kind::BulkCopy:
      break;
    }
    return 2 * warps * kWarpSize + warps + access.owner;
  }

  unsigned warps;
  std::vector<uint32_t> times;
};

/// What the threads of one warp know.
class Ordering {
public:
  Ordering(unsigned warp, unsigned warps)
      : warp(warp), common(warps), partial(warps) {}

  /// An access that `lanes`, or their asynchronous agents, begin now.
  Access begin(Access::Kind kind, LaneMask lanes, unsigned line) const;

  /// The lanes of `earlier` that some of `lanes` do not know to be over.
  LaneMask missing(const Access &earlier, LaneMask lanes) const {
    LaneMask late = common.missing(earlier);
    return late.empty() ? late : missingPrivately(earlier, late, lanes);
  }

  /// Adds to `clock` all that `lanes` know and have done.
  void release(LaneMask lanes, Clock &clock);
  void acquire(LaneMask lanes, const Clock &clock);
  /// Lets `lanes` know all that any of them knows.
  void synchronize(LaneMask lanes);
  /// Tells that only `lanes` still run.
  void setLive(LaneMask lanes) { live = lanes; }

  void commitCopies(LaneMask lanes);
  /// Completes all but the latest `pending` groups of each lane.
  void waitForCopies(LaneMask lanes, unsigned pending);
  /// Stands for every cp.async that `lanes` have begun, and for no later one.
  Access closeCopies(LaneMask lanes) {
    return {Access::Kind::AsyncCopy, warp, lanes, copyTime++};
  }

  void commitWgmmas() { ++wgmmaTime; }
  void waitForWgmmas(unsigned pending);
  /// The group that a wgmma would join, and the last one that is complete.
  uint32_t openWgmmaGroup() const { return wgmmaTime; }
  uint32_t completeWgmmaGroup() const { return wgmmasDone; }

  /// Whether this warp has waited for an asynchronous access of its own.
  bool hasWaitedFor(const Access &access) const;

private:
  struct CopyGroup {
    LaneMask lanes;
    uint32_t time;
  };

  LaneMask missingPrivately(Access earlier, LaneMask late,
                            LaneMask lanes) const;
  void addOwnAccesses(LaneMask lanes, Clock &clock);

  uint16_t warp;
  LaneMask live = LaneMask::all();
  /// What every lane knows.
  Clock common;
  /// What only `partialLanes` know. One clock serves all subsets of a warp,
  /// which may hide a race but never invents one.
  Clock partial;
  LaneMask partialLanes;

  uint32_t threadTime = 1;
  uint32_t copyTime = 1;
  Lanes<uint32_t> copiesDone = {};
  std::vector<CopyGroup> copyGroups;
  uint32_t wgmmaTime = 1;
  uint32_t wgmmasDone = 0;
};

} // namespace attn::emulator

#endif // ATTN_EMULATOR_ORDERING_H
