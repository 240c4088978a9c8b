//===- Binding.cpp - The calls from Python that carry tensors -------------===//
//
// tvm-ffi turns tensors into DLPack and finds their framework's current stream.
// Calls without tensors go to the C API through ctypes instead.
//
// A function that can fail returns a negated attn_status if it does.
//
//===----------------------------------------------------------------------===//

#include "attn/runtime.h"

#include <tvm/ffi/c_api.h>
#include <tvm/ffi/extra/c_env_api.h>

#include <dlfcn.h>

#include <memory>
#include <span>
#include <string_view>
#include <utility>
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

/// A hash that ignores tensors' contents, or 0 if there is none.
static int64_t fingerprint(std::span<const TVMFFIAny> values) {
  thread_local std::vector<int64_t> words;
  words.clear();
  for (const TVMFFIAny &any : values)
    if (!describe(any, words))
      return 0;
  return hash(words.data(), words.size() * sizeof(int64_t)) | 1;
}

static attn_status run(const attn_function *function,
                       std::span<const attn_value> values, void *workspace,
                       size_t bytes) {
  attn_memory memory = attn_function_device(function)->memory;
  return attn_function_run(function, values.data(), values.size(), workspace,
                           bytes,
                           TVMFFIEnvGetStream(memory.type, memory.index));
}

using Allocation = std::unique_ptr<DLManagedTensorVersioned,
                                   void (*)(DLManagedTensorVersioned *)>;

/// From the framework of the call's tensors, on its current stream. May be
/// null.
static Allocation allocate(attn_memory memory, int64_t bytes) {
  DLTensor model{
      .data = nullptr,
      .device = {static_cast<DLDeviceType>(memory.type), memory.index},
      .ndim = 1,
      .dtype = {kDLUInt, 8, 1},
      .shape = &bytes,
      .strides = nullptr,
      .byte_offset = 0};
  DLManagedTensorVersioned *tensor = nullptr;
  auto *allocator = TVMFFIEnvGetDLPackManagedTensorAllocator();
  auto ignoreError = [](void *, const char *, const char *) {};
  if (!allocator || allocator(&model, &tensor, nullptr, ignoreError) != 0)
    return {nullptr, nullptr};
  return {tensor, tensor->deleter};
}

/// Whether work for `stream` surely runs now, instead of going into a graph.
static bool isEager(void *stream) {
  static auto *query = [] {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    return reinterpret_cast<int (*)(void *, int *)>(
        driver ? dlsym(driver, "cuStreamIsCapturing") : nullptr);
  }();
  int status = 0;
  return query && query(stream, &status) == 0 && status == 0;
}

/// Asks the package whether memory that is allocated on a side stream may
/// outlive the call.
static bool mayKeepOnSideStream() {
  static TVMFFIObjectHandle ask = [] {
    std::string_view text = "attnc.may_keep_on_side_stream";
    TVMFFIByteArray name{text.data(), text.size()};
    TVMFFIObjectHandle function = nullptr;
    TVMFFIFunctionGetGlobal(&name, &function);
    return function;
  }();
  TVMFFIAny answer{};
  return TVMFFIFunctionCall(ask, nullptr, 0, &answer) == 0 && answer.v_int64;
}

/// Allocating would take a tenth of a decode call's time, so each thread keeps
/// a small workspace for the stream that it last used. Null if that won't do.
static void *getKeptWorkspace(attn_memory memory, int64_t bytes) {
  constexpr int64_t keptBytes = 8 << 20;
  thread_local Allocation kept{nullptr, nullptr};
  thread_local std::pair<int32_t, void *> lastUsed{-1, nullptr};
  void *stream = TVMFFIEnvGetStream(memory.type, memory.index);
  // No graph is ever made on the default stream.
  if (memory.type != ATTN_MEMORY_CUDA || bytes > keptBytes ||
      (stream && !isEager(stream)))
    return nullptr;
  if (std::pair used(memory.index, stream); used != lastUsed) {
    lastUsed = used;
    kept.reset();
    if (!stream || mayKeepOnSideStream())
      kept = allocate(memory, keptBytes);
  }
  return kept ? kept->dl_tensor.data : nullptr;
}

