//===- KernelBuilder.h - Builds a kernel and its launch ---------*- C++ -*-===//

#ifndef ATTN_LIB_CONVERSION_ATTNTOTILE_COMMON_KERNELBUILDER_H
#define ATTN_LIB_CONVERSION_ATTNTOTILE_COMMON_KERNELBUILDER_H

#include "Alarm.h"
#include "attn/Dialect/Tile/IR/TileBuilder.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::attn {

using attn_alarm::AlarmCause;
using attn_tile::Access;
using attn_tile::Elements;
using attn_tile::TileBuilder;

/// Builds a kernel and its launch in place of an op. The kernel's code may use
/// the host's values freely; `launch` turns them into arguments.
class KernelBuilder {
public:
  /// A kernel that only serves the op's own names its `job`.
  KernelBuilder(Operation *op, ScheduleAttr schedule, StringRef job = "");

  /// Builds before the launch, on indices.
  ScalarBuilder host;
  /// Builds one work item, on i32.
  TileBuilder device;

  Scalar getItem() { return device.wrap(work.getItem()); }
  /// Gives the items rounds, and returns the number of the current one.
  Scalar addRounds();
  /// Builds, at the end of a round, whether the item needs another.
  void repeatIf(function_ref<Value()> again);
  /// Moves `device` to before the items.
  void enterPrologue() { device.setInsertionPoint(work); }
  /// An index of the host's, as the kernel sees it.
  Scalar pass(Scalar index) { return device.wrap(index.toI32()); }

  /// Refuses calls in which that extent of `buffer`, if there is a buffer, is
  /// not `expected`, which the message explains as `reason`.
  void requireExtent(Value buffer, int64_t dimension, Value expected,
                     const Twine &reason);
  void require(Value condition, const Twine &message, ValueRange details = {});
  /// Makes a later call fail if the kernel finds that `condition` holds.
  void raiseAlarmIf(Value condition, AlarmCause cause);

  /// None of the items runs if the device finds a word in `unless` that is not
  /// 0.
  attn_tile::LaunchOp launch(Scalar items, Value unless = {});

private:
  attn_tile::KernelOp kernel;
  attn_tile::ForWorkOp work;
};

/// Each part of a kernel has had the host compute what it needs. Passing equal
/// values once lets the kernel share all that follows from them, too.
void mergeEqualArguments(ModuleOp module);

/// A buffer in the workspace, which messages call `name`.
Value allocateWorkspace(ScalarBuilder &host, MemRefType type,
                        ValueRange extents, const Twine &name);

/// Adjacent rows of a buffer.
struct Span {
  Scalar first, count;
  /// Of a fetched span: whether it needed no clamping.
  Scalar isValid = {};
};

/// The rows from `first` up to `end`, of those below `limit`.
Span clampSpan(Scalar first, Scalar end, Scalar limit);

/// `starts[number] : starts[number + 1]`, clamped to the host's `rows`.
Span fetchSpan(KernelBuilder &kernel, Value starts, Scalar rows, Scalar number);

/// The last number below `count` for which `holds` does, or else 0, by a binary
/// search. It must hold for no number after one for which it does not.
Scalar findLast(ScalarBuilder &b, Scalar count,
                function_ref<Scalar(Scalar)> holds);

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_ATTNTOTILE_COMMON_KERNELBUILDER_H
