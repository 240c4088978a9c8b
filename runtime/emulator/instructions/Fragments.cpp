//===- Fragments.cpp - Matrices spread over a warp ------------------------===//
//
// Most of the emulator's time is spent here, hence the intrinsics.
//
//===----------------------------------------------------------------------===//

#include "Fragments.h"
#include "Fp8.h"

#include <immintrin.h>

namespace attn::emulator {

/// What a sum of FP8 products keeps below the leading bit of its largest term.
static constexpr int kFp8SumFractionBits = 13;

OperandType takeOperandType(Decoder &d) {
  static constexpr std::array kNames = {"f16", "bf16", "e4m3", "e5m2"};
  size_t choice = d.choose({kNames[0], kNames[1], kNames[2], kNames[3]});
  d.expect({kNames[choice]});
  return static_cast<OperandType>(choice);
}

static __m256 widenRow(OperandType type, const std::array<uint16_t, 8> &row) {
  auto halves = std::bit_cast<__m128i>(row);
  if (type == OperandType::F16)
    return _mm256_cvtph_ps(halves);
  return _mm256_castsi256_ps(
      _mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
}

Multiplier::Multiplier(OperandType type, const LeftOperand &operand)
    : type(type), bits(operand) {
  for (unsigned quarter = 0; quarter < 4; ++quarter)
    for (unsigned row = 0; row < 8; ++row)
      _mm256_storeu_ps(left[quarter][row].data(),
                       widenRow(type, operand[quarter][row]));
}

void Multiplier::addHalves(const RightOperand &right, Sums &sums) const {
  for (size_t half = 0; half < 2; ++half) {
    __m256 products[8] = {};
    for (size_t k = 0; k < 16; ++k) {
      __m256 rightRow = widenRow(type, right[k / 8][k % 8]);
      for (size_t row = 0; row < 8; ++row) {
        __m256 factor = _mm256_set1_ps(left[k / 8 * 2 + half][row][k % 8]);
        products[row] = _mm256_fmadd_ps(factor, rightRow, products[row]);
      }
    }
    for (size_t row = 0; row < 8; ++row)
      _mm256_storeu_ps(&sums[half][8 * row],
                       _mm256_loadu_ps(&sums[half][8 * row]) + products[row]);
  }
}

static __m256 keepBits(__m256 x, uint32_t mask) {
  return _mm256_and_ps(x, _mm256_set1_ps(std::bit_cast<float>(mask)));
}

/// The power of two that the exponent of `x` stands for.
static __m256 getPower(__m256 x) { return keepBits(x, 0x7F800000); }

/// As Hopper does it: the 32 products and the addend are aligned to the largest
/// exponent among them, and each is cut off there, as is their sum.
void Multiplier::addFp8(const RightOperand &right, Sums &sums) const {
  const Fp8 &format = type == OperandType::E4M3 ? kE4M3 : kE5M2;
  static const std::array kTables = {kE4M3.tabulate(), kE5M2.tabulate()};
  const std::array<float, 256> &table = kTables[type == OperandType::E5M2];
  __m256 least = _mm256_set1_ps(std::ldexp(1.0F, 1 - format.bias));
  auto decode = [&](const Matrix8x8 &matrix, size_t row, size_t column,
                    size_t k) {
    return table[matrix[row][column] >> (k % 2 * 8) & 0xFF];
  };
  // A subnormal has the least exponent, and a zero has none.
  auto getFactorPower = [&](__m256 x) {
    return _mm256_and_ps(_mm256_max_ps(getPower(x), least),
                         _mm256_cmp_ps(x, _mm256_setzero_ps(), _CMP_NEQ_OQ));
  };
  __m256 rights[32], rightPowers[32];
  for (size_t k = 0; k < 32; ++k) {
    std::array<float, 8> row;
    for (size_t column = 0; column < 8; ++column)
      row[column] = decode(right[k / 16], k / 2 % 8, column, k);
    rights[k] = _mm256_loadu_ps(row.data());
    rightPowers[k] = getFactorPower(rights[k]);
  }
  for (size_t row = 0; row < 16; ++row) {
    float *sum = &sums[row / 8][row % 8 * 8];
    __m256 addend = _mm256_loadu_ps(sum), terms[32];
    __m256 top = _mm256_max_ps(getPower(addend), _mm256_set1_ps(0x1p-100F));
    for (size_t k = 0; k < 32; ++k) {
      __m256 factor = _mm256_set1_ps(
          decode(bits[k / 16 * 2 + row / 8], row % 8, k / 2 % 8, k));
      terms[k] = factor * rights[k];
      top = _mm256_max_ps(getFactorPower(factor) * rightPowers[k], top);
    }
    // An infinity stays one, in any finite unit.
    __m256 unit = _mm256_min_ps(top, _mm256_set1_ps(0x1p127F)) /
                  (1 << kFp8SumFractionBits);
    __m256 perUnit = 1 / unit;
    __m256 units = _mm256_round_ps(addend * perUnit, _MM_FROUND_TRUNC);
    for (__m256 term : terms)
      units += _mm256_round_ps(term * perUnit, _MM_FROUND_TRUNC);
    _mm256_storeu_ps(sum,
                     keepBits(units * unit, ~0U << (23 - kFp8SumFractionBits)));
  }
}

void Multiplier::multiply(Warp &warp, const RightOperand &right,
                          const Register *c, const Register *d) const {
  Sums sums = {};
  for (unsigned i = 0; c && i < 4; ++i) {
    auto addends = std::bit_cast<Lanes<float>>(warp.words<float>(c[i]));
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      sums[i / 2][2 * lane + i % 2] = addends[lane];
  }
  if (isFp8(type))
    addFp8(right, sums);
  else
    addHalves(right, sums);
  for (unsigned i = 0; i < 4; ++i)
    warp.set<float>(d[i], LaneMask::all(), [&](unsigned lane) {
      return sums[i / 2][2 * lane + i % 2];
    });
}

} // namespace attn::emulator
