//===- runtime.hpp - Owning handles for the C API ---------------*- C++ -*-===//
//
// Nothing here throws. A call that fails returns a null handle or a status,
// and leaves its cause in attn_last_error().
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_RUNTIME_HPP
#define ATTN_RUNTIME_HPP

#include "attn/runtime.h"

#include <memory>
#include <span>

namespace attn {

struct HandleDeleter {
  void operator()(attn_bundle *bundle) const { attn_bundle_close(bundle); }
  void operator()(attn_function *function) const {
    attn_function_release(function);
  }
};

using BundleHandle = std::unique_ptr<attn_bundle, HandleDeleter>;
using FunctionHandle = std::unique_ptr<attn_function, HandleDeleter>;

inline BundleHandle openBundle(const char *path) {
  attn_bundle *bundle = nullptr;
  attn_bundle_open_file(path, &bundle);
  return BundleHandle(bundle);
}

inline BundleHandle openBundle(std::span<const uint8_t> contents) {
  attn_bundle *bundle = nullptr;
  attn_bundle_open_memory(contents.data(), contents.size(), &bundle);
  return BundleHandle(bundle);
}

inline FunctionHandle loadFunction(const BundleHandle &bundle, const char *name,
                                   const char *device,
                                   const char *target = nullptr) {
  attn_function *function = nullptr;
  attn_function_load(bundle.get(), name, device, target, &function);
  return FunctionHandle(function);
}

[[nodiscard]] inline attn_status
getWorkspaceBytes(const FunctionHandle &function,
                  std::span<const attn_value> arguments, size_t &bytes) {
  return attn_function_workspace_bytes(function.get(), arguments.data(),
                                       arguments.size(), &bytes);
}

[[nodiscard]] inline attn_status run(const FunctionHandle &function,
                                     std::span<const attn_value> arguments,
                                     void *workspace = nullptr,
                                     size_t workspaceBytes = 0,
                                     void *stream = nullptr) {
  return attn_function_run(function.get(), arguments.data(), arguments.size(),
                           workspace, workspaceBytes, stream);
}

} // namespace attn

#endif // ATTN_RUNTIME_HPP
