//===- Devices.h - Finding devices by name ----------------------*- C++ -*-===//

#ifndef ATTN_RUNTIME_CORE_DEVICES_H
#define ATTN_RUNTIME_CORE_DEVICES_H

#include "driver/Driver.h"

#include <vector>

namespace attn::runtime {

/// A device is opened on first use, and kept until the process ends.
Status findDevice(std::string_view name, Driver *&driver);

/// The devices present, fastest first.
const std::vector<Driver *> &listDevices();

} // namespace attn::runtime

#endif // ATTN_RUNTIME_CORE_DEVICES_H
