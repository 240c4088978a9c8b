//===- Bundle.h - An open bundle --------------------------------*- C++ -*-===//

#ifndef ATTN_RUNTIME_CORE_BUNDLE_H
#define ATTN_RUNTIME_CORE_BUNDLE_H

#include "BundleFile.h"

#include <vector>

namespace attn::runtime {

/// A valid bundle, with the descriptions that the C API hands out.
struct Bundle {
  explicit Bundle(std::unique_ptr<bundle::BundleT> parsed);

  std::unique_ptr<const bundle::BundleT> contents;
  attn_bundle_info info;
  std::vector<attn_function_info> functions;
  /// By function.
  std::vector<std::vector<attn_argument_info>> arguments;
  std::vector<attn_kernel_info> kernels;
};

} // namespace attn::runtime

#endif // ATTN_RUNTIME_CORE_BUNDLE_H
