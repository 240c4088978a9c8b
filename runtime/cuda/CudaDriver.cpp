//===- CudaDriver.cpp - Running kernels on an NVIDIA GPU ------------------===//

#include "cuda/CudaApi.h"
#include "driver/Driver.h"

#include <charconv>
#include <cstring>
#include <map>
#include <mutex>

using namespace attn::runtime;
using attn::bundle::KernelT;

namespace {
/// How code for a target gets onto a device, from worst to best.
enum class Route : uint8_t { None, Ptx, Cubin };

/// A name such as "sm_90a".
struct Target {
  explicit Target(std::string_view name) {
    if (!name.starts_with("sm_"))
      return;
    const char *end = std::from_chars(name.begin() + 3, name.end(), number).ptr;
    isSpecific = end != name.end();
  }

  Route getRoute(int capability) const {
    if (number <= 0 || number > capability ||
        (isSpecific && number != capability))
      return Route::None;
    return number / 10 == capability / 10 ? Route::Cubin : Route::Ptx;
  }

  /// Ten times the compute capability; 0 if this is no GPU target.
  int number = 0;
  /// It has a suffix, and so no later device runs it.
  bool isSpecific = false;
};

class CudaKernel : public Kernel {
public:
  CudaKernel(const cuda::Api &api, cuda::Device device, cuda::Context context,
             cuda::Function function, const KernelT &code, bool overlaps)
      : api(api), device(device), context(context), function(function),
        code(code), overlaps(overlaps),
        action(concat("launch kernel '", code.name, "'")) {}

  Status launch(const Launch &launch) const override {
    // A green context runs the primary one's code, but has implicit streams of
    // its own. Any other stream knows its context.
    auto *stream = static_cast<cuda::Stream>(launch.stream);
    cuda::ContextScope scope(api);
    ATTN_TRY(cuda::isImplicit(stream) ? scope.enter(context, device)
                                      : scope.enter(context));
    cuda::LaunchAttribute overlap{
        cuda::LaunchAttributeId::ProgrammaticStreamSerialization, {1}};
    cuda::LaunchConfig config{.grid = {launch.blocks, 1, 1},
                              .block = {code.threads, 1, 1},
                              .sharedBytes = code.smem_bytes,
                              .stream = stream,
                              .attributes = &overlap,
                              .attributeCount = overlaps};
    void *parameters[] = {const_cast<std::byte *>(launch.parameters.data())};
    return api.check(api.launchKernel(&config, function, parameters, nullptr),
                     action);
  }

private:
  const cuda::Api &api;
  cuda::Device device;
  cuda::Context context;
  cuda::Function function;
  const KernelT &code;
  /// It may start before its predecessor on the stream has ended.
  bool overlaps;
  std::string action;
};

/// Lets this thread load code while a stream is being captured.
class RelaxedCaptureScope {
public:
  explicit RelaxedCaptureScope(const cuda::Api &api) : api(api) {
    api.exchangeCaptureMode(&mode);
  }
  ~RelaxedCaptureScope() { api.exchangeCaptureMode(&mode); }

private:
  const cuda::Api &api;
  cuda::CaptureMode mode = cuda::CaptureMode::Relaxed;
};

class CudaDriver : public Driver {
public:
  CudaDriver(const cuda::Api &api, int ordinal)
      : api(api), ordinal(ordinal), name(concat("cuda:", ordinal)) {}

  Status readProperties();

  std::optional<int> rateTarget(std::string_view targetName) const override {
    // The newest that runs: whatever has a cubin is newer than what has not.
    Target target(targetName);
    if (target.getRoute(capability) == Route::None)
      return std::nullopt;
    return 2 * target.number + target.isSpecific;
  }
  Status load(const KernelT &code, std::unique_ptr<Kernel> &kernel) override;
  Status encode(const TensorMap &map, std::byte *encoded) const override;
  Status connectAlarm() override;

private:
  Status loadCode(const KernelT &code, cuda::Module &module);
  cuda::Result loadImage(std::string image, cuda::Module &module,
                         std::string &log);

