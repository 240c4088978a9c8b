//===- Driver.h - What the runtime needs from a device ----------*- C++ -*-===//
//
// The runtime checks arguments, picks a variant and packs parameter blocks; a
// driver only loads kernels and launches them. This interface is internal.
// Drivers in libraries of their own must not let an exception cross it.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_RUNTIME_DRIVER_DRIVER_H
#define ATTN_RUNTIME_DRIVER_DRIVER_H

#include "bundle_generated.h"
#include "driver/Status.h"

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace attn::runtime {

/// The bytes from a buffer's first element to the end of its last.
struct Extent {
  /// The argument's name, or "workspace".
  std::string_view name;
  uintptr_t address = 0;
  /// 0 for an empty buffer.
  size_t bytes = 0;
  bool writable = false;
};

/// A bundle's tensor map, with the values of one call. No size is 0.
struct TensorMap {
  uint32_t elementBytes = 0;
  uint64_t address = 0;
  std::span<const uint64_t> sizes;
  std::span<const uint64_t> strides;
  std::span<const uint32_t> box;
  uint32_t swizzle = 0;
};

struct Launch {
  /// Thread blocks along x, or work items; at least 1.
  uint32_t blocks = 0;
  /// The parameter block, aligned to 64.
  std::span<const std::byte> parameters;
  /// All the memory that the kernel may touch.
  std::span<const Extent> extents;
  void *stream = nullptr;
  /// Whether another launch of the same call comes before it.
  bool follows = false;
};

class Kernel {
public:
  virtual ~Kernel() = default;

  /// May be called from several threads at once.
  virtual Status launch(const Launch &launch) const = 0;
};

/// Drives one device, and outlives the kernels that it loads.
class Driver {
public:
  virtual ~Driver() = default;

  const attn_device_info &getInfo() const { return info; }

  /// How well code for `target` suits the device, higher being better; nothing
  /// if it cannot run there.
  virtual std::optional<int> rateTarget(std::string_view target) const = 0;

  /// May be called from several threads at once. `code` outlives `kernel`.
  virtual Status load(const bundle::KernelT &code,
                      std::unique_ptr<Kernel> &kernel) = 0;

  /// Writes the 128 bytes that stand for `map` in a parameter block. Called
  /// only after a `load`, perhaps from several threads at once.
  virtual Status encode(const TensorMap &map, std::byte *encoded) const {
    return failure(ATTN_NO_KERNEL, info.name, " has no tensor maps");
  }

  /// Moves the alarm to where kernels can write it. Called after a `load`.
  virtual Status connectAlarm() { return {}; }
  std::atomic<int32_t> &getAlarm() const { return *alarm; }

protected:
  /// Its strings live as long as the driver.
  attn_device_info info{};
  std::atomic<int32_t> hostAlarm = 0;
  std::atomic<std::atomic<int32_t> *> alarm = &hostAlarm;
};

/// The driver uses a thread for each CPU that the process may run on, or as
/// many as $ATTN_NUM_THREADS says.
Status createCpuDriver(std::unique_ptr<Driver> &driver);

/// Makes no context until the driver loads a kernel.
Status createCudaDriver(int ordinal, std::unique_ptr<Driver> &driver);

} // namespace attn::runtime

/// Defined by libattn_emulator.so, which the runtime looks for beside itself.
/// Device "emulator:TEXT" passes TEXT as `options`, and plain "emulator" an
/// empty string; the runtime keeps one driver for each distinct text. Returns
/// a driver made with `new`, or null with the cause in `status`.
extern "C" ATTN_API attn::runtime::Driver *
attnCreateEmulatorDriver(const char *options, attn::runtime::Status *status);

#endif // ATTN_RUNTIME_DRIVER_DRIVER_H
