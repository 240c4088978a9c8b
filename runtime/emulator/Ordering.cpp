//===- Ordering.cpp - Happens-before within a block -----------------------===//

#include "Ordering.h"

#include <algorithm>

namespace attn::emulator {

using Kind = Access::Kind;

void Clock::add(const Access &access) {
  uint32_t *known = &times[firstAgent(access)];
  for (unsigned lane : access.lanes)
    known[lane] = std::max(known[lane], access.time);
}

void Clock::join(const Clock &other) {
  std::ranges::transform(times, other.times, times.begin(),
                         [](uint32_t a, uint32_t b) { return std::max(a, b); });
}

Access Ordering::begin(Kind kind, LaneMask lanes, unsigned line) const {
  if (kind == Kind::Wgmma)
    return {kind, warp, LaneMask::only(0), wgmmaTime, line};
  return {kind, warp, lanes, kind == Kind::Thread ? threadTime : copyTime,
          line};
}

LaneMask Ordering::missingPrivately(Access earlier, LaneMask late,
                                    LaneMask lanes) const {
  // A thread knows its own accesses, and the copies that it has waited for.
  unsigned lane = lanes.first();
  if (earlier.owner == warp && lanes == LaneMask::only(lane) &&
      (earlier.kind == Kind::Thread ||
       (earlier.kind == Kind::AsyncCopy && copiesDone[lane] >= earlier.time)))
    late = late - lanes;
  earlier.lanes = late;
  return (lanes - partialLanes).empty() ? partial.missing(earlier) : late;
}

void Ordering::addOwnAccesses(LaneMask lanes, Clock &clock) {
  clock.add({Kind::Thread, warp, lanes, threadTime++});
  for (unsigned lane : lanes)
    clock.add({Kind::AsyncCopy, warp, LaneMask::only(lane), copiesDone[lane]});
}

void Ordering::release(LaneMask lanes, Clock &clock) {
  clock.join(common);
  if (!(lanes & partialLanes).empty())
    clock.join(partial);
  addOwnAccesses(lanes, clock);
}

void Ordering::acquire(LaneMask lanes, const Clock &clock) {
  if ((live - lanes).empty()) {
    common.join(clock);
    return;
  }
  partial.join(clock);
  partialLanes = partialLanes | lanes;
}

void Ordering::synchronize(LaneMask lanes) {
  if (!(live - lanes).empty()) {
    addOwnAccesses(lanes, partial);
    partialLanes = partialLanes | lanes;
    return;
  }
  addOwnAccesses(LaneMask::all(), common);
  if (!partialLanes.empty())
    common.join(partial);
  partialLanes = {};
}

void Ordering::commitCopies(LaneMask lanes) {
  copyGroups.push_back({lanes, copyTime++});
}

void Ordering::waitForCopies(LaneMask lanes, unsigned pending) {
  for (unsigned lane : lanes) {
    unsigned newer = 0;
    for (size_t i = copyGroups.size(); i-- > 0;) {
      CopyGroup &group = copyGroups[i];
      if (!group.lanes.has(lane) || newer++ < pending)
        continue;
      copiesDone[lane] = std::max(copiesDone[lane], group.time);
      group.lanes = group.lanes - LaneMask::only(lane);
    }
  }
  std::erase_if(copyGroups,
                [](const CopyGroup &group) { return group.lanes.empty(); });
}

void Ordering::waitForWgmmas(unsigned pending) {
  uint32_t committed = wgmmaTime - 1;
  if (committed > pending)
    wgmmasDone = std::max(wgmmasDone, committed - pending);
  common.add({Kind::Wgmma, warp, LaneMask::only(0), wgmmasDone});
}

bool Ordering::hasWaitedFor(const Access &access) const {
  if (access.kind == Kind::Wgmma)
    return wgmmasDone >= access.time;
  return copiesDone[access.lanes.first()] >= access.time;
}

} // namespace attn::emulator
