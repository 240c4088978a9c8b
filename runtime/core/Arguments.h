//===- Arguments.h - Checking a call's arguments ----------------*- C++ -*-===//

#ifndef ATTN_RUNTIME_CORE_ARGUMENTS_H
#define ATTN_RUNTIME_CORE_ARGUMENTS_H

#include "bundle_generated.h"
#include "core/Overlap.h"
#include "driver/Driver.h"

#include <vector>

namespace attn::runtime {

/// The checked arguments of one call, as the bundle's opcodes see them.
class Arguments {
public:
  /// Checks `values` against `signature`. Tensors must lie in `memory`; if that
  /// is null, where they lie and whether they have data does not matter.
  Status bind(std::span<const attn_argument_info> signature,
              std::span<const attn_value> values, const attn_memory *memory);

  /// Refuses written tensors that share memory with any argument, or with the
  /// `workspace`. Comes after `bind`.
  Status checkOverlap(const bundle::FunctionT &function,
                      const Extent &workspace) const;

  /// A scalar's bits, or a tensor's address.
  int64_t getWord(size_t argument) const { return bound[argument].word; }
  int64_t getSize(size_t argument, size_t dim) const {
    return dims[bound[argument].firstDim + dim].size;
  }
  int64_t getStride(size_t argument, size_t dim) const {
    return dims[bound[argument].firstDim + dim].stride;
  }

  /// One for each tensor.
  std::vector<Extent> extents;

private:
  Status bindScalar(const attn_argument_info &expected,
                    const attn_value &value);
  Status bindTensor(const attn_argument_info &expected,
                    const attn_tensor &tensor, const attn_memory *memory);

  struct Bound {
    int64_t word;
    size_t firstDim = 0, rank = 0;
    /// 0 for a scalar, and for an empty tensor.
    int64_t bytes = 0, elementBytes = 0;
  };
  Strided getElements(const Bound &tensor) const;
  bool collide(const Bound &a, const Bound &b, bool mayCoincide) const;

  std::vector<Bound> bound;
  std::vector<Dim> dims;
};

} // namespace attn::runtime

#endif // ATTN_RUNTIME_CORE_ARGUMENTS_H
