//===- TensorMap.h - What a bulk tensor copy reads --------------*- C++ -*-===//

#ifndef ATTN_EMULATOR_TENSORMAP_H
#define ATTN_EMULATOR_TENSORMAP_H

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace attn::emulator {

/// The emulator's counterpart of the opaque CUtensorMap. Dimensions are
/// innermost first.
struct TensorMap {
  static constexpr unsigned kBytes = 128;
  static constexpr unsigned kAlignment = 64;
  static constexpr unsigned kMaxRank = 5;

  /// Throws a Fault if cuTensorMapEncodeTiled's documented limits are broken.
  /// `strides` are in bytes, and leave out the innermost dimension.
  static TensorMap create(unsigned elementBytes, uint64_t address,
                          std::span<const uint64_t> sizes,
                          std::span<const uint64_t> strides,
                          std::span<const uint32_t> box, unsigned swizzle);

  void encode(std::byte *to) const;
  /// Empty unless `encode` wrote `from`.
  static std::optional<TensorMap> decode(const std::byte *from);

  uint64_t address = 0;
  std::array<uint64_t, kMaxRank> sizes = {};
  /// In bytes; the first is the size of an element.
  std::array<uint64_t, kMaxRank> strides = {};
  std::array<uint16_t, kMaxRank> box = {};
  uint16_t rank = 0;
  /// 0, 32, 64 or 128 bytes.
  uint16_t swizzle = 0;
};

/// Where the copy engine and wgmma keep the byte of shared memory that would be
/// at `address` without a swizzle: within each `span` bytes, the number of the
/// 16-byte chunk is XORed with that of the 128-byte line.
inline uint64_t swizzled(uint64_t address, unsigned span) {
  return span == 0 ? address : address ^ (address >> 7 & (span / 16 - 1)) << 4;
}

} // namespace attn::emulator

#endif // ATTN_EMULATOR_TENSORMAP_H
