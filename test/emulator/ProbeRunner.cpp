//===- ProbeRunner.cpp - Runs a probe for test_fixtures.py ----------------===//

#include "Emulator.h"
#include "TensorMap.h"

#include <cstring>

using namespace attn::emulator;

/// Returns null, or what went wrong. A `rank` of 0 stands for no tensor map.
extern "C" const char *runProbe(const char *ptx, uint32_t threads,
                                uint32_t sharedBytes, const void *input,
                                uint32_t inputBytes, void *output,
                                uint32_t outputBytes, uint32_t rank,
                                const uint64_t *sizes, const uint64_t *strides,
                                const uint32_t *box, uint32_t swizzle) try {
  std::vector<Buffer> buffers = {
      {"input", reinterpret_cast<uint64_t>(input), inputBytes, false},
      {"output", reinterpret_cast<uint64_t>(output), outputBytes, true}};
  std::array<std::byte, 192> parameters = {};
  std::memcpy(&parameters[128], &buffers[0].address, sizeof(uint64_t));
  std::memcpy(&parameters[136], &buffers[1].address, sizeof(uint64_t));
  if (rank != 0)
    TensorMap::create(2, buffers[0].address, {sizes, rank}, {strides, rank - 1},
                      {box, rank}, swizzle)
        .encode(parameters.data());
  Kernel(ptx).run({.threads = threads,
                   .sharedBytes = sharedBytes,
                   .parameters = parameters,
                   .buffers = buffers});
  return nullptr;
} catch (const Fault &fault) {
  static std::string message;
  message = fault.what();
  return message.c_str();
}