  const cuda::Api &api;
  int ordinal;
  cuda::Device device = 0;
  std::string name;
  std::string description;
  /// Ten times the compute capability.
  int capability = 0;
  int maxSmemBytes = 0;
  std::string driverVersion;

  /// Guards what follows.
  std::mutex mutex;
  cuda::Context context = nullptr;
  /// By image. A module is never unloaded, for a graph may still launch it.
  std::map<std::string, cuda::Module> modules;
  std::map<cuda::Function, uint32_t> smemLimits;
};
} // namespace

Status CudaDriver::readProperties() {
  auto query = [&](cuda::Result result) {
    return api.check(result, concat("query ", name));
  };
  int count = 0;
  ATTN_TRY(query(api.deviceGetCount(&count)));
  if (ordinal < 0 || ordinal >= count)
    return failure(ATTN_DEVICE_ERROR, "there is no ", name,
                   ": the number of CUDA devices is ", count);

  ATTN_TRY(query(api.deviceGet(&device, ordinal)));
  int major = 0, minor = 0, processors = 0, version = 0;
  using enum cuda::DeviceAttribute;
  for (auto [value, attribute] :
       {std::pair(&major, ComputeCapabilityMajor),
        {&minor, ComputeCapabilityMinor},
        {&processors, MultiprocessorCount},
        {&maxSmemBytes, MaxSharedMemoryPerBlockOptIn}})
    ATTN_TRY(query(api.deviceGetAttribute(value, attribute, device)));
  capability = 10 * major + minor;

  char model[256] = {};
  ATTN_TRY(query(api.deviceGetName(model, sizeof(model) - 1, device)));
  description = concat(model, ", sm_", capability);
  info = {name.c_str(),
          description.c_str(),
          {ATTN_MEMORY_CUDA, ordinal},
          processors};
  ATTN_TRY(query(api.driverGetVersion(&version)));
  driverVersion = concat(version / 1000, ".", version % 1000 / 10);
  return {};
}

cuda::Result CudaDriver::loadImage(std::string image, cuda::Module &module,
                                   std::string &log) {
  auto [entry, isNew] = modules.try_emplace(std::move(image));
  if (!isNew) {
    module = entry->second;
    return cuda::success;
  }
  char buffer[4096] = {};
  cuda::JitOption options[] = {cuda::JitOption::ErrorLogBuffer,
                               cuda::JitOption::ErrorLogBufferBytes};
  void *values[] = {buffer, reinterpret_cast<void *>(sizeof(buffer) - 1)};
  cuda::Result result =
      api.moduleLoadData(&module, entry->first.c_str(), 2, options, values);
  log = buffer;
  if (result == cuda::success)
    entry->second = module;
  else
    modules.erase(entry);
  return result;
}

static std::string_view getPtxVersion(std::string_view ptx) {
  constexpr std::string_view directive = ".version ";
  size_t start = ptx.find(directive);
  if (start == ptx.npos)
    return "?";
  ptx.remove_prefix(start + directive.size());
  return ptx.substr(0, ptx.find_first_not_of("0123456789."));
}

Status CudaDriver::loadCode(const KernelT &code, cuda::Module &module) {
  bool hasCubin = !code.binary.empty() &&
                  Target(code.target).getRoute(capability) == Route::Cubin;
  if (!hasCubin && code.ptx.empty())
    return failure(ATTN_NO_KERNEL, "kernel '", code.name,
                   "' has neither PTX nor a cubin for sm_", capability);

  cuda::Result result = cuda::success;
  std::string log;
  if (hasCubin)
    result = loadImage({code.binary.begin(), code.binary.end()}, module, log);
  // A driver older than ptxas refuses the cubin, but may well accept the PTX.
  if (!code.ptx.empty() && (!hasCubin || result != cuda::success))
    result = loadImage(code.ptx, module, log);

  if (result == cuda::errorUnsupportedPtxVersion)
    return failure(ATTN_NO_KERNEL, "kernel '", code.name, "' is PTX ",
                   getPtxVersion(code.ptx),
                   ", which is too new for this driver of CUDA ",
                   driverVersion);
  Status status = api.check(result, concat("load kernel '", code.name, "'"));
  if (status.failed() && !log.empty())
    status.message += "\n" + log;
  return status;
}

