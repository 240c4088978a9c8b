//===- Devices.h - Finding devices by name ----------------------*- C++ -*-===//

#ifndef ATTN_RUNTIME_CORE_DEVICES_H
#define ATTN_RUNTIME_CORE_DEVICES_H

#include "driver/Driver.h"

#include <vector>

namespace attn::runtime {

/// Opened on first use, and kept until the process ends.
struct Device {
  std::unique_ptr<Driver> driver;
  attn_device_info info;
};

Status findDevice(std::string_view name, const Device *&device);

/// The devices present, fastest first.
const std::vector<const Device *> &listDevices();

} // namespace attn::runtime

#endif // ATTN_RUNTIME_CORE_DEVICES_H
