//===- Overlap.h - Whether strided buffers share memory ---------*- C++ -*-===//
//
// Comparing first and last addresses would not do: keys and values are often
// interleaved views of one cache, as are q, k and v of one projection.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_RUNTIME_CORE_OVERLAP_H
#define ATTN_RUNTIME_CORE_OVERLAP_H

#include <cstdint>
#include <span>

namespace attn::runtime {

struct Dim {
  int64_t size;
  /// In elements; 0 if the size is 1.
  int64_t stride;

  bool operator==(const Dim &) const = default;
};

/// A buffer that has elements, and spans less than 2^63 bytes.
struct Strided {
  uintptr_t address;
  int64_t elementBytes;
  std::span<const Dim> dims;
};

/// These are exact, unless the strides are so irregular that a short search
/// cannot tell. Then they give true.
bool mayOverlap(const Strided &a, const Strided &b);
bool mayOverlapItself(const Strided &buffer);

} // namespace attn::runtime

#endif // ATTN_RUNTIME_CORE_OVERLAP_H