Status CudaDriver::load(const KernelT &code, std::unique_ptr<Kernel> &kernel) {
  if (code.smem_bytes > static_cast<uint32_t>(maxSmemBytes))
    return failure(ATTN_NO_KERNEL, "kernel '", code.name, "' needs ",
                   code.smem_bytes, " bytes of shared memory, but ", name,
                   " has ", maxSmemBytes,
                   "; compile it with --smem-budget=", maxSmemBytes);

  std::scoped_lock lock(mutex);
  RelaxedCaptureScope relaxed(api);
  if (!context)
    ATTN_TRY(api.retainContext(ordinal, context));
  cuda::ContextScope scope(api);
  ATTN_TRY(scope.enter(context));

  cuda::Module module = nullptr;
  ATTN_TRY(loadCode(code, module));
  cuda::Function function = nullptr;
  ATTN_TRY(
      api.check(api.moduleGetFunction(&function, module, code.name.c_str()),
                concat("find kernel '", code.name, "' in its code")));
  // Kernels whose code is equal share a function, so the limit only ever rises.
  if (uint32_t &limit = smemLimits[function]; code.smem_bytes > limit) {
    ATTN_TRY(api.check(
        api.funcSetAttribute(function,
                             cuda::FunctionAttribute::MaxDynamicSharedBytes,
                             static_cast<int>(code.smem_bytes)),
        concat("give kernel '", code.name, "' its shared memory")));
    limit = code.smem_bytes;
  }
  kernel =
      std::make_unique<CudaKernel>(api, device, context, function, code,
                                   code.dependent_launch && capability >= 90);
  return {};
}

/// With unified addressing, which CUDA 12 always has, both use one address.
Status CudaDriver::connectAlarm() {
  std::scoped_lock lock(mutex);
  if (alarm != &hostAlarm)
    return {};
  RelaxedCaptureScope relaxed(api);
  cuda::ContextScope scope(api);
  ATTN_TRY(scope.enter(context));
  void *memory = nullptr;
  ATTN_TRY(api.check(
      api.memHostAlloc(&memory, sizeof(hostAlarm), cuda::mappedInAllContexts),
      "allocate pinned memory"));
  alarm = new (memory) std::atomic<int32_t>(0);
  return {};
}

Status CudaDriver::encode(const TensorMap &map, std::byte *encoded) const {
  // A copy only moves bits, so the size of an element is all that matters.
  using enum cuda::TensorMapElement;
  auto element = map.elementBytes == 1   ? U8
                 : map.elementBytes == 2 ? U16
                 : map.elementBytes == 4 ? U32
                                         : U64;
  using enum cuda::TensorMapSwizzle;
  auto swizzle = map.swizzle == 0    ? None
                 : map.swizzle == 32 ? B32
                 : map.swizzle == 64 ? B64
                                     : B128;
  static constexpr uint32_t steps[] = {1, 1, 1, 1, 1};

  cuda::ContextScope scope(api);
  ATTN_TRY(scope.enter(context));
  cuda::TensorMap result{};
  ATTN_TRY(api.check(api.tensorMapEncodeTiled(
                         &result, element, map.sizes.size(), map.address,
                         map.sizes.data(), map.strides.data(), map.box.data(),
                         steps, cuda::TensorMapInterleave::None, swizzle,
                         cuda::TensorMapL2Promotion::B128,
                         cuda::TensorMapFill::Zeros),
                     "encode a tensor map"));
  std::memcpy(encoded, &result, sizeof(result));
  return {};
}

Status attn::runtime::createCudaDriver(int ordinal,
                                       std::unique_ptr<Driver> &driver) {
  const cuda::Api *api = nullptr;
  ATTN_TRY(cuda::Api::get(api));
  auto created = std::make_unique<CudaDriver>(*api, ordinal);
  ATTN_TRY(created->readProperties());
  driver = std::move(created);
  return {};
}
