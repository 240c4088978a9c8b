//===- TuningTable.h - Schedules that were measured -------------*- C++ -*-===//
//
// docs/tuning.md describes the format.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_SCHEDULING_TUNINGTABLE_H
#define ATTN_SCHEDULING_TUNINGTABLE_H

#include "attn/Scheduling/Traits.h"

#include <map>
#include <set>

namespace mlir::attn {

/// The ops that an entry is for.
struct TuningKey {
  struct Range {
    int64_t low, high;
  };

  /// The narrowest key that covers `op`.
  static TuningKey of(const Traits &op, const Chip &chip);

  bool covers(const TuningKey &other) const;

  StringRef target;
  /// A size that is left out may be anything.
  std::map<StringRef, Range> sizes;
  std::set<StringRef> features;
};

class TuningTable {
public:
  struct Entry {
    TuningKey key;
    ScheduleAttr schedule;
  };

  /// Appends the entries of the file, if there is a path, and then the built-in
  /// ones; or for "none" neither. Reports what is wrong with them.
  LogicalResult read(StringRef path, MLIRContext *context);

  /// Does nothing if an earlier entry says as much.
  void add(Entry entry);

  /// The schedules of the entries that cover `key`, in order.
  SmallVector<ScheduleAttr> lookup(const TuningKey &key) const;

  /// Whether one of them is from the file.
  bool isCoveredByFile(const TuningKey &key) const;

  void print(raw_ostream &out) const;

private:
  LogicalResult parse(StringRef text, StringRef name, MLIRContext *context);

  std::vector<Entry> entries;
  size_t entriesOfFile = 0;
};

} // namespace mlir::attn

#endif // ATTN_SCHEDULING_TUNINGTABLE_H
