//===- BundleFuzzer.cpp - Opens, loads and calls arbitrary bundles --------===//
//
// Kernels go to a mock of libcuda, so no code from the input ever runs.
//
//===----------------------------------------------------------------------===//

#include "BundleFile.h"
#include "MockCuda.h"
#include "attn/runtime.hpp"

#include <xxhash.h>

#include <cstring>
#include <deque>

using namespace attn;

/// Mends the header, so that a mutation reaches the checks behind the checksum.
static std::vector<uint8_t> seal(std::span<const uint8_t> file) {
  constexpr size_t headerBytes = 32, sizeOffset = 16;
  std::vector<uint8_t> sealed(file.begin(), file.end());
  if (file.size() >= headerBytes) {
    std::span<const uint8_t> payload = file.subspan(headerBytes);
    const uint64_t fields[] = {payload.size(),
                               XXH3_64bits(payload.data(), payload.size())};
    std::memcpy(&sealed[sizeOffset], fields, sizeof(fields));
  }
  return sealed;
}

/// Calls a function with arguments that fit, whose open extents are `extent`.
static void call(const BundleHandle &bundle, size_t index, int64_t extent) {
  const attn_function_info &info = *attn_bundle_function(bundle.get(), index);
  FunctionHandle function = loadFunction(bundle, info.name, "cuda:0");
  if (!function)
    return;
  void *address = reinterpret_cast<void *>(uintptr_t(1) << 32);
  std::deque<std::vector<int64_t>> shapes;
  std::deque<attn_tensor> tensors;
  std::vector<attn_value> values;
  for (size_t i = 0; i < info.argument_count; ++i) {
    const auto &argument = *attn_bundle_argument(bundle.get(), index, i);
    auto &shape =
        shapes.emplace_back(argument.shape, argument.shape + argument.rank);
    std::ranges::replace(shape, -1, extent);
    tensors.push_back({address,
                       {ATTN_MEMORY_CUDA, 0},
                       argument.rank,
                       argument.dtype,
                       shape.data(),
                       nullptr,
                       0});
    values.push_back(argument.is_tensor ? attn_tensor_value(&tensors.back())
                                        : attn_integer_value(1));
  }
  size_t bytes = 0;
  if (getWorkspaceBytes(function, values, bytes) == ATTN_OK)
    (void)run(function, values, address, bytes);
  test::getMockCuda().launches.clear();
}

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  openBundle({data, size});
  BundleHandle bundle = openBundle(seal({data, size}));
  if (!bundle)
    return 0;
  size_t functions = attn_bundle_describe(bundle.get())->function_count;
  for (size_t function = 0; function < functions; ++function)
    for (int64_t extent : {0, 5, INT32_MAX})
      call(bundle, function, extent);
  return 0;
}
