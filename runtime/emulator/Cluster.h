//===- Cluster.h - Blocks that run together ---------------------*- C++ -*-===//
//
// Each block keeps its own clocks. A thread learns about another block only at
// the cluster's barrier: what that block's threads had done when they arrived.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_EMULATOR_CLUSTER_H
#define ATTN_EMULATOR_CLUSTER_H

#include "Block.h"

namespace attn::emulator {

/// Runs the clusters of a launch, one after another. Mostly each is one block.
class Cluster {
public:
  Cluster(const Program &program, const Launch &launch);

  void run(uint32_t number);

  Block &getBlock(const Warp &warp, LaneMask lanes, unsigned rank);

  /// Lets the warp's next arrival tell the other blocks what `lanes` have done.
  void release(Warp &warp, LaneMask lanes);
  void arrive(Warp &warp);
  /// Returns false unless all warps of the cluster have arrived.
  bool tryWait(Warp &warp);
  /// What `warp` knows to be over in `block`.
  Clock getKnowledge(const Warp &warp, LaneMask lanes,
                     const Block &block) const;

private:
  std::deque<Block> blocks;
  /// By block, then by phase of the barrier.
  std::vector<std::vector<Clock>> released;
  std::mt19937_64 random;
};

} // namespace attn::emulator

#endif // ATTN_EMULATOR_CLUSTER_H
