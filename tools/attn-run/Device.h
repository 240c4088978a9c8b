//===- Device.h - Memory and clocks, on the host or on a GPU ----*- C++ -*-===//

#ifndef ATTN_TOOLS_RUN_DEVICE_H
#define ATTN_TOOLS_RUN_DEVICE_H

#include "Tensor.h"
#include "attn/runtime.h"

namespace mlir::attn::run {

/// What the runtime leaves to its caller.
class Device {
public:
  /// Enqueues one call on a stream.
  using Launch = function_ref<Error(void *stream)>;

  static Expected<std::unique_ptr<Device>> open(const attn_device_info &info);
  virtual ~Device() = default;

  /// The address at which kernels see `bytes`, until the device is destroyed.
  virtual Expected<void *> upload(MutableArrayRef<char> bytes) = 0;
  /// Brings back what kernels have written at `address`.
  virtual Error download(void *address, MutableArrayRef<char> bytes) = 0;

  /// Returns when the call is done.
  virtual Error run(Launch launch) = 0;
  /// The median time of a call, in seconds, with warm caches.
  virtual Expected<double> time(Launch launch) = 0;
};

} // namespace mlir::attn::run

#endif // ATTN_TOOLS_RUN_DEVICE_H
