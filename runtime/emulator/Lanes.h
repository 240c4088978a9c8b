//===- Lanes.h - Values across a warp ---------------------------*- C++ -*-===//

#ifndef ATTN_EMULATOR_LANES_H
#define ATTN_EMULATOR_LANES_H

#include <array>
#include <bit>
#include <cstdint>
#include <type_traits>

namespace attn::emulator {

constexpr unsigned kWarpSize = 32;

template <typename T>
using Lanes = std::array<T, kWarpSize>;

/// A set of lanes, which a range-based `for` visits in rising order.
class LaneMask {
public:
  constexpr LaneMask() = default;
  constexpr explicit LaneMask(uint32_t bits) : set(bits) {}
  static constexpr LaneMask all() { return LaneMask(~0U); }
  static constexpr LaneMask only(unsigned lane) { return LaneMask(1U << lane); }

  uint32_t bits() const { return set; }
  bool empty() const { return set == 0; }
  bool has(unsigned lane) const { return (set >> lane & 1) != 0; }
  unsigned first() const { return std::countr_zero(set); }

  bool operator==(const LaneMask &) const = default;
  LaneMask operator&(LaneMask other) const { return LaneMask(set & other.set); }
  LaneMask operator|(LaneMask other) const { return LaneMask(set | other.set); }
  LaneMask operator-(LaneMask other) const {
    return LaneMask(set & ~other.set);
  }

  LaneMask begin() const { return *this; }
  LaneMask end() const { return {}; }
  unsigned operator*() const { return first(); }
  void operator++() { set &= set - 1; }

private:
  uint32_t set = 0;
};

/// How a register holds a T. Bits above those of a narrow T mean nothing.
template <typename T>
using Word = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

template <typename T>
T fromWord(Word<T> word) {
  if constexpr (std::is_floating_point_v<T>)
    return std::bit_cast<T>(word);
  else if constexpr (std::is_same_v<T, bool>)
    return (word & 1) != 0;
  else
    return static_cast<T>(word);
}

template <typename T>
Word<T> toWord(T value) {
  if constexpr (std::is_floating_point_v<T>)
    return std::bit_cast<Word<T>>(value);
  else
    return static_cast<Word<T>>(value);
}

/// The two 16-bit float formats.
enum class Half : uint8_t { F16, BF16 };

/// Widens the low 16 bits of `word`.
inline float widen(Half format, uint32_t word) {
  if (format == Half::BF16)
    return std::bit_cast<float>(word << 16);
  return std::bit_cast<_Float16>(static_cast<uint16_t>(word));
}

/// Rounds to the nearest, ties to even.
inline uint32_t narrow(Half format, float value) {
  if (value != value)
    return 0x7FFF;
  if (format == Half::F16)
    return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
  auto bits = std::bit_cast<uint32_t>(value);
  return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

} // namespace attn::emulator

#endif // ATTN_EMULATOR_LANES_H
