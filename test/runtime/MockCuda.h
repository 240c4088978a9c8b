//===- MockCuda.h - A libcuda that records its launches ---------*- C++ -*-===//
//
// Its devices are an sm_90, an sm_86, an sm_100 and an sm_75. It refuses PTX
// 9.9, and a cubin that reads "too new".
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_TEST_RUNTIME_MOCKCUDA_H
#define ATTN_TEST_RUNTIME_MOCKCUDA_H

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace attn::test {

struct MockLaunch {
  std::string image;
  int device;
  unsigned blocks, threads, sharedBytes;
  void *stream;
  bool overlaps;
  std::array<int64_t, 5> parameters;
};

struct MockCuda {
  /// Devices whose contexts are on the stack; the last is current.
  std::vector<int> contexts;
  std::vector<MockLaunch> launches;
  unsigned moduleLoads = 0;
  bool failLaunches = false;
};

/// Each thread has its own, as it has its own stack of contexts in CUDA.
MockCuda &getMockCuda();

} // namespace attn::test

#endif // ATTN_TEST_RUNTIME_MOCKCUDA_H
