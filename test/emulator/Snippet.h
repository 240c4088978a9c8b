//===- Snippet.h - A few lines of PTX as a kernel ---------------*- C++ -*-===//

#ifndef ATTN_TEST_EMULATOR_SNIPPET_H
#define ATTN_TEST_EMULATOR_SNIPPET_H

#include "Emulator.h"
#include "TensorMap.h"

#include <gmock/gmock.h>

#include <cstring>
#include <numeric>

namespace attn::emulator {

/// The body begins on PTX line 1. It finds its thread in `tid`; that thread's
/// 16 bytes of input and of shared memory at `in` and `at`, and its word of
/// output at `out`; and a tensor map of the input, in boxes of 512 bytes, at
/// `map`. What it leaves in `r0` is stored.
struct Snippet {
  explicit Snippet(std::string body, uint32_t threads = 32)
      : body(std::move(body)) {
    launch.threads = threads;
    launch.sharedBytes = 4096;
    std::iota(input.begin(), input.end(), 0);
  }

  /// Returns the report, or nothing if all went well.
  std::string run(uint64_t seed = 0) try {
    std::vector<Buffer> buffers = {
        {"input", reinterpret_cast<uint64_t>(&input), sizeof(input), false},
        {"output", reinterpret_cast<uint64_t>(&output), sizeof(output), true}};
    std::array<std::byte, 144> parameters;
    TensorMap::create(4, buffers[0].address, {{32, 32}}, {{128}}, {{32, 4}}, 0)
        .encode(parameters.data());
    std::memcpy(&parameters[128], &buffers[0].address, sizeof(uint64_t));
    std::memcpy(&parameters[136], &buffers[1].address, sizeof(uint64_t));
    launch.parameters = parameters;
    launch.buffers = buffers;
    launch.seed = seed;
    Kernel(".version 8.0 .target " + target +
           " .extern .shared .align 1024 .b8 smem[];"
           ".visible .entry test(.param .align 64 .b8 params[144]) {"
           ".reg .pred p, q; .reg .b16 h; .reg .b32 tid, at, r<12>;"
           ".reg .b64 in, out, map, x;"
           "mov.u32 tid, %tid.x; mad.lo.u32 at, tid, 16, smem; mov.b32 r0, 0;"
           "mov.b64 map, params; cvta.param.u64 map, map;"
           "ld.param.v2.b64 {in, out}, [params+128];"
           "mad.wide.u32 in, tid, 16, in; mad.wide.u32 out, tid, 4, out;" +
           body + "\nst.global.b32 [out], r0; }")
        .run(launch);
    return "";
  } catch (const Fault &fault) {
    return fault.what();
  }

  std::string body;
  std::string target = "sm_90a";
  Launch launch;
  /// Word i holds i.
  alignas(16) std::array<uint32_t, 1024> input;
  /// Keeps an overrun of the input out of the output.
  std::array<uint32_t, 64> gap = {};
  std::array<uint32_t, 256> output = {};
};

constexpr uint64_t kSeeds = 20;

/// Under every seed, `body` runs clean and thread t leaves `expected(t)`.
template <typename Function>
void expectResults(const std::string &body, uint32_t threads,
                   Function expected) {
  for (uint64_t seed = 0; seed < kSeeds; ++seed) {
    Snippet snippet(body, threads);
    ASSERT_EQ(snippet.run(seed), "") << "seed " << seed;
    for (uint32_t thread = 0; thread < threads; ++thread)
      ASSERT_EQ(snippet.output[thread], static_cast<uint32_t>(expected(thread)))
          << "thread " << thread << ", seed " << seed;
  }
}

/// Under every seed, the report matches the regular expression.
inline void expectReport(const std::string &body, uint32_t threads,
                         const std::string &pattern) {
  for (uint64_t seed = 0; seed < kSeeds; ++seed)
    ASSERT_THAT(Snippet(body, threads).run(seed),
                testing::ContainsRegex(pattern))
        << "seed " << seed;
}

/// `text` without `part`, which it must contain.
inline std::string without(std::string text, std::string_view part) {
  return text.erase(text.find(part), part.size());
}

} // namespace attn::emulator

#endif // ATTN_TEST_EMULATOR_SNIPPET_H
