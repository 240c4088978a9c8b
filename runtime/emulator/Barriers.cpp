//===- Barriers.cpp - Named barriers and mbarriers ------------------------===//

#include "Barriers.h"

#include "Block.h"

#include <algorithm>

namespace attn::emulator {

void NamedBarrier::arrive(Warp &warp, std::optional<unsigned> threads,
                          bool waits) {
  unsigned all = warp.block.launch.threads;
  if (threads && (*threads == 0 || *threads % kWarpSize != 0))
    warp.report(LaneMask::all(), "a barrier counts whole warps, not ", *threads,
                " threads");
  if (!arrived.empty() &&
      threads.value_or(all) != expectedThreads.value_or(all))
    warp.report(LaneMask::all(), "expects ", threads.value_or(all),
                " threads at a barrier where others expect ",
                expectedThreads.value_or(all));
  if (std::ranges::count(arrived, warp.index) != 0)
    warp.report(LaneMask::all(),
                "race: arrives at a barrier twice before it completes");

  expectedThreads = threads;
  arrived.push_back(warp.index);
  warp.ordering.release(LaneMask::all(), clock);
  if (waits) {
    waiting.push_back(warp.index);
    warp.atBarrier = Warp::AtBarrier::Waiting;
  }
  releaseIfComplete(warp.block);
}

void NamedBarrier::releaseIfComplete(Block &block) {
  size_t expected =
      expectedThreads ? *expectedThreads / kWarpSize : block.runningWarps();
  if (arrived.empty() || arrived.size() < expected)
    return;
  for (unsigned index : waiting) {
    block.warps[index].ordering.acquire(LaneMask::all(), clock);
    block.warps[index].atBarrier = Warp::AtBarrier::Released;
  }
  block.noteProgress();
  *this = NamedBarrier(block.warpCount);
}

bool Mbarrier::arrive() {
  if (pendingArrivals == 0)
    return false;
  --pendingArrivals;
  advanceIfComplete();
  return true;
}

void Mbarrier::receiveBytes(int64_t bytes) {
  pendingBytes -= bytes;
  advanceIfComplete();
}

void Mbarrier::advanceIfComplete() {
  if (pendingArrivals != 0 || pendingBytes != 0)
    return;
  gathered.add(bulkCopy(0));
  published = gathered;
  pendingArrivals = expectedArrivals;
  ++completedPhases;
}

} // namespace attn::emulator
