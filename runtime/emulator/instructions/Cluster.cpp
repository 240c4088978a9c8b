//===- Cluster.cpp - A cluster's barrier, and stores to its blocks --------===//

#include "Cluster.h"
#include "Lanewise.h"

namespace attn::emulator {

/// A mapped address has its block's rank, plus one, from this bit up.
static constexpr unsigned kRankShift = 24;

static Action decodeArrive(Decoder &d) {
  d.requireArchitecture(90);
  d.expect({"aligned"});
  d.setAligned();
  d.ignore({"release"});
  bool releases = !d.accept("relaxed");
  return [=](Warp &warp, LaneMask lanes) {
    if (releases)
      warp.block.cluster.release(warp, lanes);
    warp.block.cluster.arrive(warp);
  };
}

static Action decodeWait(Decoder &d) {
  d.requireArchitecture(90);
  d.expect({"aligned"});
  d.setAligned();
  d.ignore({"acquire"});
  return [](Warp &warp, LaneMask) {
    if (!warp.block.cluster.tryWait(warp))
      warp.stall();
  };
}

/// Within one block, the barrier that must follow it does all the ordering.
static Action decodeInitFence(Decoder &d) {
  d.requireArchitecture(90);
  return [](Warp &warp, LaneMask lanes) {
    warp.block.cluster.release(warp, lanes);
  };
}

static Action decodeMapAddress(Decoder &d) {
  d.requireArchitecture(90);
  d.expect({"shared::cluster", "u32"});
  return uniform<uint32_t, 2>(d, [](uint32_t address, uint32_t rank) {
    return address | (rank + 1) << kRankShift;
  });
}

/// Like a bulk copy, it moves its bytes at once, in its mbarrier's name.
static Action decodeSend(Decoder &d) {
  d.requireArchitecture(90);
  d.expect({"shared::cluster", "mbarrier::complete_tx::bytes", "f32"});
  unsigned count = d.accept("v4") ? 4 : 1;
  Address to = d.address();
  std::vector<Register> sources = d.sources(32, count);
  Address signal = d.address();

  return [=](Warp &warp, LaneMask lanes) {
    Cluster &cluster = warp.block.cluster;
    Lanes<uint64_t> addresses = warp.getAddresses(to),
                    signals = warp.getAddresses(signal);
    for (unsigned lane : lanes) {
      LaneMask who = LaneMask::only(lane);
      uint64_t mapping = addresses[lane] >> kRankShift;
      if (signals[lane] >> kRankShift != mapping)
        warp.report(who, "the mbarrier is not in the block that it sends to");
      Block &block = cluster.getBlock(warp, who, mapping - 1);
      if (block.runningWarps() == 0)
        warp.report(who, "missing wait: block ", block.number, " has ended");
      Clock known = cluster.getKnowledge(warp, who, block);
      Mbarrier &barrier = block.findMbarrierFromOutside(
          warp, who, known, signals[lane] - (mapping << kRankShift));

      std::array<uint32_t, 4> data = {};
      for (unsigned i = 0; i < count; ++i)
        data[i] = warp.get<uint32_t>(sources[i], lane);
      Place place = warp.here(lane);
      block.shared.writeFromOutside(
          warp, who, known, barrier.bulkCopy(place.instruction->line),
          addresses[lane] - (mapping << kRankShift), data.data(), 4 * count);
      block.postBytes(barrier, 4 * count, place);
    }
  };
}

void addClusterInstructions(InstructionSet &set) {
  set["barrier.cluster.arrive"] = decodeArrive;
  set["barrier.cluster.wait"] = decodeWait;
  set["fence.mbarrier_init.release.cluster"] = decodeInitFence;
  set["mapa"] = decodeMapAddress;
  set["st.async"] = decodeSend;
}

} // namespace attn::emulator
