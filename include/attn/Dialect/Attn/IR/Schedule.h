//===- Schedule.h - The fields of #attn.schedule as plain data --*- C++ -*-===//

#ifndef ATTN_DIALECT_ATTN_IR_SCHEDULE_H
#define ATTN_DIALECT_ATTN_IR_SCHEDULE_H

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/DialectImplementation.h"

#include "attn/Dialect/Attn/IR/AttnEnums.h.inc"

namespace mlir::attn {

constexpr int64_t kWarpSize = 32;
/// The warps that issue a wgmma together.
constexpr int64_t kWarpgroup = 4;

/// `splits = auto`.
constexpr int64_t kAutoSplits = 0;

struct TileShape {
  int64_t rows = 0;
  int64_t columns = 0;

  bool operator==(const TileShape &) const = default;
};

// NOLINTNEXTLINE(readability-identifier-naming): found by llvm::hash_combine.
inline llvm::hash_code hash_value(TileShape tile) {
  return llvm::hash_combine(tile.rows, tile.columns);
}

/// For code that builds or edits a schedule; ScheduleAttr documents the fields.
struct Schedule {
  TileShape tile;
  int64_t rowWarps = 1;
  int64_t kvWarps = 1;
  int64_t colWarps = 1;
  MmaKind mma = MmaKind::Sync;
  bool fp8Scores = false;
  Residence query = Residence::Shared;
  int64_t depth = 1;
  int64_t queryDepth = 1;
  LoadKind load = LoadKind::Async;
  int64_t widen = 0;
  Rescale rescale = Rescale::Always;
  bool backward = false;
  bool overlap = false;
  int64_t early = 0;
  bool pingPong = false;
  bool shareScores = false;
  bool persistent = false;
  int64_t section = 0;
  int64_t splits = 1;
  MergeKind merge = MergeKind::Auto;
  int64_t prefetch = 0;
  int64_t ahead = 0;
  int64_t occupancy = 0;
  int64_t items = 1;
  int64_t cluster = 1;

  /// Whether warps of their own load for those that compute.
  bool hasRoles() const {
    return load == LoadKind::Tma || load == LoadKind::Gather;
  }
};

} // namespace mlir::attn

#endif // ATTN_DIALECT_ATTN_IR_SCHEDULE_H