namespace {
/// A recorded call, which can be repeated on other tensors of the same kinds.
class Replay {
public:
  /// The arguments of `record`.
  explicit Replay(std::span<const TVMFFIAny> args)
      : function(static_cast<const attn_function *>(args[0].v_ptr)),
        workspaceBytes(args[1].v_int64), inputs(args[2].v_int64),
        expected(args[3].v_int64) {
    for (size_t i = 4; i + 1 < args.size(); i += 2) {
      Argument &argument = arguments.emplace_back();
      argument.source = args[i].v_int64;
      argument.value = convert(args[i + 1]);
      if (argument.value.kind != ATTN_VALUE_TENSOR)
        continue;
      const attn_tensor &view = argument.view = *argument.value.as.tensor;
      argument.shape.assign(view.shape, view.shape + view.rank);
      if (view.strides)
        argument.strides.assign(view.strides, view.strides + view.rank);
    }
  }

  /// 0 if it ran, or else the fingerprint of the inputs among `given`. An error
  /// of the device might not recur, so it gives that status, negated.
  int64_t operator()(std::span<const TVMFFIAny> given) const {
    int64_t actual = fingerprint(given.first(inputs));
    if (actual != expected)
      return actual ? actual : -1;

    thread_local std::vector<attn_tensor> views;
    thread_local std::vector<attn_value> values;
    views.resize(arguments.size());
    values.clear();
    for (const Argument &argument : arguments) {
      attn_tensor &view = views[values.size()];
      values.push_back(argument.value);
      if (argument.value.kind != ATTN_VALUE_TENSOR)
        continue;
      const attn_tensor &source = *convert(given[argument.source]).as.tensor;
      view = argument.view;
      view.data = source.data;
      view.memory = source.memory;
      view.byte_offset = source.byte_offset;
      view.shape = argument.shape.data();
      view.strides = view.strides ? argument.strides.data() : nullptr;
      values.back().as.tensor = &view;
    }

    attn_memory memory = attn_function_device(function)->memory;
    void *address =
        workspaceBytes ? getKeptWorkspace(memory, workspaceBytes) : nullptr;
    // Freeing it on return is safe: it is reused only on this stream.
    Allocation workspace{nullptr, nullptr};
    if (workspaceBytes && !address)
      workspace = allocate(memory, workspaceBytes);
    if (workspace)
      address = workspace->dl_tensor.data;
    attn_status status = run(function, values, address, workspaceBytes);
    return status == ATTN_OK || status == ATTN_DEVICE_ERROR
               ? -static_cast<int64_t>(status)
               : actual;
  }

private:
  /// A constant, or a view that starts where the given tensor `source` does.
  struct Argument {
    int64_t source;
    attn_value value;
    attn_tensor view;
    std::vector<int64_t> shape, strides;
  };

  const attn_function *function;
  int64_t workspaceBytes, inputs, expected;
  std::vector<Argument> arguments;
};
} // namespace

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
  return reply(result, run(function, values, args[1].v_ptr, args[2].v_int64));
}

/// () -> the names of the compiler's GPU targets, divided by spaces
extern "C" ATTN_API int __tvm_ffi_targets(void *, const TVMFFIAny *, int32_t,
                                          TVMFFIAny *result) {
#define ATTN_GPU(name, ...) name " "
  std::string_view names =
#include "attn/Dialect/Attn/IR/Chips.def"
      ;
  TVMFFIByteArray bytes{names.data(), names.size()};
  return TVMFFIStringFromByteArray(&bytes, result);
}

/// (values...) -> their fingerprint
extern "C" ATTN_API int __tvm_ffi_fingerprint(void *, const TVMFFIAny *args,
                                              int32_t count,
                                              TVMFFIAny *result) {
  return reply(result, ATTN_OK, fingerprint(std::span(args, count)));
}

/// (function, workspace bytes, inputs, their fingerprint, then each argument's
/// source and value) -> a Replay, which takes the inputs and then new results
extern "C" ATTN_API int __tvm_ffi_record(void *, const TVMFFIAny *args,
                                         int32_t count, TVMFFIAny *result) {
  auto call = [](void *self, const TVMFFIAny *given, int32_t count,
                 TVMFFIAny *result) {
    const Replay &replay = *static_cast<const Replay *>(self);
    return reply(result, ATTN_OK, replay(std::span(given, count)));
  };
  auto destroy = [](void *self) { delete static_cast<Replay *>(self); };
  result->type_index = kTVMFFIFunction;
  return TVMFFIFunctionCreate(new Replay(std::span(args, count)), call, destroy,
                              &result->v_ptr);
}

// NOLINTEND(*-reserved-identifier, *-identifier-naming)
