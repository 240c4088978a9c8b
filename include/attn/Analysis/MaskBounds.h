//===- MaskBounds.h - Which keys a mask can let through ---------*- C++ -*-===//
//
// Reads a mask region as a conjunction. A conjunct that compares two linear
// forms, of which the key's position is a term, bounds that position:
//
//   qpos - kpos <= left      gives      kpos >= qpos - left
//
// Any value that depends on neither position nor on the head may be a term.
// So may `qpos / c * c`, the start of the query's chunk. A form may be
// negated, or be the greatest or the least of several, as in
// `max(qpos - kpos, kpos - qpos) < width`.
//
// 32-bit arithmetic on positions never wraps, by the rules of a region. 64-bit
// arithmetic may, but not while every term fits 32 bits.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_ANALYSIS_MASKBOUNDS_H
#define ATTN_ANALYSIS_MASKBOUNDS_H

#include "mlir/IR/Region.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::attn {

/// `constant + sum(coefficient * value)`.
struct LinearForm {
  int64_t constant = 0;
  llvm::SmallMapVector<Value, int64_t, 4> terms;

  void add(const LinearForm &other, int64_t factor);
  /// Removes the term of `value`, and returns its coefficient.
  int64_t take(Value value);
};

/// The key position `(slope * qpos + offset) / divisor`, rounded down.
struct KeyBound {
  int64_t slope;
  LinearForm offset;
  int64_t divisor;
  /// Whether a term of the offset is the start of a chunk.
  bool hasChunks;
  /// Whether the bound rises with the query's position, or else falls.
  bool rises;
  /// Whether the bound holds only if all `wideTerms` fit 32 bits.
  bool hasWideTerms;
};

struct MaskBounds {
  /// An empty region has no bounds.
  explicit MaskBounds(Region &mask);

  /// A visible key is at or after each of these...
  SmallVector<KeyBound> begins;
  /// ...before each of these...
  SmallVector<KeyBound> ends;
  /// ...and satisfies each of these conjuncts.
  SmallVector<Value> unreadable;

  /// The terms that may not fit 32 bits, and the conjuncts that have them.
  SetVector<Value> wideTerms;
  SmallVector<Value> mayWrap;
};

} // namespace mlir::attn

#endif // ATTN_ANALYSIS_MASKBOUNDS_H
