//===- SharedMemory.h - A block's shared memory, checked --------*- C++ -*-===//

#ifndef ATTN_EMULATOR_SHAREDMEMORY_H
#define ATTN_EMULATOR_SHAREDMEMORY_H

#include "Ordering.h"

#include <cstddef>
#include <span>
#include <vector>

namespace attn::emulator {

class Warp;

/// Keeps, beside the bytes, who last wrote them and who has read them since.
/// An access has a size of 1, 2, 4, 8 or 16 bytes, and is aligned to it.
class SharedMemory {
public:
  /// Not 0, as on a GPU, so that an offset does not pass for an address.
  static constexpr uint64_t kBase = 1024;

  explicit SharedMemory(uint32_t bytes);

  /// Forgets all accesses, for the next block.
  void reset();

  /// `lanes` of `warp` begin `access`.
  const std::byte *read(const Warp &warp, LaneMask lanes, const Access &access,
                        uint64_t address, unsigned bytes);
  void write(const Warp &warp, LaneMask lanes, const Access &access,
             uint64_t address, const void *data, unsigned bytes);

  /// The same for any warp of the cluster, to which so much of this block's
  /// accesses is `known`.
  const std::byte *readFromOutside(const Warp &warp, LaneMask lanes,
                                   const Clock &known, uint64_t address,
                                   unsigned bytes);
  void writeFromOutside(const Warp &warp, LaneMask lanes, const Clock &known,
                        const Access &access, uint64_t address,
                        const void *data, unsigned bytes);

private:
  static constexpr unsigned kChunkBytes = 16;

  struct History {
    Access write;
    /// At most one for each agent.
    std::vector<Access> reads;
  };
  /// Nearly all accesses take a whole chunk, which then needs one history. A
  /// narrower one divides the chunk into equal cells.
  struct Chunk {
    unsigned cellBytes = kChunkBytes;
    History whole;
    std::vector<History> cells;
  };

  uint32_t toOffset(const Warp &warp, LaneMask lanes, uint64_t address,
                    unsigned bytes) const;
  std::span<History> histories(uint32_t offset, unsigned bytes);

  std::vector<std::byte> contents;
  std::vector<Chunk> chunks;
};

/// The passes through the 32 banks that one instruction takes beyond the fewest
/// for its size: a pass serves 128 bytes' worth of neighbouring lanes.
unsigned countBankConflicts(const Lanes<uint64_t> &addresses, LaneMask lanes,
                            unsigned bytes);

} // namespace attn::emulator

#endif // ATTN_EMULATOR_SHAREDMEMORY_H
