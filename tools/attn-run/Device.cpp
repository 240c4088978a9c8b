//===- Device.cpp - Memory and clocks, on the host or on a GPU ------------===//

#include "Device.h"
#include "cuda/CudaApi.h"
#include "llvm/ADT/ScopeExit.h"

#include <bit>
#include <chrono>

using namespace mlir;
using namespace mlir::attn::run;
namespace cuda = ::attn::runtime::cuda;

/// Samples for about half a second. The first sample only warms up.
static Expected<double> getMedian(function_ref<Expected<double>()> sample) {
  constexpr size_t kMinSamples = 5, kMaxSamples = 200;
  constexpr double kSeconds = 0.5;
  RETURN_IF_ERROR(sample().takeError());
  std::vector<double> times;
  double total = 0;
  while (times.size() < kMinSamples ||
         (total < kSeconds && times.size() < kMaxSamples)) {
    RETURN_IF_ERROR(sample().moveInto(times.emplace_back()));
    total += times.back();
  }
  llvm::sort(times);
  return times[times.size() / 2];
}

static Error toError(const ::attn::runtime::Status &status) {
  return status.failed() ? llvm::createStringError(status.message)
                         : Error::success();
}

namespace {

class HostDevice : public Device {
public:
  Expected<void *> upload(MutableArrayRef<char> bytes) override {
    return bytes.data();
  }
  Error download(void *, MutableArrayRef<char>) override {
    return Error::success();
  }
  Error run(Launch launch) override { return launch(nullptr); }

  Expected<double> time(Launch launch) override {
    return getMedian([&]() -> Expected<double> {
      using Clock = std::chrono::steady_clock;
      Clock::time_point start = Clock::now();
      RETURN_IF_ERROR(launch(nullptr));
      return std::chrono::duration<double>(Clock::now() - start).count();
    });
  }
};

class CudaDevice : public Device {
public:
  explicit CudaDevice(const cuda::Api &api) : api(api), scope(api) {}

  ~CudaDevice() override {
    for (cuda::DevicePointer allocation : allocations)
      api.memFree(allocation);
    for (cuda::Event event : {start, stop})
      if (event)
        api.eventDestroy(event);
    if (stream)
      api.streamDestroy(stream);
  }

  Error initialize(int ordinal) {
    cuda::Context context = nullptr;
    RETURN_IF_ERROR(toError(api.retainContext(ordinal, context)));
    RETURN_IF_ERROR(toError(scope.enter(context)));
    RETURN_IF_ERROR(check(api.streamCreate(&stream, 0), "create a stream"));
    RETURN_IF_ERROR(check(api.eventCreate(&start, 0), "create an event"));
    return check(api.eventCreate(&stop, 0), "create an event");
  }

  Expected<void *> upload(MutableArrayRef<char> bytes) override {
    if (bytes.empty())
      return nullptr;
    cuda::DevicePointer address = 0;
    RETURN_IF_ERROR(
        check(api.memAlloc(&address, bytes.size()), "allocate device memory"));
    allocations.push_back(address);
    RETURN_IF_ERROR(check(api.memcpyHtoD(address, bytes.data(), bytes.size()),
                          "copy to the device"));
    return std::bit_cast<void *>(address);
  }

  Error download(void *address, MutableArrayRef<char> bytes) override {
    if (bytes.empty())
      return Error::success();
    return check(api.memcpyDtoH(bytes.data(),
                                std::bit_cast<cuda::DevicePointer>(address),
                                bytes.size()),
                 "copy from the device");
  }

  Error run(Launch launch) override {
    RETURN_IF_ERROR(launch(stream));
    return check(api.streamSynchronize(stream), "finish the call");
  }

  /// Replays a graph of many calls, so that the host's work is not timed.
  Expected<double> time(Launch launch) override {
    constexpr int kCalls = 20;
    cuda::Graph graph = nullptr;
    RETURN_IF_ERROR(capture(launch, kCalls, graph));
    cuda::GraphExec replay = nullptr;
    cuda::Result instantiated = api.graphInstantiate(&replay, graph, 0);
    api.graphDestroy(graph);
    RETURN_IF_ERROR(check(instantiated, "instantiate a graph"));
    llvm::scope_exit destroy([&] { api.graphExecDestroy(replay); });

    Expected<double> seconds = getMedian([&]() -> Expected<double> {
      float milliseconds = 0;
      RETURN_IF_ERROR(check(api.eventRecord(start, stream), "record an event"));
      RETURN_IF_ERROR(check(api.graphLaunch(replay, stream), "launch a graph"));
      RETURN_IF_ERROR(check(api.eventRecord(stop, stream), "record an event"));
      RETURN_IF_ERROR(check(api.eventSynchronize(stop), "finish the graph"));
      RETURN_IF_ERROR(check(api.eventElapsedTime(&milliseconds, start, stop),
                            "read the clock"));
      return milliseconds / 1e3;
    });
    RETURN_IF_ERROR(seconds.takeError());
    return *seconds / kCalls;
  }

private:
  Error check(cuda::Result result, std::string_view action) const {
    return toError(api.check(result, action));
  }

  Error capture(Launch launch, int calls, cuda::Graph &graph) {
    RETURN_IF_ERROR(
        check(api.streamBeginCapture(stream, cuda::CaptureMode::Global),
              "capture a graph"));
    auto launchAll = [&]() -> Error {
      for (int call = 0; call < calls; ++call)
        RETURN_IF_ERROR(launch(stream));
      return Error::success();
    };
    // The capture has to end even if a call fails.
    Error launched = launchAll();
    return llvm::joinErrors(
        std::move(launched),
        check(api.streamEndCapture(stream, &graph), "capture a graph"));
  }

  const cuda::Api &api;
  cuda::ContextScope scope;
  cuda::Stream stream = nullptr;
  cuda::Event start = nullptr, stop = nullptr;
  SmallVector<cuda::DevicePointer> allocations;
};

} // namespace

Expected<std::unique_ptr<Device>> Device::open(const attn_device_info &info) {
  if (info.memory.type == ATTN_MEMORY_HOST)
    return std::make_unique<HostDevice>();
  const cuda::Api *api = nullptr;
  RETURN_IF_ERROR(toError(cuda::Api::get(api)));
  auto device = std::make_unique<CudaDevice>(*api);
  RETURN_IF_ERROR(device->initialize(info.memory.index));
  return device;
}
