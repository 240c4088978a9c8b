//===- BundleFile.h - Reading and writing bundles ---------------*- C++ -*-===//
//
// A bundle file is a fixed header followed by the FlatBuffer that bundle.fbs
// describes.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_RUNTIME_BUNDLE_BUNDLEFILE_H
#define ATTN_RUNTIME_BUNDLE_BUNDLEFILE_H

#include "Elements.h"

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <system_error>
#include <vector>

namespace attn::bundle {

inline constexpr uint32_t formatVersion = 1;

/// The most that CUDA passes to a kernel on every supported device.
inline constexpr uint32_t maxParameterBytes = 4096;

inline constexpr uint32_t tensorMapBytes = 128;
inline constexpr uint32_t tensorMapAlignment = 64;
inline constexpr uint32_t maxTensorMapRank = 5;

/// The file that holds `bundle`. Equal bundles give equal bytes.
std::vector<uint8_t> serialize(const BundleT &bundle);

/// The valid bundle that `file` holds, or null with the cause in `error`.
std::unique_ptr<BundleT> parse(std::span<const uint8_t> file,
                               std::string &error);

/// The same for the file at `path`, of which no more is read than a bundle with
/// its header would have. If the system is the cause, that is in `unreadable`.
std::unique_ptr<BundleT> read(const char *path, std::error_code &unreadable,
                              std::string &error);

/// Checks every index, offset and enumerator in `bundle`, so that its users
/// need not. Returns false with the cause in `error`.
bool validate(const BundleT &bundle, std::string &error);

} // namespace attn::bundle

#endif // ATTN_RUNTIME_BUNDLE_BUNDLEFILE_H
