//===- View.h - Where a view's keys or values lie ---------------*- C++ -*-===//

#ifndef ATTN_TOOLS_RUN_CHECK_VIEW_H
#define ATTN_TOOLS_RUN_CHECK_VIEW_H

#include "../Tensor.h"
#include "attn/Dialect/Attn/IR/Attn.h"

namespace mlir::attn::run {

/// Part of a list or of a sequence.
struct Span {
  int64_t begin, end;

  /// Entries `index` and `index + 1` of `starts`, clamped to `limit`.
  static Span between(const Tensor &starts, int64_t index, int64_t limit);
  int64_t size() const { return end - begin; }
};

/// Follows the definitions of the view ops, with all their clamping.
class View {
public:
  /// Gives the contents of a buffer, and null for a null value.
  using Lookup = std::function<const Tensor *(Value)>;

  View(TypedValue<KVType> value, Lookup lookup, size_t segment = 0)
      : op(getSegments(value)[segment].view),
        list(getSegments(value)[segment].list), dim(value.getType().getDim()),
        lookup(std::move(lookup)) {}

  /// A pool of slots counts as one.
  int64_t countSequences();
  int64_t getLength(int64_t sequence) { return getKeys(sequence).size(); }

  /// Those that the query `token` lists, or else all.
  SmallVector<int64_t> getPositions(int64_t sequence, int64_t head,
                                    int64_t token);

  /// A token's index into the memory and its token scales, without the head.
  /// Empty if its page is outside the pool.
  SmallVector<int64_t> locate(int64_t sequence, int64_t position);

  /// What one head of a token stands for, after scaling.
  std::vector<double> read(int64_t sequence, int64_t position, int64_t head);

private:
  /// Along the memory's dimension of tokens; in a pool, from 0.
  Span getKeys(int64_t sequence);
  Span getPages(PagedKVOp paged, int64_t sequence);
  int64_t getEntry(Value buffer, int64_t sequence, int64_t otherwise);

  ViewOpInterface op;
  IndexedKVOp list;
  int64_t dim;
  Lookup lookup;
};

} // namespace mlir::attn::run

#endif // ATTN_TOOLS_RUN_CHECK_VIEW_H
