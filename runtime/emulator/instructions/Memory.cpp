//===- Memory.cpp - Loads, stores and address spaces ----------------------===//

#include "Block.h"
#include "Lanewise.h"

#include <cstring>
#include <utility>

namespace attn::emulator {
namespace {

enum class Space : uint8_t { Generic, Global, Shared, Parameter };

/// What a load and a store have in common.
struct Transfer {
  explicit Transfer(Decoder &d);
  unsigned bytes() const { return count * type.bits / 8; }

  Space space;
  Type type;
  unsigned count;
  bool hasCacheHint;
};

} // namespace

static Space takeSpace(Decoder &d) {
  if (d.accept("global"))
    return Space::Global;
  if (d.accept("param"))
    return Space::Parameter;
  // An address that `mapa` has not mapped is the block's own.
  if (d.accept("shared") || d.accept("shared::cta") ||
      d.accept("shared::cluster"))
    return Space::Shared;
  return Space::Generic;
}

Transfer::Transfer(Decoder &d)
    : space(takeSpace(d)), type(d.type()), count(d.accept("v4")   ? 4
                                                 : d.accept("v2") ? 2
                                                                  : 1),
      hasCacheHint(d.accept("L2::cache_hint")) {
  d.ignore({"nc", "ca", "cg", "cs", "L1::no_allocate", "L1::evict_first",
            "L1::evict_last", "L2::128B", "L2::256B"});
  if (bytes() == 0 || bytes() > 16)
    d.refuse();
}

static uint64_t windowOf(Space space) {
  if (space == Space::Shared)
    return kSharedWindow;
  return space == Space::Parameter ? kParameterWindow : 0;
}

/// Turns generic addresses into those of the space that the first lane's is in.
static Space resolve(Space space, Lanes<uint64_t> &addresses, LaneMask lanes) {
  if (space != Space::Generic)
    return space;
  for (Space candidate : {Space::Shared, Space::Parameter}) {
    if (addresses[lanes.first()] >> 32 != windowOf(candidate) >> 32)
      continue;
    for (uint64_t &address : addresses)
      address -= windowOf(candidate);
    return candidate;
  }
  return Space::Global;
}

static Action decodeLd(Decoder &d) {
  bool mayRace = d.accept("relaxed") && d.accept("gpu");
  Transfer transfer(d);
  std::vector<Register> results =
      d.looseResults(transfer.type.bits, transfer.count);
  Address address = d.address();
  if (transfer.hasCacheHint)
    d.source(64);

  return [=](Warp &warp, LaneMask lanes) {
    Block &block = warp.block;
    unsigned bytes = transfer.bytes();
    Lanes<uint64_t> addresses = warp.getAddresses(address);
    Space space = resolve(transfer.space, addresses, lanes);
    // The padding lets every element be fetched as eight bytes.
    Lanes<std::array<std::byte, 24>> loaded = {};
    for (unsigned lane : lanes) {
      LaneMask who = LaneMask::only(lane);
      uint64_t at = addresses[lane];
      const std::byte *data = nullptr;
      if (space == Space::Shared)
        data = block.shared.read(
            warp, who, warp.access(Access::Kind::Thread, who), at, bytes);
      else if (space == Space::Global && mayRace)
        data = block.global.readStale(warp, lane, at, bytes);
      else if (space == Space::Global)
        data = block.global.read(warp, lane, at, bytes, bytes);
      else
        data = block.readParameters(warp, lane, at, bytes, bytes);
      std::memcpy(loaded[lane].data(), data, bytes);
    }
    if (space == Space::Shared)
      warp.countBankConflicts(addresses, lanes, bytes);

    for (unsigned i = 0; i < transfer.count; ++i) {
      Lanes<uint64_t> values;
      for (unsigned lane = 0; lane < kWarpSize; ++lane) {
        std::memcpy(&values[lane], &loaded[lane][i * transfer.type.bits / 8],
                    8);
        values[lane] = extend(values[lane], transfer.type);
      }
      warp.setBits(results[i], lanes, values);
    }
  };
}

static Action decodeSt(Decoder &d) {
  Transfer transfer(d);
  Address address = d.address();
  std::vector<Register> sources =
      d.looseSources(transfer.type.bits, transfer.count);
  if (transfer.hasCacheHint)
    d.source(64);

  return [=](Warp &warp, LaneMask lanes) {
    // Each element is put as eight bytes, of which the next covers the excess.
    Lanes<std::array<std::byte, 24>> data;
    for (unsigned i = 0; i < transfer.count; ++i) {
      Lanes<uint64_t> values = warp.getBits(sources[i]);
      for (unsigned lane : lanes)
        std::memcpy(&data[lane][i * transfer.type.bits / 8], &values[lane], 8);
    }

    unsigned bytes = transfer.bytes();
    Lanes<uint64_t> addresses = warp.getAddresses(address);
    Space space = resolve(transfer.space, addresses, lanes);
    if (space == Space::Parameter)
      warp.report(lanes, "read-only: writes to the parameters");
    for (unsigned lane : lanes) {
      LaneMask who = LaneMask::only(lane);
      if (space == Space::Shared)
        warp.block.shared.write(warp, who,
                                warp.access(Access::Kind::Thread, who),
                                addresses[lane], data[lane].data(), bytes);
      else
        warp.block.global.write(warp, lane, addresses[lane], data[lane].data(),
                                bytes);
    }
    if (space == Space::Shared)
      warp.countBankConflicts(addresses, lanes, bytes);
  };
}

static Action decodeAtomicAdd(Decoder &d) {
  d.expect({"relaxed", "gpu", "global", "add", "u32"});
  Register result = d.looseResults(32, 1).front();
  Address address = d.address();
  Register addend = d.source(32);

  return [=](Warp &warp, LaneMask lanes) {
    Lanes<uint64_t> addresses = warp.getAddresses(address);
    Lanes<uint64_t> addends = warp.getBits(addend), before = {};
    for (unsigned lane : lanes) {
      uint32_t value = 0;
      std::memcpy(&value,
                  warp.block.global.read(warp, lane, addresses[lane], 4, 4), 4);
      before[lane] = std::exchange(value, value + addends[lane]);
      warp.block.global.write(warp, lane, addresses[lane], &value, 4);
    }
    warp.setBits(result, lanes, before);
  };
}

static Action decodeCvta(Decoder &d) {
  d.expect({"u64"});
  uint64_t window = windowOf(takeSpace(d));
  uint64_t shift = d.accept("to") ? -window : window;
  return uniform<uint64_t, 1>(d, [=](uint64_t at) { return at + shift; });
}

/// There is no cache, so a policy is only a token.
static Action decodeCreatePolicy(Decoder &d) {
  d.expect({"b64"});
  d.choose({"L2::evict_first", "L2::evict_last", "L2::evict_normal",
            "L2::evict_unchanged"});
  Register policy = d.result(64);
  if (d.hasOperand())
    d.source(32);
  return [=](Warp &warp, LaneMask lanes) { warp.setBits(policy, lanes, {}); };
}

/// A prefetch has no effect, and may name any address.
static Action decodePrefetch(Decoder &d) {
  takeSpace(d);
  d.choose({"tensormap", "L1", "L2", "L2::evict_last", "L2::evict_normal"});
  d.address();
  return [](Warp &, LaneMask) {};
}

void addMemoryInstructions(InstructionSet &set) {
  set["ld"] = decodeLd;
  set["st"] = decodeSt;
  set["atom"] = decodeAtomicAdd;
  set["cvta"] = decodeCvta;
  set["createpolicy.fractional"] = decodeCreatePolicy;
  set["prefetch"] = decodePrefetch;
}

} // namespace attn::emulator
