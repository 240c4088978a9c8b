//===- Fragments.cpp - Matrices spread over a warp ------------------------===//
//
// Most of the emulator's time is spent here, hence the intrinsics.
//
//===----------------------------------------------------------------------===//

#include "Fragments.h"

#include <immintrin.h>

namespace attn::emulator {

static __m256 widenRow(Half format, const std::array<uint16_t, 8> &row) {
  auto halves = std::bit_cast<__m128i>(row);
  if (format == Half::F16)
    return _mm256_cvtph_ps(halves);
  return _mm256_castsi256_ps(
      _mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
}

Multiplier::Multiplier(Half format, const LeftOperand &operand)
    : format(format) {
  for (unsigned quarter = 0; quarter < 4; ++quarter)
    for (unsigned row = 0; row < 8; ++row)
      _mm256_storeu_ps(left[quarter][row].data(),
                       widenRow(format, operand[quarter][row]));
}

void Multiplier::multiply(Warp &warp, const RightOperand &right,
                          const Register *c, const Register *d) const {
  // The upper and the lower eight rows; lane l has elements 2l and 2l + 1.
  std::array<std::array<float, 64>, 2> products;
  for (unsigned half = 0; half < 2; ++half) {
    __m256 sums[8] = {};
    for (unsigned k = 0; k < 16; ++k) {
      __m256 rightRow = widenRow(format, right[k / 8][k % 8]);
      for (unsigned row = 0; row < 8; ++row) {
        __m256 factor = _mm256_set1_ps(left[k / 8 * 2 + half][row][k % 8]);
        sums[row] = _mm256_fmadd_ps(factor, rightRow, sums[row]);
      }
    }
    products[half] = std::bit_cast<std::array<float, 64>>(sums);
  }

  // A result may be the register of another addend, so all are read first.
  std::array<Lanes<float>, 4> addends = {};
  for (unsigned i = 0; c && i < 4; ++i)
    addends[i] = std::bit_cast<Lanes<float>>(warp.words<float>(c[i]));
  for (unsigned i = 0; i < 4; ++i)
    warp.set<float>(d[i], LaneMask::all(), [&](unsigned lane) {
      return products[i / 2][2 * lane + i % 2] + addends[i][lane];
    });
}

} // namespace attn::emulator
