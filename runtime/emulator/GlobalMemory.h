//===- GlobalMemory.h - The buffers of a call, checked ----------*- C++ -*-===//

#ifndef ATTN_EMULATOR_GLOBALMEMORY_H
#define ATTN_EMULATOR_GLOBALMEMORY_H

#include "Emulator.h"

namespace attn::emulator {

class Warp;

/// A global address is a host address that lies in one of the launch's buffers.
class GlobalMemory {
public:
  explicit GlobalMemory(const Launch &launch) : launch(launch) {}

  const std::byte *read(const Warp &warp, unsigned lane, uint64_t address,
                        unsigned bytes, unsigned alignment) const;
  /// May come before the launch before has ended, and then often gives junk.
  const std::byte *readStale(const Warp &warp, unsigned lane, uint64_t address,
                             unsigned bytes) const;
  void write(const Warp &warp, unsigned lane, uint64_t address,
             const void *data, unsigned bytes) const;

private:
  enum class Use : uint8_t { Read, Write, Guess };

  /// Whether the launch before may still write there.
  bool isUnsettled(const Warp &warp, unsigned lane, uint64_t address,
                   unsigned bytes) const;
  const Buffer &find(const Warp &warp, unsigned lane, uint64_t address,
                     unsigned bytes, unsigned alignment, Use use) const;

  const Launch &launch;
};

} // namespace attn::emulator

#endif // ATTN_EMULATOR_GLOBALMEMORY_H
