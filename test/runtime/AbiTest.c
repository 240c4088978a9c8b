// Pins the C ABI: programs built against an earlier runtime.h must keep
// working. Lines may be added to this file, and none changed.

#include "attn/runtime.h"

#include <string.h>

#define PIN(condition) _Static_assert(condition, "the ABI has changed")
#define PIN_MEMBER(type, member, offset, bytes)                                \
  PIN(offsetof(type, member) == (offset) &&                                    \
      sizeof(((type *)0)->member) == (bytes))

PIN(ATTN_OK == 0 && ATTN_INVALID_ARGUMENT == 1 && ATTN_INVALID_BUNDLE == 2);
PIN(ATTN_SYSTEM_ERROR == 3 && ATTN_NO_KERNEL == 4 && ATTN_DEVICE_ERROR == 5);
PIN(sizeof(attn_status) == 4);
PIN(ATTN_MEMORY_HOST == 1 && ATTN_MEMORY_CUDA == 2);
PIN(ATTN_INT == 0 && ATTN_FLOAT == 2 && ATTN_BFLOAT == 4 && ATTN_BOOL == 6);
PIN(ATTN_FLOAT8_E4M3FN == 10 && ATTN_FLOAT8_E5M2 == 12);
PIN(ATTN_VALUE_TENSOR == 1 && ATTN_VALUE_INTEGER == 2 && ATTN_VALUE_REAL == 3);

// NOLINTBEGIN(bugprone-sizeof-expression): some members are pointers.
PIN(sizeof(attn_memory) == 8);
PIN_MEMBER(attn_memory, type, 0, 4);
PIN_MEMBER(attn_memory, index, 4, 4);

PIN(sizeof(attn_dtype) == 4);
PIN_MEMBER(attn_dtype, code, 0, 1);
PIN_MEMBER(attn_dtype, bits, 1, 1);
PIN_MEMBER(attn_dtype, lanes, 2, 2);

PIN(sizeof(attn_tensor) == 48);
PIN_MEMBER(attn_tensor, data, 0, 8);
PIN_MEMBER(attn_tensor, memory, 8, 8);
PIN_MEMBER(attn_tensor, rank, 16, 4);
PIN_MEMBER(attn_tensor, dtype, 20, 4);
PIN_MEMBER(attn_tensor, shape, 24, 8);
PIN_MEMBER(attn_tensor, strides, 32, 8);
PIN_MEMBER(attn_tensor, byte_offset, 40, 8);

PIN(sizeof(attn_value) == 16);
PIN_MEMBER(attn_value, kind, 0, 4);
PIN_MEMBER(attn_value, as.tensor, 8, 8);
PIN_MEMBER(attn_value, as.integer, 8, 8);
PIN_MEMBER(attn_value, as.real, 8, 8);

// The runtime owns the following, so they may grow.
PIN_MEMBER(attn_bundle_info, producer, 0, 8);
PIN_MEMBER(attn_bundle_info, source, 8, 8);
PIN_MEMBER(attn_bundle_info, function_count, 16, 8);
PIN_MEMBER(attn_bundle_info, kernel_count, 24, 8);

PIN_MEMBER(attn_function_info, name, 0, 8);
PIN_MEMBER(attn_function_info, argument_count, 8, 8);

PIN_MEMBER(attn_argument_info, name, 0, 8);
PIN_MEMBER(attn_argument_info, dtype, 8, 4);
PIN_MEMBER(attn_argument_info, is_tensor, 12, 4);
PIN_MEMBER(attn_argument_info, is_written, 16, 4);
PIN_MEMBER(attn_argument_info, rank, 20, 4);
PIN_MEMBER(attn_argument_info, shape, 24, 8);
PIN_MEMBER(attn_argument_info, strides, 32, 8);

PIN_MEMBER(attn_kernel_info, name, 0, 8);
PIN_MEMBER(attn_kernel_info, target, 8, 8);
PIN_MEMBER(attn_kernel_info, schedule, 16, 8);
PIN_MEMBER(attn_kernel_info, ptx, 24, 8);
PIN_MEMBER(attn_kernel_info, binary_bytes, 32, 8);
PIN_MEMBER(attn_kernel_info, threads, 40, 4);
PIN_MEMBER(attn_kernel_info, smem_bytes, 44, 4);
PIN_MEMBER(attn_kernel_info, registers, 48, 4);
PIN_MEMBER(attn_kernel_info, spill_bytes, 52, 4);

PIN_MEMBER(attn_device_info, name, 0, 8);
PIN_MEMBER(attn_device_info, description, 8, 8);
PIN_MEMBER(attn_device_info, memory, 16, 8);
PIN_MEMBER(attn_device_info, processors, 24, 4);
// NOLINTEND(bugprone-sizeof-expression)

// A changed signature does not compile, and a missing symbol does not link.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define PIN_FUNCTION(result, name, ...)                                        \
  result name(__VA_ARGS__);                                                    \
  result (*const pinned_##name)(__VA_ARGS__) = name
// NOLINTEND(bugprone-macro-parentheses)

PIN_FUNCTION(const char *, attn_last_error, void);
PIN_FUNCTION(const char *, attn_version, void);
PIN_FUNCTION(attn_status, attn_bundle_open_file, const char *, attn_bundle **);
PIN_FUNCTION(attn_status, attn_bundle_open_memory, const void *, size_t,
             attn_bundle **);
PIN_FUNCTION(void, attn_bundle_close, attn_bundle *);
PIN_FUNCTION(const attn_bundle_info *, attn_bundle_describe,
             const attn_bundle *);
PIN_FUNCTION(const attn_function_info *, attn_bundle_function,
             const attn_bundle *, size_t);
PIN_FUNCTION(const attn_argument_info *, attn_bundle_argument,
             const attn_bundle *, size_t, size_t);
PIN_FUNCTION(const attn_kernel_info *, attn_bundle_kernel, const attn_bundle *,
             size_t);
PIN_FUNCTION(const attn_device_info *, attn_device_at, size_t);
PIN_FUNCTION(attn_status, attn_function_load, const attn_bundle *, const char *,
             const char *, const char *, attn_function **);
PIN_FUNCTION(void, attn_function_release, attn_function *);
PIN_FUNCTION(const char *, attn_function_target, const attn_function *);
PIN_FUNCTION(const attn_device_info *, attn_function_device,
             const attn_function *);
PIN_FUNCTION(attn_status, attn_function_workspace_bytes, const attn_function *,
             const attn_value *, size_t, size_t *);
PIN_FUNCTION(attn_status, attn_function_run, const attn_function *,
             const attn_value *, size_t, void *, size_t, void *);

int main(void) {
  attn_bundle *bundle;
  return attn_bundle_open_memory("", 0, &bundle) != ATTN_INVALID_BUNDLE ||
         !strstr(attn_last_error(), "not a bundle");
}
