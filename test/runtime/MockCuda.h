//===- MockCuda.h - A libcuda that records its launches ---------*- C++ -*-===//
//
// Its devices are an sm_90, an sm_86, an sm_100 and an sm_75. It refuses PTX
// 9.9, and a cubin that reads "too new". Context N is the primary one of device
// N.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_TEST_RUNTIME_MOCKCUDA_H
#define ATTN_TEST_RUNTIME_MOCKCUDA_H

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace attn::test {

/// A green context of device 1.
inline constexpr int greenContext = 4;

struct MockLaunch {
  std::string image;
  int context;
  unsigned blocks, threads, sharedBytes;
  void *stream;
  bool overlaps;
  std::array<int64_t, 5> parameters;
};

struct MockCuda {
  /// The stack of contexts; the last is current.
  std::vector<int> contexts;
  std::vector<MockLaunch> launches;
  unsigned moduleLoads = 0;
  bool failLaunches = false;
};

/// Each thread has its own, as it has its own stack of contexts in CUDA.
MockCuda &getMockCuda();

} // namespace attn::test

#endif // ATTN_TEST_RUNTIME_MOCKCUDA_H
