//===- Binding.cpp - The calls from Python that carry tensors -------------===//
//
// tvm-ffi turns tensors into DLPack and finds their framework's current stream.
// Calls without tensors go to the C API through ctypes instead.
//
// Each function returns an integer: its result, or a negated attn_status.
//
//===----------------------------------------------------------------------===//

#include "attn/runtime.h"

#include <tvm/ffi/c_api.h>
#include <tvm/ffi/extra/c_env_api.h>

#include <span>
#include <vector>

static_assert(sizeof(attn_tensor) == sizeof(DLTensor));
static_assert(offsetof(attn_tensor, memory) == offsetof(DLTensor, device));
static_assert(offsetof(attn_tensor, dtype) == offsetof(DLTensor, dtype));
static_assert(offsetof(attn_tensor, strides) == offsetof(DLTensor, strides));

/// Whatever else `any` holds becomes a value that the runtime refuses.
static attn_value convert(const TVMFFIAny &any) {
  switch (any.type_index) {
  case kTVMFFITensor:
    // The DLTensor follows the object's header.
    return attn_tensor_value(reinterpret_cast<attn_tensor *>(any.v_obj + 1));
  case kTVMFFIInt:
  case kTVMFFIBool:
    return attn_integer_value(any.v_int64);
  case kTVMFFIFloat:
    return attn_real_value(any.v_float64);
  default:
    return {};
  }
}

/// Valid until this thread's next call.
static std::span<const attn_value> convert(const TVMFFIAny *begin,
                                           const TVMFFIAny *end) {
  thread_local std::vector<attn_value> values;
  values.clear();
  for (const TVMFFIAny &any : std::span(begin, end))
    values.push_back(convert(any));
  return values;
}

static int reply(TVMFFIAny *result, attn_status status, size_t value = 0) {
  result->type_index = kTVMFFIInt;
  result->v_int64 = status == ATTN_OK ? static_cast<int64_t>(value)
                                      : -static_cast<int64_t>(status);
  return 0;
}

// NOLINTBEGIN(*-reserved-identifier, *-identifier-naming): tvm-ffi's ABI.

/// (function, arguments...) -> bytes
extern "C" ATTN_API int __tvm_ffi_workspace_bytes(void *, const TVMFFIAny *args,
                                                  int32_t count,
                                                  TVMFFIAny *result) {
  auto *function = static_cast<const attn_function *>(args[0].v_ptr);
  std::span<const attn_value> values = convert(args + 1, args + count);
  size_t bytes = 0;
  attn_status status = attn_function_workspace_bytes(function, values.data(),
                                                     values.size(), &bytes);
  return reply(result, status, bytes);
}

/// (function, workspace address, workspace bytes, arguments...) -> 0
extern "C" ATTN_API int __tvm_ffi_run(void *, const TVMFFIAny *args,
                                      int32_t count, TVMFFIAny *result) {
  auto *function = static_cast<const attn_function *>(args[0].v_ptr);
  std::span<const attn_value> values = convert(args + 3, args + count);
  attn_memory memory = attn_function_device(function)->memory;
  void *stream = TVMFFIEnvGetStream(memory.type, memory.index);
  return reply(result,
               attn_function_run(function, values.data(), values.size(),
                                 args[1].v_ptr, args[2].v_int64, stream));
}

// NOLINTEND(*-reserved-identifier, *-identifier-naming)
