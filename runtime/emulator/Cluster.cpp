//===- Cluster.cpp - Blocks that run together -----------------------------===//

#include "Cluster.h"

#include <algorithm>

namespace attn::emulator {

Cluster::Cluster(const Program &program, const Launch &launch)
    : random(launch.seed) {
  for (unsigned rank = 0; rank < program.clusterBlocks; ++rank)
    blocks.emplace_back(program, launch, *this);
}

void Cluster::run(uint32_t number) {
  released.assign(blocks.size(), {});
  std::vector<Block *> running;
  for (Block &block : blocks) {
    block.start(number * blocks.size() + running.size());
    running.push_back(&block);
  }
  while (!running.empty()) {
    std::ranges::shuffle(running, random);
    bool advanced = false;
    for (Block *block : running)
      advanced |= block->advance();
    std::erase_if(running, [](Block *block) { return !block->runningWarps(); });
    if (!advanced)
      running.front()->reportStandstill("deadlock");
  }
}

Block &Cluster::getBlock(const Warp &warp, LaneMask lanes, unsigned rank) {
  if (rank >= blocks.size())
    warp.report(lanes, "out of bounds: the cluster has no block ", rank);
  return blocks[rank];
}

void Cluster::release(Warp &warp, LaneMask lanes) {
  std::vector<Clock> &phases = released[warp.block.number % blocks.size()];
  if (phases.size() <= warp.clusterArrivals)
    phases.resize(warp.clusterArrivals + 1, Clock(warp.block.warpCount));
  warp.ordering.release(lanes, phases[warp.clusterArrivals]);
}

void Cluster::arrive(Warp &warp) {
  if (warp.clusterArrivals++ != warp.clusterWaits)
    warp.report(LaneMask::all(),
                "race: arrives at the cluster's barrier twice with no wait");
}

bool Cluster::tryWait(Warp &warp) {
  for (const Block &block : blocks)
    for (const Warp &other : block.warps)
      if (!other.finished() && other.clusterArrivals <= warp.clusterWaits)
        return false;
  ++warp.clusterWaits;
  return true;
}

Clock Cluster::getKnowledge(const Warp &warp, LaneMask lanes,
                            const Block &block) const {
  if (warp.clusterWaits == 0)
    warp.report(lanes, "missing wait: block ", block.number,
                " may not have started");
  Clock known(block.warpCount);
  const std::vector<Clock> &phases = released[block.number % blocks.size()];
  for (size_t i = 0; i < std::min<size_t>(warp.clusterWaits, phases.size());
       ++i)
    known.join(phases[i]);
  return known;
}

} // namespace attn::emulator
