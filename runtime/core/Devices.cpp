//===- Devices.cpp - Finding devices by name ------------------------------===//

#include "core/Devices.h"

#include <dlfcn.h>

#include <charconv>
#include <map>
#include <mutex>

using namespace attn::runtime;

/// With a final slash, or empty.
static std::string getRuntimeDirectory() {
  Dl_info self{};
  if (!dladdr(reinterpret_cast<void *>(&getRuntimeDirectory), &self))
    return {};
  std::string path = self.dli_fname;
  return path.substr(0, path.rfind('/') + 1);
}

static Status createEmulatorDriver(const std::string &options,
                                   std::unique_ptr<Driver> &driver) {
  std::string path = getRuntimeDirectory() + "libattn_emulator.so";
  void *library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void *symbol = library ? dlsym(library, "attnCreateEmulatorDriver") : nullptr;
  if (!symbol)
    return failure(ATTN_DEVICE_ERROR, "cannot load the emulator: ", dlerror());
  Status status;
  driver.reset(reinterpret_cast<decltype(&attnCreateEmulatorDriver)>(symbol)(
      options.c_str(), &status));
  return status;
}

static Status createDriver(std::string_view name,
                           std::unique_ptr<Driver> &driver) {
  if (name == "cpu")
    return createCpuDriver(driver);

  size_t colon = name.find(':');
  std::string_view kind = name.substr(0, colon);
  std::string_view detail = colon == name.npos ? "" : name.substr(colon + 1);
  if (kind == "emulator")
    return createEmulatorDriver(std::string(detail), driver);

  int ordinal = 0;
  auto [end, error] = std::from_chars(detail.begin(), detail.end(), ordinal);
  if (kind == "cuda" && error == std::errc() && end == detail.end())
    return createCudaDriver(ordinal, driver);
  return failure(ATTN_INVALID_ARGUMENT, "unknown device '", name,
                 "': expected 'cpu', 'cuda', 'cuda:N' or 'emulator'");
}

Status attn::runtime::findDevice(std::string_view name, Driver *&driver) {
  // Never destroyed: other threads may still be calling while the process ends.
  static auto &devices =
      *new std::map<std::string, std::unique_ptr<Driver>, std::less<>>;
  static std::mutex mutex;
  std::scoped_lock lock(mutex);

  if (name == "cuda")
    name = "cuda:0";
  auto found = devices.find(name);
  if (found == devices.end()) {
    std::unique_ptr<Driver> created;
    ATTN_TRY(createDriver(name, created));
    found = devices.emplace(name, std::move(created)).first;
  }
  driver = found->second.get();
  return {};
}

const std::vector<Driver *> &attn::runtime::listDevices() {
  static const auto &present = *new std::vector([] {
    std::vector<Driver *> devices;
    Driver *device = nullptr;
    while (!findDevice(concat("cuda:", devices.size()), device).failed())
      devices.push_back(device);
    for (const char *name : {"cpu", "emulator"})
      if (!findDevice(name, device).failed())
        devices.push_back(device);
    return devices;
  }());
  return present;
}
