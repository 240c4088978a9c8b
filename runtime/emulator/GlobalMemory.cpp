//===- GlobalMemory.cpp - The buffers of a call, checked ------------------===//

#include "GlobalMemory.h"

#include "Warp.h"

#include <algorithm>
#include <cstring>

namespace attn::emulator {

static std::byte *toPointer(uint64_t address) {
  return std::bit_cast<std::byte *>(address);
}

static bool contains(const Buffer &buffer, uint64_t address, unsigned bytes) {
  uint64_t offset = address - buffer.address;
  return offset < buffer.bytes && bytes <= buffer.bytes - offset;
}

/// Describes an address by the buffer that is nearest to it.
static std::string describe(std::span<const Buffer> buffers, uint64_t address) {
  auto nearest = std::ranges::min_element(buffers, {}, [&](const Buffer &b) {
    uint64_t end = b.address + b.bytes;
    return address < b.address ? b.address - address
                               : address - std::min(address, end);
  });
  if (nearest == buffers.end())
    return concat("address ", address);
  return concat("offset ", static_cast<int64_t>(address - nearest->address),
                " of '", nearest->name, "', which has ", nearest->bytes);
}

bool GlobalMemory::isUnsettled(const Warp &warp, unsigned lane,
                               uint64_t address, unsigned bytes) const {
  auto mayBeWritten = [&](const Buffer &buffer) {
    return (buffer.writable || !launch.follows) &&
           contains(buffer, address, bytes);
  };
  return launch.dependent && !warp.waitedForGrid.has(lane) &&
         std::ranges::any_of(launch.buffers, mayBeWritten);
}

const Buffer &GlobalMemory::find(const Warp &warp, unsigned lane,
                                 uint64_t address, unsigned bytes,
                                 unsigned alignment, Use use) const {
  LaneMask who = LaneMask::only(lane);
  bool writes = use == Use::Write;
  if (use != Use::Guess && isUnsettled(warp, lane, address, bytes))
    warp.report(who, "missing wait: a dependent launch touches global memory "
                     "before griddepcontrol.wait");

  // Buffers may overlap, as views of one tensor do.
  const char *problem = "out of bounds";
  for (const Buffer &buffer : launch.buffers) {
    if (!contains(buffer, address, bytes))
      continue;
    if ((address & (alignment - 1)) != 0)
      problem = "misaligned";
    else if (writes && !buffer.writable)
      problem = "read-only";
    else
      return buffer;
  }
  warp.report(who, problem, writes ? ": writes " : ": reads ", bytes,
              " bytes at ", describe(launch.buffers, address));
}

const std::byte *GlobalMemory::read(const Warp &warp, unsigned lane,
                                    uint64_t address, unsigned bytes,
                                    unsigned alignment) const {
  const Buffer &buffer = find(warp, lane, address, bytes, alignment, Use::Read);
  if (launch.counters) {
    Counters::Traffic &traffic = launch.counters->traffic[buffer.name];
    traffic.bytesRead += bytes;
    for (uint64_t at = address, end = address + bytes; at < end;) {
      uint64_t count = std::min(end - at, 64 - at % 64);
      uint64_t bits = ~uint64_t{0} >> (64 - count) << at % 64;
      uint64_t &seen = traffic.seen[at / 64];
      traffic.bytesReread += std::popcount(seen & bits);
      seen |= bits;
      at += count;
    }
  }
  return toPointer(address);
}

const std::byte *GlobalMemory::readStale(const Warp &warp, unsigned lane,
                                         uint64_t address,
                                         unsigned bytes) const {
  find(warp, lane, address, bytes, bytes, Use::Guess);
  // The last words are there for the widest load.
  static constexpr int32_t junk[] = {INT32_MIN, -1, 0, 1, 777,
                                     INT32_MAX, 0,  0, 0};
  uint64_t choice = (address / 4 + launch.seed) % 11;
  return choice < 6 && isUnsettled(warp, lane, address, bytes)
             ? reinterpret_cast<const std::byte *>(&junk[choice])
             : toPointer(address);
}

void GlobalMemory::write(const Warp &warp, unsigned lane, uint64_t address,
                         const void *data, unsigned bytes) const {
  find(warp, lane, address, bytes, bytes, Use::Write);
  std::memcpy(toPointer(address), data, bytes);
}

} // namespace attn::emulator
