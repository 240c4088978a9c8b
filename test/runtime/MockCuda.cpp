//===- MockCuda.cpp - A libcuda that records its launches -----------------===//

#include "MockCuda.h"

#include "cuda/CudaApi.h"

#include <cstring>
#include <deque>
#include <mutex>

using namespace attn::runtime::cuda;

struct attn::runtime::cuda::OpaqueContext {
  int device, major, minor, maxSharedBytes;
};

struct attn::runtime::cuda::OpaqueFunction {
  std::string image;
  int device;
  unsigned maxSharedBytes = 48 * 1024;
};

struct attn::runtime::cuda::OpaqueModule {
  OpaqueFunction function;
};

static constexpr Result invalidValue = 1;
static thread_local attn::test::MockCuda mock;
/// The devices' primary contexts, and then the green one.
static OpaqueContext devices[] = {{0, 9, 0, 232448},
                                  {1, 8, 6, 101376},
                                  {2, 10, 0, 232448},
                                  {3, 7, 5, 65536},
                                  {1, 8, 6, 101376}};

attn::test::MockCuda &attn::test::getMockCuda() { return mock; }

template <typename T>
static Result give(T *place, auto value) {
  *place = value;
  return success;
}

extern "C" {
Result cuInit(unsigned) { return success; }
Result cuDriverGetVersion(int *version) { return give(version, 12040); }
Result cuGetErrorName(Result, const char **name) { return give(name, "MOCK"); }
Result cuGetErrorString(Result, const char **text) { return give(text, "no"); }
Result cuDeviceGetCount(int *count) { return give(count, 4); }
Result cuDeviceGet(Device *device, int index) { return give(device, index); }
Result cuThreadExchangeStreamCaptureMode(CaptureMode *) { return success; }

Result cuDeviceGetName(char *name, int size, Device) {
  std::strncpy(name, "Mock", size);
  return success;
}

Result cuDeviceGetAttribute(int *value, DeviceAttribute which, Device device) {
  switch (which) {
  case DeviceAttribute::ComputeCapabilityMajor:
    return give(value, devices[device].major);
  case DeviceAttribute::ComputeCapabilityMinor:
    return give(value, devices[device].minor);
  case DeviceAttribute::MaxSharedMemoryPerBlockOptIn:
    return give(value, devices[device].maxSharedBytes);
  case DeviceAttribute::MultiprocessorCount:
    return give(value, 132);
  default:
    return invalidValue;
  }
}

Result cuDevicePrimaryCtxRetain(Context *context, Device device) {
  return give(context, &devices[device]);
}

Result cuCtxGetCurrent(Context *context) {
  return give(context,
              mock.contexts.empty() ? nullptr : &devices[mock.contexts.back()]);
}

Result cuCtxGetDevice(Device *device) {
  return mock.contexts.empty()
             ? invalidValue
             : give(device, devices[mock.contexts.back()].device);
}

Result cuCtxPushCurrent_v2(Context context) {
  mock.contexts.push_back(static_cast<int>(context - devices));
  return success;
}

Result cuCtxPopCurrent_v2(Context *) {
  mock.contexts.pop_back();
  return success;
}

Result cuModuleLoadDataEx(Module *module, const void *data, unsigned,
                          JitOption *, void **) {
  static std::deque<OpaqueModule> modules;
  static std::mutex mutex;
  std::scoped_lock lock(mutex);
  std::string image = static_cast<const char *>(data);
  if (image.starts_with(".version 9.9"))
    return errorUnsupportedPtxVersion;
  if (image == "too new" || mock.contexts.empty())
    return invalidValue;
  ++mock.moduleLoads;
  modules.push_back({{image, mock.contexts.back()}});
  return give(module, &modules.back());
}

Result cuModuleGetFunction(Function *function, Module module, const char *) {
  return give(function, &module->function);
}

Result cuFuncSetAttribute(Function function, FunctionAttribute, int bytes) {
  return give(&function->maxSharedBytes, bytes);
}

Result cuMemHostAlloc(void **memory, size_t, unsigned) {
  static int32_t words[std::size(devices)];
  return give(memory, &words[mock.contexts.back()]);
}

Result cuLaunchKernelEx(const LaunchConfig *config, Function function,
                        void **parameters, void **) {
  if (mock.failLaunches || mock.contexts.empty() ||
      devices[mock.contexts.back()].device != function->device ||
      config->sharedBytes > function->maxSharedBytes)
    return invalidValue;
  mock.launches.push_back(
      {function->image, mock.contexts.back(), config->grid[0], config->block[0],
       config->sharedBytes, config->stream,
       config->attributeCount == 1 && config->attributes->value[0] == 1,
       *static_cast<std::array<int64_t, 5> *>(parameters[0])});
  return success;
}

Result cuTensorMapEncodeTiled(TensorMap *map, TensorMapElement element,
                              uint32_t rank, DevicePointer address,
                              const uint64_t *sizes, const uint64_t *strides,
                              const uint32_t *box, const uint32_t *,
                              TensorMapInterleave, TensorMapSwizzle swizzle,
                              TensorMapL2Promotion, TensorMapFill) {
  if (rank != 2 || element != TensorMapElement::U32 ||
      swizzle != TensorMapSwizzle::B64)
    return invalidValue;
  *map = {{address, sizes[0], sizes[1], strides[0], box[1]}};
  return success;
}

// The runtime must neither allocate on a device, copy nor synchronise.
#define FORBID(symbol)                                                         \
  Result symbol() { std::abort(); }
FORBID(cuMemAlloc_v2)
FORBID(cuMemFree_v2)
FORBID(cuMemcpyHtoD_v2)
FORBID(cuMemcpyDtoH_v2)
FORBID(cuStreamCreate)
FORBID(cuStreamDestroy_v2)
FORBID(cuStreamSynchronize)
FORBID(cuStreamBeginCapture_v2)
FORBID(cuStreamEndCapture)
FORBID(cuGraphInstantiateWithFlags)
FORBID(cuGraphLaunch)
FORBID(cuGraphDestroy)
FORBID(cuGraphExecDestroy)
FORBID(cuEventCreate)
FORBID(cuEventDestroy_v2)
FORBID(cuEventRecord)
FORBID(cuEventSynchronize)
FORBID(cuEventElapsedTime)
}
