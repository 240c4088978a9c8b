//===- ThreadsTest.cpp - The whole C API, from many threads at once -------===//
//
// This is a program of its own, so that the threads also race to set up the
// devices. CI runs it under ThreadSanitizer.
//
//===----------------------------------------------------------------------===//

#include "MockCuda.h"
#include "TestBundle.h"

#include <latch>
#include <thread>

using namespace attn;
using namespace attn::test;

static void runTogether(auto body) {
  constexpr int count = 6;
  std::latch start(count);
  std::array<std::jthread, count> threads;
  for (int thread = 0; thread < count; ++thread)
    threads[thread] = std::jthread([&, thread] {
      start.arrive_and_wait();
      body(thread);
    });
}

TEST(Threads, OpenLoadRunAndCloseOnEveryDevice) {
  std::vector<uint8_t> file = serialize(makeScaleBundle({"cpu", "sm_80"}));
  BundleHandle shared = openBundle(file);
  runTogether([&](int thread) {
    for (int round = 0; round < 20; ++round) {
      BundleHandle own = openBundle(file);
      const BundleHandle &bundle = round % 2 ? shared : own;
      int gpu = thread % 2;
      FunctionHandle onGpu =
          loadFunction(bundle, "scale", gpu ? "cuda:1" : "cuda:0");
      FunctionHandle onCpu = loadFunction(bundle, "scale", "cpu");
      own.reset();
      ASSERT_NE(attn_device_at(4), nullptr);

      ASSERT_EQ(Call(thread + 1, {ATTN_MEMORY_CUDA, gpu}).run(onGpu), ATTN_OK);
      ASSERT_EQ(getMockCuda().launches.back().context, gpu);
      ASSERT_EQ(getMockCuda().launches.back().blocks, thread + 1U);
      Call call(50);
      ASSERT_EQ(call.run(onCpu), ATTN_OK);
      ASSERT_TRUE(call.gave(3));
    }
  });
}

TEST(Threads, ShareAFunctionButNoResultAndNoError) {
  FunctionHandle function = load(makeScaleBundle());
  runTogether([&](int thread) {
    for (int size = 1; size < 200; ++size) {
      Call wrong(size);
      wrong.outSize = 1000 + thread;
      ASSERT_EQ(wrong.run(function), ATTN_NO_KERNEL);

      Call call(size);
      call.values[1] = attn_integer_value(thread);
      ASSERT_EQ(call.run(function), ATTN_OK);
      ASSERT_TRUE(call.gave(static_cast<float>(thread)));
      ASSERT_THAT(attn_last_error(),
                  HasSubstr("out has " + std::to_string(1000 + thread)));
    }
  });
}
