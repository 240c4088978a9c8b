//===- ExhaustionTest.cpp - When the system has no memory or threads ------===//

#include "TestBundle.h"

#include <cerrno>

using namespace attn;
using namespace attn::test;

/// How many more allocations of this thread succeed; negative for all.
static thread_local long allocationsLeft = -1;

// NOLINTBEGIN: these are the C library's names.
extern "C" void *__libc_malloc(size_t bytes);

extern "C" void *malloc(size_t bytes) noexcept {
  if (allocationsLeft == 0) {
    errno = ENOMEM;
    return nullptr;
  }
  allocationsLeft -= allocationsLeft > 0;
  return __libc_malloc(bytes);
}

extern "C" int pthread_create(pthread_t *, const pthread_attr_t *,
                              void *(*)(void *), void *) noexcept {
  return EAGAIN;
}
// NOLINTEND

static attn_status openLoadAndRun(std::span<const uint8_t> file, Call &call) {
  attn_bundle *bundle = nullptr;
  attn_function *function = nullptr;
  attn_status status =
      attn_bundle_open_memory(file.data(), file.size(), &bundle);
  if (status == ATTN_OK)
    status = attn_function_load(bundle, "scale", "cpu", nullptr, &function);
  if (status == ATTN_OK)
    status = call.run(FunctionHandle(function));
  attn_bundle_close(bundle);
  return status;
}

TEST(Exhaustion, ReportsTheFailureOfEachAllocationAndNeedsNoThread) {
  std::vector<uint8_t> file = serialize(makeScaleBundle());
  Call call(5);
  for (long allowed = 0;; ++allowed) {
    allocationsLeft = allowed;
    attn_status status = openLoadAndRun(file, call);
    allocationsLeft = -1;
    if (status == ATTN_OK) {
      EXPECT_GT(allowed, 10);
      break;
    }
    ASSERT_EQ(status, ATTN_SYSTEM_ERROR) << attn_last_error();
    ASSERT_STRNE(attn_last_error(), "");
    ASSERT_TRUE(call.gave(0));
    ASSERT_LT(allowed, 10'000) << attn_last_error();
  }
  EXPECT_TRUE(call.gave(3));
}
