//===- Barrier.cpp - Barriers, mbarriers and fences -----------------------===//

#include "Block.h"

namespace attn::emulator {

static Action decodeNamedBarrier(Decoder &d) {
  d.ignore({"cta", "aligned"});
  bool waits = d.choose({"sync", "arrive"}) == 0;
  d.setAligned();
  Register name = d.source(32);
  std::optional<Register> count;
  if (d.hasOperand() || !waits)
    count = d.source(32);

  return [=](Warp &warp, LaneMask lanes) {
    if (warp.atBarrier == Warp::AtBarrier::No) {
      auto id = warp.get<uint32_t>(name, lanes.first());
      if (id >= Block::kNamedBarriers)
        warp.report(lanes, "out of bounds: there is no barrier ", id);
      std::optional<unsigned> threads;
      if (count)
        threads = warp.get<uint32_t>(*count, lanes.first());
      warp.block.namedBarriers[id].arrive(warp, threads, waits);
    }
    if (warp.atBarrier == Warp::AtBarrier::Waiting)
      warp.stall();
    else
      warp.atBarrier = Warp::AtBarrier::No;
  };
}

static Action decodeWarpBarrier(Decoder &d) {
  d.takeMemberMask();
  return [](Warp &warp, LaneMask lanes) { warp.ordering.synchronize(lanes); };
}

static void takeMbarrierModifiers(Decoder &d) {
  d.expect({"b64"});
  d.choose({"shared", "shared::cta", "shared::cluster"});
  d.ignore({"release", "acquire", "cta", "cluster"});
}

/// Calls `function(barrier, lanes)` for each barrier that some lanes name.
template <typename Function>
static void forEachMbarrier(Warp &warp, LaneMask lanes, const Address &address,
                            Function function) {
  Lanes<uint64_t> addresses = warp.getAddresses(address);
  while (!lanes.empty()) {
    uint64_t at = addresses[lanes.first()];
    LaneMask same;
    for (unsigned lane : lanes)
      if (addresses[lane] == at)
        same = same | LaneMask::only(lane);
    function(warp.block.findMbarrier(warp, same, at), same);
    lanes = lanes - same;
  }
}

static void arrive(Mbarrier &barrier, const Place &place) {
  if (!barrier.arrive())
    fail(place, ": race: one arrival more than the mbarrier's phase expects");
}

static Action decodeInit(Decoder &d) {
  takeMbarrierModifiers(d);
  Address address = d.address();
  Register count = d.source(32);
  return [=](Warp &warp, LaneMask lanes) {
    Lanes<uint64_t> addresses = warp.getAddresses(address);
    for (unsigned lane : lanes)
      warp.block.initializeMbarrier(warp, lane, addresses[lane],
                                    warp.get<uint32_t>(count, lane));
  };
}

/// The state that an arrival returns is left unset, since only waits by parity
/// are supported.
static Action decodeArrive(Decoder &d) {
  takeMbarrierModifiers(d);
  d.result(64);
  Address address = d.address();
  Register bytes = d.accept("expect_tx") ? d.source(32) : d.constant(0);
  Register count = d.hasOperand() ? d.source(32) : d.constant(1);
  return [=](Warp &warp, LaneMask lanes) {
    forEachMbarrier(
        warp, lanes, address, [&](Mbarrier &barrier, LaneMask same) {
          warp.ordering.release(same, barrier.gathered);
          for (unsigned lane : same) {
            barrier.expectBytes(warp.get<uint32_t>(bytes, lane));
            for (auto left = warp.get<uint32_t>(count, lane); left > 0; --left)
              arrive(barrier, warp.here(lane));
          }
        });
  };
}

static Action decodeExpectBytes(Decoder &d) {
  d.requireArchitecture(90);
  takeMbarrierModifiers(d);
  d.accept("relaxed");
  Address address = d.address();
  Register bytes = d.source(32);
  return [=](Warp &warp, LaneMask lanes) {
    forEachMbarrier(warp, lanes, address,
                    [&](Mbarrier &barrier, LaneMask same) {
                      for (unsigned lane : same)
                        barrier.expectBytes(warp.get<uint32_t>(bytes, lane));
                    });
  };
}

/// The wait never times out, so that a spin on it can be seen to be a deadlock.
static Action decodeTryWait(Decoder &d) {
  d.requireArchitecture(90);
  takeMbarrierModifiers(d);
  Register completed = d.result(1);
  Address address = d.address();
  Register parity = d.source(32);
  if (d.hasOperand())
    d.source(32);
  return [=](Warp &warp, LaneMask lanes) {
    forEachMbarrier(
        warp, lanes, address, [&](Mbarrier &barrier, LaneMask same) {
          if (barrier.hasCompleted(warp.get<uint32_t>(parity, same.first())))
            warp.ordering.acquire(same, barrier.published);
          else
            warp.stall();
        });
    warp.set<bool>(completed, lanes, [](unsigned) { return true; });
  };
}

/// An arrival that happens once the thread's cp.asyncs so far are complete.
static Action decodeArriveAfterCopies(Decoder &d) {
  takeMbarrierModifiers(d);
  bool isExpected = d.accept("noinc");
  Address address = d.address();
  return [=](Warp &warp, LaneMask lanes) {
    forEachMbarrier(warp, lanes, address,
                    [&](Mbarrier &barrier, LaneMask same) {
                      if (!isExpected)
                        barrier.expectArrivals(std::popcount(same.bits()));
                      Access copies = warp.ordering.closeCopies(same);
                      warp.block.post(
                          [&barrier, copies, place = warp.here(same.first())] {
                            barrier.gathered.add(copies);
                            for (int left = std::popcount(copies.lanes.bits());
                                 left > 0; --left)
                              arrive(barrier, place);
                          },
                          warp.index);
                    });
  };
}

static Action decodeProxyFence(Decoder &d) {
  d.requireArchitecture(90);
  d.ignore({"shared::cta", "shared::cluster"});
  return [](Warp &warp, LaneMask lanes) {
    warp.ordering.release(lanes, warp.block.proxyFenced);
  };
}

void addBarrierInstructions(InstructionSet &set) {
  set["bar"] = decodeNamedBarrier;
  set["barrier"] = decodeNamedBarrier;
  set["bar.warp.sync"] = decodeWarpBarrier;
  set["mbarrier.init"] = decodeInit;
  set["mbarrier.arrive"] = decodeArrive;
  set["mbarrier.expect_tx"] = decodeExpectBytes;
  set["mbarrier.try_wait.parity"] = decodeTryWait;
  set["cp.async.mbarrier.arrive"] = decodeArriveAfterCopies;
  set["fence.proxy.async"] = decodeProxyFence;
}

} // namespace attn::emulator
