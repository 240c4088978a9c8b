//===- Fragments.h - Matrices spread over a warp ----------------*- C++ -*-===//
//
// Every fragment is made of 8x8 matrices. Lane l holds columns 2(l%4) and
// 2(l%4)+1 of row l/4: in the halves of one register if the elements have 16
// bits, and in two registers if they have 32.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_EMULATOR_INSTRUCTIONS_FRAGMENTS_H
#define ATTN_EMULATOR_INSTRUCTIONS_FRAGMENTS_H

#include "Decoder.h"
#include "Warp.h"

namespace attn::emulator {

/// Indexed by row, then column. A register's 32 words, read as one of these,
/// are the matrix that it holds.
using Matrix8x8 = std::array<std::array<uint16_t, 8>, 8>;

inline Matrix8x8 transposed(const Matrix8x8 &matrix) {
  Matrix8x8 result;
  for (unsigned row = 0; row < 8; ++row)
    for (unsigned column = 0; column < 8; ++column)
      result[column][row] = matrix[row][column];
  return result;
}

inline Matrix8x8 getMatrix(const Warp &warp, Register reg) {
  return std::bit_cast<Matrix8x8>(warp.words<uint32_t>(reg));
}

inline void setMatrix(Warp &warp, Register reg, const Matrix8x8 &matrix) {
  auto words = std::bit_cast<Lanes<uint32_t>>(matrix);
  warp.set<uint32_t>(reg, LaneMask::all(),
                     [&](unsigned lane) { return words[lane]; });
}

/// The 16 by 16 left operand: upper left, lower left, upper right, lower right.
using LeftOperand = std::array<Matrix8x8, 4>;
/// 16 by 8 of the right operand, as rows k = 0 to 7 and k = 8 to 15.
using RightOperand = std::array<Matrix8x8, 2>;

/// Of FP8, each 16 bits of a matrix are two elements, which are neighbours in
/// k.
enum class OperandType : uint8_t { F16, BF16, E4M3, E5M2 };

inline bool isFp8(OperandType type) { return type >= OperandType::E4M3; }

/// Takes the modifiers that name the types of both operands.
OperandType takeOperandType(Decoder &d);

/// Multiplies one left operand by any number of right ones.
class Multiplier {
public:
  Multiplier(OperandType type, const LeftOperand &left);

  /// `d = left * right + c`, each four registers of a 16 by 8 accumulator.
  /// Without `c`, the product alone.
  void multiply(Warp &warp, const RightOperand &right, const Register *c,
                const Register *d) const;

private:
  /// The upper and the lower eight rows; lane l has elements 2l and 2l + 1.
  using Sums = std::array<std::array<float, 64>, 2>;

  void addHalves(const RightOperand &right, Sums &sums) const;
  void addFp8(const RightOperand &right, Sums &sums) const;

  OperandType type;
  LeftOperand bits;
  /// Unless they are FP8.
  std::array<std::array<std::array<float, 8>, 8>, 4> left;
};

} // namespace attn::emulator

#endif // ATTN_EMULATOR_INSTRUCTIONS_FRAGMENTS_H
