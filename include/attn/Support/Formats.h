//===- Formats.h - Number formats, and the sizes of elements ----*- C++ -*-===//
//
// A format is a type that is only stored, and is widened to be computed with.
// The conversions here use no instruction that a target might lack.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_SUPPORT_FORMATS_H
#define ATTN_SUPPORT_FORMATS_H

#include "attn/Support/Scalar.h"

namespace mlir::attn {

struct Format {
  int64_t bits;
  /// The largest finite value.
  double largest;
  /// The types that hold each of its values exactly.
  ArrayRef<TypeID> wideTypes;

  bool widensTo(Type type) const {
    return llvm::is_contained(wideTypes, type.getTypeID());
  }

  /// Null unless `type` is a format.
  static const Format *lookup(Type type);
};

inline bool isFormat(Type type) { return Format::lookup(type) != nullptr; }

/// Whether an element that is stored as `stored` can be multiplied as
/// `operand`.
bool isOrWidensTo(Type stored, Type operand);

/// The elements that one instruction of the tensor cores sums over.
int64_t getProductDepth(Type operand);

/// Whether tensor cores can multiply such rows without widening them.
bool isFp8Product(Type left, Type right, int64_t depth);

/// What an element takes in memory. An `i1` takes a byte.
int64_t getBits(Type element);

/// For a number or a Scalar. The elements must make whole bytes.
template <typename Number>
Number countBytes(Number elements, Type element) {
  int64_t bits = getBits(element);
  return bits < 8 ? elements / (8 / bits) : elements * (bits / 8);
}

inline int64_t countElements(int64_t bytes, Type element) {
  return 8 * bytes / getBits(element);
}

/// Rounds an `f32` to the nearest finite value of `format`, ties to even, and
/// gives its bits as an `i32` below 256. A NaN stays one, or in `i8` becomes 0.
Scalar narrowToByte(ScalarBuilder &b, Scalar value, Type format);

/// The `f32` that the bits in an `i8` stand for.
Scalar widenByte(ScalarBuilder &b, Scalar bits, Type format);

} // namespace mlir::attn

#endif // ATTN_SUPPORT_FORMATS_H
