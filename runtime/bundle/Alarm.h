//===- Alarm.h - What a kernel can report to the host -----------*- C++ -*-===//

#ifndef ATTN_RUNTIME_BUNDLE_ALARM_H
#define ATTN_RUNTIME_BUNDLE_ALARM_H

#include <cstdint>

// The compiler includes this where `attn` must mean `mlir::attn`.
namespace attn_alarm {

/// What kernels store in the device's alarm. Stored bundles hold these numbers.
enum class AlarmCause : uint8_t { RotaryPosition = 1, DecreasingOffsets = 2 };

} // namespace attn_alarm

#endif // ATTN_RUNTIME_BUNDLE_ALARM_H
