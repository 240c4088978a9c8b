//===- Fp8.h - The floats of 8 bits -----------------------------*- C++ -*-===//

#ifndef ATTN_EMULATOR_INSTRUCTIONS_FP8_H
#define ATTN_EMULATOR_INSTRUCTIONS_FP8_H

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

namespace attn::emulator {

struct Fp8 {
  int fractionBits, bias;
  /// Higher codes are not finite.
  uint32_t largestCode;

  float getMagnitude(uint32_t code) const {
    int exponent = static_cast<int>(code >> fractionBits);
    uint32_t one = 1U << fractionBits;
    return std::ldexp(
        static_cast<float>(code % one + (exponent != 0 ? one : 0)),
        std::max(exponent, 1) - bias - fractionBits);
  }

  /// The value of each code. The first that is not finite is an infinity, if
  /// there are more.
  std::array<float, 256> tabulate() const {
    std::array<float, 256> table;
    for (uint32_t code = 0; code < 0x80; ++code) {
      bool isInfinite = code == largestCode + 1 && code != 0x7F;
      table[code] = code <= largestCode ? getMagnitude(code)
                    : isInfinite        ? INFINITY
                                        : NAN;
      table[code | 0x80] = -table[code];
    }
    return table;
  }

  /// The nearest finite value, ties to even.
  uint32_t encode(float value) const {
    if (std::isnan(value))
      return 0x7F;
    float magnitude = std::min(std::abs(value), getMagnitude(largestCode));
    int exponent = std::max(std::ilogb(magnitude), 1 - bias);
    float steps =
        std::nearbyint(std::ldexp(magnitude, fractionBits - exponent));
    return (std::signbit(value) ? 0x80 : 0) +
           ((exponent + bias - 1) << fractionBits) +
           static_cast<uint32_t>(steps);
  }
};

inline constexpr Fp8 kE4M3{3, 7, 0x7E}, kE5M2{2, 15, 0x7B};

} // namespace attn::emulator

#endif // ATTN_EMULATOR_INSTRUCTIONS_FP8_H
