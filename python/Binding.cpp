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
#include <string_view>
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

static int64_t hash(const void *data, size_t bytes) {
  return static_cast<int64_t>(
      std::hash<std::string_view>()({static_cast<const char *>(data), bytes}));
}

/// Appends all that is known of `any` on the host, but of a tensor's address
/// only its alignment. Fails for a kind of value that no call takes.
static bool describe(const TVMFFIAny &any, std::vector<int64_t> &words) {
  constexpr uintptr_t alignment = 16;
  words.push_back(any.type_index);
  switch (any.type_index) {
  case kTVMFFINone:
    return true;
  case kTVMFFIInt:
  case kTVMFFIBool:
  case kTVMFFIFloat:
    words.push_back(any.v_int64);
    return true;
  case kTVMFFIStr: {
    const TVMFFIByteArray *text = TVMFFIBytesGetByteArrayPtr(any.v_obj);
    words.push_back(hash(text->data, text->size));
    return true;
  }
  case kTVMFFITensor: {
    const attn_tensor &tensor = *convert(any).as.tensor;
    uintptr_t address =
        reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset;
    words.insert(words.end(),
                 {static_cast<int64_t>(address % alignment), tensor.memory.type,
                  tensor.memory.index, tensor.dtype.code, tensor.dtype.bits,
                  tensor.rank});
    for (int32_t dim = 0; dim < tensor.rank; ++dim) {
      words.push_back(tensor.shape[dim]);
      words.push_back(tensor.strides ? tensor.strides[dim] : -1);
    }
    return true;
  }
  default:
    return false;
  }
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

/// (values...) -> a hash that ignores tensors' contents, or 0 if there is none
extern "C" ATTN_API int __tvm_ffi_fingerprint(void *, const TVMFFIAny *args,
                                              int32_t count,
                                              TVMFFIAny *result) {
  thread_local std::vector<int64_t> words;
  words.clear();
  for (const TVMFFIAny &any : std::span(args, count))
    if (!describe(any, words))
      return reply(result, ATTN_OK);
  return reply(result, ATTN_OK,
               hash(words.data(), words.size() * sizeof(int64_t)));
}

// NOLINTEND(*-reserved-identifier, *-identifier-naming)
