//===- KeySource.h - The keys that one loop steps through -------*- C++ -*-===//
//
// A loop numbers the keys of its segment, and takes a tile of them at each
// step. Without a list, those numbers follow the keys' positions. With a list
// of keys or of tiles, they count along that.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_KEYSOURCE_H
#define ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_KEYSOURCE_H

#include "../Masks/Visibility.h"
#include "WorkItem.h"

namespace mlir::attn {

class KeySource {
public:
  /// A source for each of the op's segments.
  static SmallVector<std::unique_ptr<KeySource>, 2>
  getAll(KernelBuilder &kernel, AttentionOpInterface op, const WorkItem &item,
         const std::optional<TileLists> &lists);

  virtual ~KeySource() = default;

  ViewOpInterface keys, values;
  /// No row sees a key whose number is outside this.
  Visibility::Range visited;
  /// It divides the position of each tile's first key, if they are adjacent.
  int64_t alignment;
  /// Whether nothing had to be clamped to find the keys.
  Scalar isValid;

  /// No row sees a key whose position is outside this.
  Visibility::Range getSeen() const { return visibility.seenByAny; }
  /// The part of that which some steps may read.
  virtual Visibility::Range getReach(Scalar /*firstStep*/, Scalar /*endStep*/) {
    return getSeen();
  }

  /// What the others take as `first`.
  virtual Scalar getFirstKey(Scalar step) { return step * keysPerTile; }

  /// A step's tile of `keys` or `values`.
  virtual Access access(ViewOpInterface view, Scalar first) = 0;

  using ScoreFn = function_ref<Value(Scalar score, Scalar row, KeyPlace key)>;
  virtual Value mapScores(Value scores, Scalar first, ScoreFn body) = 0;

  /// Makes the scores of hidden keys -inf.
  virtual Value mask(Value scores, Scalar step, Scalar first) = 0;

protected:
  KeySource(KernelBuilder &kernel, AttentionOpInterface op,
            const WorkItem &item, size_t segment);

  Scalar isVisible(Scalar row, KeyPlace key) {
    return visibility.isVisible(item.getHead(row), item.getPosition(row), key);
  }

  KernelBuilder &kernel;
  TileBuilder &b;
  const WorkItem &item;
  int64_t keysPerTile;
  KeySequence sequence;
  Visibility visibility;
};

/// Each tile has neighbouring keys.
class AdjacentKeys : public KeySource {
public:
  AdjacentKeys(KernelBuilder &kernel, AttentionOpInterface op,
               const WorkItem &item);

  Visibility::Range getReach(Scalar firstStep, Scalar endStep) override;
  Scalar getFirstKey(Scalar step) final;
  Access access(ViewOpInterface view, Scalar first) override;
  Value mapScores(Value scores, Scalar first, ScoreFn body) override;
  Value mask(Value scores, Scalar step, Scalar first) override;

private:
  /// These two count steps forward, whatever the schedule says.
  virtual Scalar getTile(Scalar step) { return step; }
  virtual Visibility::Range getUnmaskedSteps();
  /// From either direction of counting steps to the other.
  Visibility::Range turn(Visibility::Range steps);

  KeyPlace place(Scalar first, Scalar column) const {
    return {first, column, alignment};
  }

  bool isBackward;
  /// The position of the key with number 0.
  Scalar origin;

  /// No query of the sequence sees an earlier key, so those may be stale.
  Scalar firstLiveKey;
};

std::unique_ptr<KeySource> getListedTiles(KernelBuilder &kernel,
                                          AttentionOpInterface op,
                                          const WorkItem &item,
                                          const TileLists &lists);

/// The source of a segment that has a list of keys.
std::unique_ptr<KeySource> getListedKeys(KernelBuilder &kernel,
                                         AttentionOpInterface op,
                                         const WorkItem &item, size_t segment);

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_KEYSOURCE_H
