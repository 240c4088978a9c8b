//===- Overlap.cpp - Whether strided buffers share memory -----------------===//
//
// Two elements meet if their distance, a sum of strides times differences of
// indices, is zero. A search from the largest stride down solves that. In any
// view of a dense buffer, each stride leaves it a choice of two at most.
//
//===----------------------------------------------------------------------===//

#include "core/Overlap.h"

#include <algorithm>
#include <vector>

using namespace attn::runtime;

/// Holds the sum of two buffers' spans.
using Wide = __int128;

static constexpr int mostSteps = 1 << 16;

namespace {
/// Stands for `stride * x`, with any x from `least` to `most`.
struct Term {
  int64_t stride;
  Wide least, most;
};

class Sum {
public:
  void add(int64_t stride, Wide least, Wide most) {
    if (stride == 0)
      return;
    auto at = std::ranges::find_if(
        terms, [&](const Term &term) { return term.stride <= stride; });
    if (at == terms.end() || at->stride != stride)
      at = terms.insert(at, {stride, 0, 0});
    at->least += least;
    at->most += most;
  }

  bool mayEqual(Wide target) { return search(terms, target); }

private:
  bool search(std::span<const Term> left, Wide target) {
    if (left.empty())
      return target == 0;
    if (++steps > mostSteps)
      return true;
    Wide least = 0, most = 0;
    for (const Term &term : left.subspan(1)) {
      least += term.stride * term.least;
      most += term.stride * term.most;
    }
    // Division rounds towards zero, so the first x may be one too low.
    const Term &term = left.front();
    for (Wide x = std::max(term.least, (target - most) / term.stride);
         x <= term.most && target - x * term.stride >= least; ++x)
      if (search(left.subspan(1), target - x * term.stride))
        return true;
    return false;
  }

  /// By falling stride.
  std::vector<Term> terms;
  int steps = 0;
};
} // namespace

bool attn::runtime::mayOverlap(const Strided &a, const Strided &b) {
  Sum distance;
  distance.add(1, 1 - b.elementBytes, a.elementBytes - 1);
  for (Dim dim : a.dims)
    distance.add(dim.stride * a.elementBytes, 0, dim.size - 1);
  for (Dim dim : b.dims)
    distance.add(dim.stride * b.elementBytes, 1 - dim.size, 0);
  return distance.mayEqual(Wide(b.address) - Wide(a.address));
}

/// Whether each stride steps over all that the smaller ones reach.
static bool isNested(std::span<const Dim> dims) {
  return std::ranges::all_of(dims, [&](const Dim &dim) {
    int64_t reach = 0;
    for (const Dim &other : dims)
      if (&other != &dim && other.stride <= dim.stride)
        reach += other.stride * (other.size - 1);
    return dim.size == 1 || reach < dim.stride;
  });
}

bool attn::runtime::mayOverlapItself(const Strided &buffer) {
  if (isNested(buffer.dims))
    return false;
  // Two distinct indices differ first in some dimension.
  for (auto first = buffer.dims.begin(); first != buffer.dims.end(); ++first) {
    Sum distance;
    distance.add(first->stride, 1, first->size - 1);
    for (Dim dim : std::span(first + 1, buffer.dims.end()))
      distance.add(dim.stride, 1 - dim.size, dim.size - 1);
    if (first->size > 1 && distance.mayEqual(0))
      return true;
  }
  return false;
}
