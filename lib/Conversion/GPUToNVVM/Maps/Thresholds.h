//===- Thresholds.h - A mask's bits for a whole row at once -----*- C++ -*-===//
//
// A comparison of two numbers whose difference moves by one with the column
// holds on one side of a threshold, which a shift turns into bits. Logic on
// such comparisons is then logic on words. Quotients and remainders of the
// column cut the row into runs, in each of which the same goes.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_LIB_CONVERSION_GPUTONVVM_MAPS_THRESHOLDS_H
#define ATTN_LIB_CONVERSION_GPUTONVVM_MAPS_THRESHOLDS_H

#include "MapBuilder.h"

#include <map>

namespace mlir::attn {

/// A word has a bit for each of so many of a thread's columns.
constexpr int64_t kWordBits = 32;

class Thresholds {
public:
  explicit Thresholds(MapBuilder &map);

  /// For one row; or nothing, if `condition` is not made of thresholds.
  std::optional<int64_t> estimateInstructions(Value condition);

  /// The word of the thread's `row` that starts at its column `first`.
  Scalar buildWord(Value condition, int64_t row, int64_t first);

  /// Whether a number was so large that it might wrap, and spoil a word.
  Scalar mayWrap;

private:
  /// A value changes by `slope` with each column, within aligned runs of `run`
  /// columns. 0 stands for the whole row.
  struct Line {
    int64_t slope = 0, run = 0;
  };

  /// The thread's columns from `first` up to `end`, in one row and word.
  struct Stretch {
    int64_t row, first, end;
  };

  std::optional<Line> getLine(Value value) const;
  std::optional<Line> findLine(Operation *op) const;
  /// Adds the comparisons of `condition` to `count`, and their runs to `run`.
  bool survey(Value condition);
  bool surveyOrder(Value low, Value high);

  Scalar buildBits(Value condition, Stretch stretch);
  /// The bits of `low <= high`.
  Scalar buildOrder(Value low, Value high, Stretch stretch);
  Scalar buildStart(Value value, Stretch stretch);
  void requireSmall(Value value, Stretch stretch);

  MapBuilder &map;
  ThreadBuilder &b;
  DenseMap<Value, Line> lines;
  int64_t count = 0, run = 0;
  /// The region's values at some of the thread's rows and columns.
  std::map<std::pair<int64_t, int64_t>, IRMapping> known;
};

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_GPUTONVVM_MAPS_THRESHOLDS_H
