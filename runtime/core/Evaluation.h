//===- Evaluation.h - The host's arithmetic for one call --------*- C++ -*-===//

#ifndef ATTN_RUNTIME_CORE_EVALUATION_H
#define ATTN_RUNTIME_CORE_EVALUATION_H

#include "bundle_generated.h"
#include "core/Arguments.h"

namespace attn::runtime {

/// What a variant's values can depend on.
struct Inputs {
  const Arguments &arguments;
  int64_t workspace;
  int64_t processors;
  int64_t alarm;
};

/// The values of one variant.
class Evaluation {
public:
  /// Computes values up to the first that overflows or divides by zero.
  void run(const bundle::VariantT &variant, const Inputs &inputs);

  /// How many values were computed.
  size_t size() const { return values.size(); }
  int64_t operator[](size_t index) const { return values[index]; }

  /// The first requirement that is known to fail, or null.
  const bundle::RequirementT *findUnmet(const bundle::VariantT &variant) const;

  /// The requirement's message with its details filled in.
  std::string explain(const bundle::RequirementT &requirement) const;

private:
  std::optional<int64_t> compute(const bundle::ValueT &value,
                                 const Inputs &inputs) const;

  std::vector<int64_t> values;
};

} // namespace attn::runtime

#endif // ATTN_RUNTIME_CORE_EVALUATION_H
