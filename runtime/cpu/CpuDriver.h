//===- CpuDriver.h - Running kernels on the host ----------------*- C++ -*-===//

#ifndef ATTN_RUNTIME_CPU_CPUDRIVER_H
#define ATTN_RUNTIME_CPU_CPUDRIVER_H

#include "driver/Driver.h"

namespace attn::runtime {

/// The driver uses a thread for each CPU that the process may run on, or as
/// many as $ATTN_NUM_THREADS says.
Status createCpuDriver(std::unique_ptr<Driver> &driver);

} // namespace attn::runtime

#endif // ATTN_RUNTIME_CPU_CPUDRIVER_H
