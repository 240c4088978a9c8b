//===- SharedMemory.cpp - A block's shared memory, checked ----------------===//

#include "SharedMemory.h"

#include "Block.h"

#include <algorithm>
#include <cstring>

namespace attn::emulator {

using Kind = Access::Kind;

SharedMemory::SharedMemory(uint32_t bytes)
    : contents(bytes), chunks((bytes + kChunkBytes - 1) / kChunkBytes) {}

void SharedMemory::reset() {
  for (Chunk &chunk : chunks) {
    chunk.cellBytes = kChunkBytes;
    chunk.whole.write = {};
    chunk.whole.reads.clear();
  }
}

uint32_t SharedMemory::toOffset(const Warp &warp, LaneMask lanes,
                                uint64_t address, unsigned bytes) const {
  uint64_t offset = address - kBase;
  if (offset >= contents.size() || offset + bytes > contents.size())
    warp.report(lanes, "out of bounds: ", bytes, " bytes at offset ",
                static_cast<int64_t>(offset), " of shared memory, which has ",
                contents.size());
  if ((offset & (bytes - 1)) != 0)
    warp.report(lanes, "misaligned: ", bytes, " bytes at offset ", offset,
                " of shared memory");
  return offset;
}

std::span<SharedMemory::History> SharedMemory::histories(uint32_t offset,
                                                         unsigned bytes) {
  Chunk &chunk = chunks[offset / kChunkBytes];
  if (chunk.cellBytes == kChunkBytes && bytes == kChunkBytes)
    return {&chunk.whole, 1};
  if (bytes < chunk.cellBytes) {
    chunk.cells.resize(
        std::max<size_t>(chunk.cells.size(), kChunkBytes / bytes));
    for (unsigned i = kChunkBytes / bytes; i-- > 0;)
      chunk.cells[i] = chunk.cellBytes == kChunkBytes
                           ? chunk.whole
                           : chunk.cells[i * bytes / chunk.cellBytes];
    chunk.cellBytes = bytes;
  }
  return std::span(chunk.cells)
      .subspan(offset % kChunkBytes / chunk.cellBytes, bytes / chunk.cellBytes);
}

/// Reports that `lanes` of `warp` are not ordered after `earlier`.
[[noreturn]] static void reportConflict(const Warp &warp, LaneMask lanes,
                                        uint32_t offset, const char *verb,
                                        const Access &earlier,
                                        const char *earlierVerb) {
  unsigned thread = earlier.owner * kWarpSize + earlier.lanes.first();
  std::string who = "a bulk copy";
  if (earlier.kind == Kind::Thread)
    who = concat("thread ", thread);
  else if (earlier.kind == Kind::AsyncCopy)
    who = concat("a cp.async of thread ", thread);
  else if (earlier.kind == Kind::Wgmma)
    who = concat("a wgmma of warp ", earlier.owner);

  bool waited =
      earlier.kind == Kind::Thread ||
      (earlier.kind != Kind::BulkCopy &&
       warp.block.warps[earlier.owner].ordering.hasWaitedFor(earlier));
  warp.report(lanes, waited ? "race: " : "missing wait: ", verb,
              " shared memory at offset ", offset, ", which ", who, " ",
              earlierVerb, " at line ", earlier.line,
              waited ? ", with no barrier between" : ", before its wait");
}

static void checkOrder(const Warp &warp, LaneMask lanes, uint32_t offset,
                       const char *verb, Access earlier,
                       const char *earlierVerb) {
  earlier.lanes = warp.ordering.missing(earlier, lanes);
  if (!earlier.lanes.empty())
    reportConflict(warp, lanes, offset, verb, earlier, earlierVerb);
}

static void addRead(std::vector<Access> &reads, const Access &access) {
  bool added = false;
  bool emptied = false;
  for (Access &read : reads) {
    if (read.kind != access.kind || read.owner != access.owner)
      continue;
    read.lanes = read.lanes - access.lanes;
    if (!added && read.lanes.empty()) {
      read = access;
      added = true;
    } else if (!added && read.time == access.time && read.line == access.line) {
      read.lanes = read.lanes | access.lanes;
      added = true;
    }
    emptied |= read.lanes.empty();
  }
  if (!added)
    reads.push_back(access);
  if (emptied)
    std::erase_if(reads, [](const Access &read) { return read.lanes.empty(); });
}

const std::byte *SharedMemory::read(const Warp &warp, LaneMask lanes,
                                    const Access &access, uint64_t address,
                                    unsigned bytes) {
  uint32_t offset = toOffset(warp, lanes, address, bytes);
  for (History &history : histories(offset, bytes)) {
    const Access &write = history.write;
    if (write.lanes.empty())
      warp.report(lanes, "uninitialised: reads shared memory at offset ",
                  offset, ", which nothing wrote");
    checkOrder(warp, lanes, offset, "reads", write, "writes");
    if (access.kind == Kind::Wgmma && write.kind != Kind::BulkCopy &&
        !warp.block.proxyFenced.missing(write).empty())
      warp.report(lanes, "missing fence: reads shared memory at offset ",
                  offset, ", written at line ", write.line,
                  ", with no fence.proxy.async between");
    addRead(history.reads, access);
  }
  return &contents[offset];
}

void SharedMemory::write(const Warp &warp, LaneMask lanes, const Access &access,
                         uint64_t address, const void *data, unsigned bytes) {
  uint32_t offset = toOffset(warp, lanes, address, bytes);
  for (History &history : histories(offset, bytes)) {
    // The lanes of one store may put the same value in the same place.
    const Access &last = history.write;
    bool repeats = access.kind == Kind::Thread && last.kind == Kind::Thread &&
                   last.owner == access.owner && last.time == access.time &&
                   last.line == access.line &&
                   std::memcmp(&contents[offset], data, bytes) == 0;
    if (!repeats)
      checkOrder(warp, lanes, offset, "overwrites", last, "writes");
    for (const Access &read : history.reads)
      checkOrder(warp, lanes, offset, "overwrites", read, "reads");
    history.write = access;
    history.reads.clear();
  }
  if (bytes == kChunkBytes) {
    Chunk &chunk = chunks[offset / kChunkBytes];
    chunk.cellBytes = kChunkBytes;
    chunk.whole.write = access;
    chunk.whole.reads.clear();
    std::memcpy(&contents[offset], data, kChunkBytes);
  } else {
    std::memcpy(&contents[offset], data, bytes);
  }
}

static void checkKnown(const Warp &warp, LaneMask lanes, const Clock &known,
                       uint32_t offset, const Access &earlier) {
  if (!known.missing(earlier).empty())
    warp.report(lanes, "race: reaches a block's shared memory at offset ",
                offset, ", which is used at line ", earlier.line,
                ", with no barrier of the cluster between");
}

const std::byte *SharedMemory::readFromOutside(const Warp &warp, LaneMask lanes,
                                               const Clock &known,
                                               uint64_t address,
                                               unsigned bytes) {
  uint32_t offset = toOffset(warp, lanes, address, bytes);
  for (const History &history : histories(offset, bytes))
    checkKnown(warp, lanes, known, offset, history.write);
  return &contents[offset];
}

void SharedMemory::writeFromOutside(const Warp &warp, LaneMask lanes,
                                    const Clock &known, const Access &access,
                                    uint64_t address, const void *data,
                                    unsigned bytes) {
  uint32_t offset = toOffset(warp, lanes, address, bytes);
  for (History &history : histories(offset, bytes)) {
    checkKnown(warp, lanes, known, offset, history.write);
    for (const Access &read : history.reads)
      checkKnown(warp, lanes, known, offset, read);
    history = {access, {}};
  }
  std::memcpy(&contents[offset], data, bytes);
}

unsigned countBankConflicts(const Lanes<uint64_t> &addresses, LaneMask lanes,
                            unsigned bytes) {
  constexpr unsigned kBanks = 32;
  constexpr unsigned kBankBytes = 4;
  unsigned lanesInPass = kBanks * kBankBytes / std::max(bytes, kBankBytes);
  unsigned conflicts = 0;
  for (unsigned first = 0; first < kWarpSize; first += lanesInPass) {
    // Accesses are aligned, so two that collide do so in their first words.
    // Lanes that want the same word share it.
    std::vector<uint64_t> words;
    std::array<unsigned, kBanks> depth = {};
    for (unsigned lane = first; lane < first + lanesInPass; ++lane) {
      uint64_t word = addresses[lane] / kBankBytes;
      if (!lanes.has(lane) || std::ranges::count(words, word) != 0)
        continue;
      words.push_back(word);
      ++depth[word % kBanks];
    }
    conflicts += std::max(std::ranges::max(depth), 1U) - 1;
  }
  return conflicts;
}

} // namespace attn::emulator
