//===- KeySource.h - The keys that one loop steps through -------*- C++ -*-===//
//
// A loop numbers the keys of its segment, and takes a tile of them at each
// step. Without a list, those numbers are the keys' positions. With one, they
// count along the list.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_KEYSOURCE_H
#define ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_KEYSOURCE_H

#include "Visibility.h"

namespace mlir::attn {

class KeySource {
public:
  /// A source for each of the op's segments.
  static SmallVector<std::unique_ptr<KeySource>, 2>
  getAll(KernelBuilder &kernel, AttentionOpInterface op, const WorkItem &item);

  virtual ~KeySource() = default;

  ViewOpInterface keys, values;
  /// No row sees a key whose number is outside this.
  Visibility::Range visited;
  /// Whether nothing had to be clamped to find the keys.
  Scalar isValid;

  /// The tile of `keys` or `values` that starts with number `first`.
  virtual Access access(ViewOpInterface view, Scalar first) = 0;

  using ScoreFn =
      function_ref<Value(Scalar score, Scalar row, Scalar position)>;
  virtual Value mapScores(Value scores, Scalar first, ScoreFn body) = 0;

  /// Makes the scores of hidden keys -inf.
  virtual Value mask(Value scores, Scalar step, Scalar first) = 0;

protected:
  KeySource(KernelBuilder &kernel, AttentionOpInterface op,
            const WorkItem &item, size_t segment);

  KernelBuilder &kernel;
  TileBuilder &b;
  const WorkItem &item;
  int64_t keysPerTile;
  KeySequence sequence;
  Visibility visibility;
};

/// The source of a segment that has a list.
std::unique_ptr<KeySource> getListedKeys(KernelBuilder &kernel,
                                         AttentionOpInterface op,
                                         const WorkItem &item, size_t segment);

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_KEYSOURCE_H
