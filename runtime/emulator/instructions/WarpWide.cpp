//===- WarpWide.cpp - Exchanges between the lanes of a warp ---------------===//
//
// These wait for their members, but order no memory accesses.
//
//===----------------------------------------------------------------------===//

#include "Warp.h"

namespace attn::emulator {

static Action decodeShuffle(Decoder &d) {
  enum Mode : uint8_t { Up, Down, Butterfly, Index };
  auto mode = static_cast<Mode>(d.choose({"up", "down", "bfly", "idx"}));
  d.expect({"b32"});
  auto [result, valid] = d.resultAndPredicate();
  Register value = d.source(32);
  Register selector = d.source(32);
  Register bounds = d.source(32);
  d.takeMemberMask();

  return [=](Warp &warp, LaneMask lanes) {
    Lanes<int> from;
    Lanes<bool> inRange;
    for (int lane = 0; lane < static_cast<int>(kWarpSize); ++lane) {
      int b = warp.get<int>(selector, lane) & 31;
      int c = warp.get<int>(bounds, lane);
      int segmentMask = c >> 8 & 31;
      int segment = lane & segmentMask;
      int limit = segment | (c & 31 & ~segmentMask);
      int source = mode == Up          ? lane - b
                   : mode == Down      ? lane + b
                   : mode == Butterfly ? lane ^ b
                                       : segment | (b & ~segmentMask);
      inRange[lane] = mode == Up ? source >= limit : source <= limit;
      from[lane] = inRange[lane] ? source : lane;
    }
    if (lanes != LaneMask::all())
      for (unsigned lane : lanes)
        if (!lanes.has(from[lane]))
          warp.report(LaneMask::only(lane), "uninitialised: reads from lane ",
                      from[lane], ", which takes no part");
    warp.set<uint32_t>(result, lanes, [&](unsigned lane) {
      return warp.get<uint32_t>(value, from[lane]);
    });
    warp.set<bool>(valid, lanes, [&](unsigned lane) { return inRange[lane]; });
  };
}

static Action decodeVote(Decoder &d) {
  enum Mode : uint8_t { All, Any, Ballot };
  auto mode = static_cast<Mode>(d.choose({"all", "any", "ballot"}));
  d.expect({mode == Ballot ? "b32" : "pred"});
  Register result = d.result(32);
  Register predicate = d.source(1);
  d.takeMemberMask();
  return [=](Warp &warp, LaneMask lanes) {
    LaneMask ayes = warp.getPredicate(predicate) & lanes;
    uint32_t outcome = mode == All   ? ayes == lanes
                       : mode == Any ? !ayes.empty()
                                     : ayes.bits();
    warp.set<uint32_t>(result, lanes, [&](unsigned) { return outcome; });
  };
}

static Action decodeElect(Decoder &d) {
  d.requireArchitecture(90);
  auto [leader, isLeader] = d.resultAndPredicate();
  d.takeMemberMask();
  return [=](Warp &warp, LaneMask lanes) {
    warp.set<uint32_t>(leader, lanes, [&](unsigned) { return lanes.first(); });
    warp.set<bool>(isLeader, lanes,
                   [&](unsigned lane) { return lane == lanes.first(); });
  };
}

static Action decodeRedux(Decoder &d) {
  enum Mode : uint8_t { Add, Min, Max };
  auto mode = static_cast<Mode>(d.choose({"add", "min", "max"}));
  bool isSigned = d.choose({"s32", "u32"}) == 0;
  Register result = d.result(32);
  Register source = d.source(32);
  d.takeMemberMask();
  return [=](Warp &warp, LaneMask lanes) {
    auto get = [&](unsigned lane) {
      return isSigned ? int64_t{warp.get<int32_t>(source, lane)}
                      : int64_t{warp.get<uint32_t>(source, lane)};
    };
    int64_t total = mode == Add ? 0 : get(lanes.first());
    for (unsigned lane : lanes)
      total = mode == Add   ? total + get(lane)
              : mode == Min ? std::min(total, get(lane))
                            : std::max(total, get(lane));
    warp.set<uint32_t>(result, lanes, [&](unsigned) { return total; });
  };
}

void addWarpInstructions(InstructionSet &set) {
  set["shfl.sync"] = decodeShuffle;
  set["vote.sync"] = decodeVote;
  set["elect.sync"] = decodeElect;
  set["redux.sync"] = decodeRedux;
}

} // namespace attn::emulator
