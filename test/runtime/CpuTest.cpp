//===- CpuTest.cpp - The CPU driver ---------------------------------------===//

#include "TestBundle.h"

#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

using namespace attn;
using namespace attn::test;

TEST(Cpu, RunsEachItemOnce) {
  FunctionHandle function = load(makeScaleBundle());
  EXPECT_STREQ(attn_function_target(function.get()), "cpu");
  for (int64_t size : {0, 1, 2, 7, 100000}) {
    Call call(size);
    ASSERT_EQ(call.run(function), ATTN_OK) << attn_last_error();
    EXPECT_TRUE(call.gave(3)) << size;
  }
}

TEST(Cpu, KeepsKernelsOfOneNameApart) {
  std::array<FunctionHandle, 8> functions;
  for (int i = 0; i < 8; ++i)
    functions[i] = load(makeScaleBundle({"cpu"}, i % 2 ? KERNEL_2 : KERNEL_1));
  for (int i = 0; i < 8; ++i) {
    Call call(3);
    ASSERT_EQ(call.run(functions[i]), ATTN_OK);
    EXPECT_TRUE(call.gave(i % 2 ? 6 : 3)) << i;
  }
}

TEST(Cpu, WorksInTheChildOfAFork) {
  FunctionHandle function = load(makeScaleBundle());
  Call call(1000);
  ASSERT_EQ(call.run(function), ATTN_OK);
  pid_t child = fork();
  if (child == 0)
    _exit(call.run(function) == ATTN_OK && call.gave(6) ? 0 : 1);
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

TEST(Cpu, WorksInAChildForkedDuringACall) {
  FunctionHandle function = load(makeScaleBundle());
  ASSERT_EQ(Call(1).run(function), ATTN_OK);
  std::jthread caller([&](const std::stop_token &stop) {
    for (Call call(1); !stop.stop_requested();)
      call.run(function);
  });
  for (int round = 0; round < 50; ++round) {
    Call call(1);
    pid_t child = fork();
    if (child == 0) {
      alarm(60);
      _exit(call.run(function) == ATTN_OK && call.gave(3) ? 0 : 1);
    }
    int status = -1;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    ASSERT_EQ(status, 0);
  }
}

/// The process's descriptors, and the mappings of loaded kernels.
static size_t countResources() {
  size_t count =
      std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);)
    count += line.find("attn-kernel") != std::string::npos;
  return count;
}

// LeakSanitizer watches the heap.
TEST(Cpu, LeaksNoDescriptorAndNoMapping) {
  BundleT good = makeScaleBundle(), misnamed = makeScaleBundle();
  misnamed.kernels[0]->name = "absent";
  size_t before = countResources();
  for (int round = 0; round < 20; ++round) {
    FunctionHandle function = load(good);
    ASSERT_EQ(Call(5).run(function), ATTN_OK);
    ASSERT_GT(countResources(), before);
    ASSERT_FALSE(load(misnamed));
    ASSERT_FALSE(openBundle("/dev/null"));
  }
  EXPECT_EQ(countResources(), before);
}

TEST(Cpu, ReportsCodeThatCannotBeLoaded) {
  BundleT bundle = makeScaleBundle();
  bundle.kernels[0]->name = "absent";
  EXPECT_FALSE(load(bundle));
  EXPECT_THAT(attn_last_error(), HasSubstr("'absent' does not define it"));
  bundle.kernels[0]->binary = {1, 2, 3};
  EXPECT_FALSE(load(bundle));
  EXPECT_THAT(attn_last_error(), HasSubstr("cannot load kernel 'absent'"));
  EXPECT_FALSE(load(makeScaleBundle({"sm_80", "sm_90a"})));
  EXPECT_THAT(attn_last_error(),
              HasSubstr("cannot run code for sm_80, sm_90a"));
}
