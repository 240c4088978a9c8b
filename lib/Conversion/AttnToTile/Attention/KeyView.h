//===- KeyView.h - Where a sequence's keys and values are -------*- C++ -*-===//

#ifndef ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_KEYVIEW_H
#define ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_KEYVIEW_H

#include "../Common/KernelBuilder.h"

namespace mlir::attn {

/// The place of one sequence, which its keys and values share.
struct KeySequence {
  Scalar number;
  /// At most what the buffers hold for the sequence.
  Scalar length;
  /// Its first token in an unpaged view, or its first entry in a CSR table.
  Scalar start;
  /// Its row in a batched view.
  Scalar row;
  /// Whether nothing had to be clamped.
  Scalar isValid;
};

/// Addresses a view from a kernel. Nothing else in a kernel knows the kind of
/// view. Whatever the device's lengths and offsets hold, all accesses lie
/// within the buffers.
class KeyView {
public:
  KeyView(KernelBuilder &kernel, ViewOpInterface view)
      : kernel(kernel), b(kernel.device), view(view) {}
  /// A slice or a list is addressed as the view that it is taken from.
  KeyView(KernelBuilder &kernel, Value view) : KeyView(kernel, getView(view)) {}

  /// Refuses calls in which the views' buffers do not fit together.
  static void requireShapes(KernelBuilder &kernel, ViewOpInterface keys,
                            ViewOpInterface values, Scalar sequences);

  /// Takes any number, and builds only pure scalar ops, so it works in a map.
  KeySequence locate(Scalar sequence);

  /// `count` keys from `first`, a multiple of `alignment`, or else of `count`.
  /// Those before `begin` and after the sequence read as zeros.
  Access access(const KeySequence &sequence, Scalar head, Scalar first,
                int64_t count, Scalar begin, int64_t alignment = 0);

  /// The keys at a column of `positions`. A negative one reads as zeros.
  Access gather(const KeySequence &sequence, Scalar head, Value positions);

  /// The indices of a key in the view's memory, up to its head.
  SmallVector<Value> locateKey(const KeySequence &sequence, Scalar position);

  /// The id of a sequence's `page`th page, in a paged view.
  Scalar fetchPage(const KeySequence &sequence, Scalar page);

private:
  KeySequence locate(PagedKVOp paged, Scalar sequence);
  KeySequence locate(RaggedKVOp ragged, Scalar sequence);
  KeySequence locate(BatchedKVOp batched, Scalar sequence);
  KeySequence locate(PooledKVOp pooled, Scalar sequence);
  /// Completes an access that has the dimensions of its tokens.
  Access addColumns(Access access, Scalar head);
  Scalar getCapacity() { return kernel.pass(view.getCapacity(kernel.host)); }

  KernelBuilder &kernel;
  TileBuilder &b;
  ViewOpInterface view;
};

/// The pages that the pools of both views have.
Scalar countPages(KernelBuilder &kernel, ViewOpInterface keys,
                  ViewOpInterface values);

/// Loads `count` keys or values of `view`, as `element`.
Value loadKeys(TileBuilder &b, ViewOpInterface view, const Access &access,
               int64_t count, Type element);

/// The same for block-scaled records, as a `packed` load.
Value loadPackedKeys(TileBuilder &b, ViewOpInterface view, const Access &access,
                     int64_t count, Type element);

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_KEYVIEW_H
