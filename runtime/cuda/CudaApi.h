//===- CudaApi.h - libcuda, loaded on demand --------------------*- C++ -*-===//
//
// The part of CUDA's driver API that the runtime and the tools use, declared
// here so that building needs no toolkit and running needs no GPU. Internal.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_RUNTIME_CUDA_CUDAAPI_H
#define ATTN_RUNTIME_CUDA_CUDAAPI_H

#include "driver/Status.h"

#include <cstddef>
#include <cstdint>
#include <optional>

namespace attn::runtime::cuda {

using Result = int;
using Device = int;
using DevicePointer = unsigned long long;
using Context = struct OpaqueContext *;
using Event = struct OpaqueEvent *;
using Function = struct OpaqueFunction *;
using Graph = struct OpaqueGraph *;
using GraphExec = struct OpaqueGraphExec *;
using Module = struct OpaqueModule *;
using Stream = struct OpaqueStream *;

inline constexpr Result success = 0;
inline constexpr Result errorUnsupportedPtxVersion = 222;
/// CU_MEMHOSTALLOC_PORTABLE and CU_MEMHOSTALLOC_DEVICEMAP.
inline constexpr unsigned mappedInAllContexts = 1 | 2;

/// Whether `stream` is null, CU_STREAM_LEGACY or CU_STREAM_PER_THREAD, which
/// stand for streams of whichever context is current.
inline bool isImplicit(Stream stream) {
  return reinterpret_cast<uintptr_t>(stream) <= 2;
}

enum class DeviceAttribute : int {
  MultiprocessorCount = 16,
  ComputeCapabilityMajor = 75,
  ComputeCapabilityMinor = 76,
  MaxSharedMemoryPerBlockOptIn = 97,
};
enum class FunctionAttribute : int { MaxDynamicSharedBytes = 8 };
enum class JitOption : int { ErrorLogBuffer = 5, ErrorLogBufferBytes = 6 };
enum class CaptureMode : int { Global = 0, Relaxed = 2 };
enum class LaunchAttributeId : int { ProgrammaticStreamSerialization = 6 };

enum class TensorMapElement : int { U8 = 0, U16 = 1, U32 = 2, U64 = 4 };
enum class TensorMapInterleave : int { None = 0 };
enum class TensorMapSwizzle : int { None = 0, B32 = 1, B64 = 2, B128 = 3 };
enum class TensorMapL2Promotion : int { B128 = 2 };
enum class TensorMapFill : int { Zeros = 0 };

struct alignas(128) TensorMap {
  uint64_t opaque[16];
};

struct LaunchAttribute {
  LaunchAttributeId id;
  /// A union in CUDA, whose integer members come first.
  alignas(8) int value[16];
};

struct LaunchConfig {
  unsigned grid[3];
  unsigned block[3];
  unsigned sharedBytes;
  Stream stream;
  LaunchAttribute *attributes;
  unsigned attributeCount;
};

// X(member, symbol, parameter types...). Each returns a Result.
#define ATTN_CUDA_FUNCTIONS(X)                                                 \
  X(init, cuInit, unsigned)                                                    \
  X(driverGetVersion, cuDriverGetVersion, int *)                               \
  X(getErrorName, cuGetErrorName, Result, const char **)                       \
  X(getErrorString, cuGetErrorString, Result, const char **)                   \
  X(deviceGetCount, cuDeviceGetCount, int *)                                   \
  X(deviceGet, cuDeviceGet, Device *, int)                                     \
  X(deviceGetName, cuDeviceGetName, char *, int, Device)                       \
  X(deviceGetAttribute, cuDeviceGetAttribute, int *, DeviceAttribute, Device)  \
  X(primaryCtxRetain, cuDevicePrimaryCtxRetain, Context *, Device)             \
  X(ctxGetCurrent, cuCtxGetCurrent, Context *)                                 \
  X(ctxGetDevice, cuCtxGetDevice, Device *)                                    \
  X(ctxPushCurrent, cuCtxPushCurrent_v2, Context)                              \
  X(ctxPopCurrent, cuCtxPopCurrent_v2, Context *)                              \
  X(exchangeCaptureMode, cuThreadExchangeStreamCaptureMode, CaptureMode *)     \
  X(moduleLoadData, cuModuleLoadDataEx, Module *, const void *, unsigned,      \
    JitOption *, void **)                                                      \
  X(moduleGetFunction, cuModuleGetFunction, Function *, Module, const char *)  \
  X(funcSetAttribute, cuFuncSetAttribute, Function, FunctionAttribute, int)    \
  X(memHostAlloc, cuMemHostAlloc, void **, size_t, unsigned)                   \
  X(launchKernel, cuLaunchKernelEx, const LaunchConfig *, Function, void **,   \
    void **)                                                                   \
  X(tensorMapEncodeTiled, cuTensorMapEncodeTiled, TensorMap *,                 \
    TensorMapElement, uint32_t, DevicePointer, const uint64_t *,               \
    const uint64_t *, const uint32_t *, const uint32_t *, TensorMapInterleave, \
    TensorMapSwizzle, TensorMapL2Promotion, TensorMapFill)                     \
  /* The rest serve the tools. */                                              \
  X(memAlloc, cuMemAlloc_v2, DevicePointer *, size_t)                          \
  X(memFree, cuMemFree_v2, DevicePointer)                                      \
  X(memcpyHtoD, cuMemcpyHtoD_v2, DevicePointer, const void *, size_t)          \
  X(memcpyDtoH, cuMemcpyDtoH_v2, void *, DevicePointer, size_t)                \
  X(streamCreate, cuStreamCreate, Stream *, unsigned)                          \
  X(streamDestroy, cuStreamDestroy_v2, Stream)                                 \
  X(streamSynchronize, cuStreamSynchronize, Stream)                            \
  X(streamBeginCapture, cuStreamBeginCapture_v2, Stream, CaptureMode)          \
  X(streamEndCapture, cuStreamEndCapture, Stream, Graph *)                     \
  X(graphInstantiate, cuGraphInstantiateWithFlags, GraphExec *, Graph,         \
    unsigned long long)                                                        \
  X(graphLaunch, cuGraphLaunch, GraphExec, Stream)                             \
  X(graphDestroy, cuGraphDestroy, Graph)                                       \
  X(graphExecDestroy, cuGraphExecDestroy, GraphExec)                           \
  X(eventCreate, cuEventCreate, Event *, unsigned)                             \
  X(eventDestroy, cuEventDestroy_v2, Event)                                    \
  X(eventRecord, cuEventRecord, Event, Stream)                                 \
  X(eventSynchronize, cuEventSynchronize, Event)                               \
  X(eventElapsedTime, cuEventElapsedTime, float *, Event, Event)

struct Api {
#define ATTN_DECLARE(member, symbol, ...) Result (*member)(__VA_ARGS__);
  ATTN_CUDA_FUNCTIONS(ATTN_DECLARE)
#undef ATTN_DECLARE

  /// Loads and initialises libcuda the first time.
  static Status get(const Api *&api);

  /// Turns `result` into "cannot <action>: <CUDA's explanation>".
  Status check(Result result, std::string_view action) const {
    return result == success ? Status() : explain(result, action);
  }

  /// The primary context of device `ordinal`, kept until the process ends.
  Status retainContext(int ordinal, Context &context) const;

private:
  Status explain(Result result, std::string_view action) const;
};

/// Makes a context current on this thread until the end of the scope.
class ContextScope {
public:
  explicit ContextScope(const Api &api) : api(api) {}
  ContextScope(const ContextScope &) = delete;
  ContextScope &operator=(const ContextScope &) = delete;
  ~ContextScope();

  /// To be called once. If `device` is given, any context of that device which
  /// is current already will do.
  Status enter(Context context, std::optional<Device> device = std::nullopt);

private:
  const Api &api;
  bool pushed = false;
};

} // namespace attn::runtime::cuda

#endif // ATTN_RUNTIME_CUDA_CUDAAPI_H
