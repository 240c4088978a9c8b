//===- TestBundle.h - A small bundle, built by hand -------------*- C++ -*-===//

#ifndef ATTN_TEST_RUNTIME_TESTBUNDLE_H
#define ATTN_TEST_RUNTIME_TESTBUNDLE_H

#include "BundleFile.h"
#include "attn/runtime.hpp"

#include <gmock/gmock.h>

#include <array>
#include <fstream>
#include <iterator>
#include <numeric>

namespace attn::test {

using namespace attn::bundle;
using testing::HasSubstr;

template <typename T>
T &append(std::vector<std::unique_ptr<T>> &tables) {
  return *tables.emplace_back(std::make_unique<T>());
}

inline uint32_t addValue(VariantT &variant, Opcode opcode, int64_t a = 0,
                         int64_t b = 0, int64_t c = 0) {
  append(variant.values) = {{}, opcode, a, b, c};
  return variant.values.size() - 1;
}

inline void require(VariantT &variant, uint32_t value, std::string message,
                    std::vector<uint32_t> details = {}) {
  append(variant.requirements) = {
      {}, value, std::move(message), std::move(details)};
}

/// Adds a kernel, and a variant of the first function that launches it.
inline VariantT &addVariant(BundleT &bundle, const std::string &target,
                            const char *cpuKernel = KERNEL_1) {
  KernelT &kernel = append(bundle.kernels);
  kernel.name = "scale";
  kernel.target = target;
  kernel.threads = 128;
  kernel.smem_bytes = 1024;
  if (target == "cpu") {
    std::ifstream file(cpuKernel, std::ios::binary);
    kernel.binary.assign(std::istreambuf_iterator<char>(file), {});
  } else {
    std::string cubin = "cubin " + target;
    kernel.binary.assign(cubin.begin(), cubin.end());
    kernel.ptx = ".version 8.0\n.target " + target;
  }

  VariantT &variant = append(bundle.functions[0]->variants);
  variant.target = target;
  auto add = [&](auto... fields) { return addValue(variant, fields...); };
  uint32_t inSize = add(Opcode::Size, 0, 0);
  uint32_t outSize = add(Opcode::Size, 2, 0);
  require(variant, add(Opcode::Equal, inSize, outSize),
          "in has {0} rows, but out has {1}", {inSize, outSize});
  variant.workspace_bytes = add(Opcode::Mul, inSize, add(Opcode::Constant, 4));

  LaunchT &launch = append(variant.launches);
  launch.kernel = bundle.kernels.size() - 1;
  launch.blocks = inSize;
  launch.parameter_bytes = 40;
  append(launch.parameters) = {{}, add(Opcode::Address, 0), 0, 8};
  append(launch.parameters) = {{}, add(Opcode::Address, 2), 8, 8};
  append(launch.parameters) = {{}, add(Opcode::Workspace), 16, 8};
  append(launch.parameters) = {{}, add(Opcode::Stride, 0, 0), 24, 8};
  append(launch.parameters) = {{}, add(Opcode::Scalar, 1), 32, 4};
  return variant;
}

/// scale(in: memref<?xf32, strided<[?]>>, factor: f32, out: memref<?xf32>,
///       unused: i32), which Kernel.c implements.
inline BundleT
makeScaleBundle(const std::vector<std::string> &targets = {"cpu"},
                const char *cpuKernel = KERNEL_1) {
  BundleT bundle;
  bundle.producer = "a test";
  bundle.source = "// none";
  FunctionT &function = append(bundle.functions);
  function.name = "scale";
  auto &arguments = function.arguments;
  append(arguments) = {{}, "in", Element::F32, true, {-1}, {-1}, false};
  append(arguments) = {{}, "factor", Element::F32, false, {}, {}, false};
  append(arguments) = {{}, "out", Element::F32, true, {-1}, {1}, true};
  append(arguments) = {{}, "unused", Element::I32, false, {}, {}, false};
  for (const std::string &target : targets)
    addVariant(bundle, target, cpuKernel);
  return bundle;
}

/// The bundle is closed again, which the function must survive.
inline FunctionHandle load(const BundleT &bundle, const char *device = "cpu",
                           const char *target = nullptr) {
  BundleHandle opened = openBundle(serialize(bundle));
  EXPECT_TRUE(opened) << attn_last_error();
  return loadFunction(opened, "scale", device, target);
}

/// Right arguments for `scale`: in = 0, 1, 2, ..., and a factor of 3.
struct Call {
  explicit Call(int64_t count, attn_memory memory = {ATTN_MEMORY_HOST, 0})
      : inSize(count), outSize(count), input(count), output(count),
        workspace(4 * count + 256) {
    std::iota(input.begin(), input.end(), 0.0F);
    in = {input.data(), memory, 1, {ATTN_FLOAT, 32, 1}, &inSize, nullptr, 0};
    out = {output.data(), memory, 1, {ATTN_FLOAT, 32, 1}, &outSize, nullptr, 0};
  }

  attn_status run(const FunctionHandle &function, void *stream = nullptr) {
    return attn::run(function, values, workspace.data(), workspace.size(),
                     stream);
  }

  /// Whether out[i] is `factor` * i throughout.
  bool gave(float factor) const {
    for (size_t i = 0; i < output.size(); ++i)
      if (output[i] != factor * static_cast<float>(i))
        return false;
    return true;
  }

  int64_t inSize, outSize;
  std::vector<float> input, output;
  std::vector<char> workspace;
  attn_tensor in{}, out{};
  std::array<attn_value, 4> values = {
      attn_tensor_value(&in), attn_real_value(3), attn_tensor_value(&out),
      attn_integer_value(0)};
};

} // namespace attn::test

#endif // ATTN_TEST_RUNTIME_TESTBUNDLE_H
