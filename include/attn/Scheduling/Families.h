//===- Families.h - The schedules worth trying for an op --------*- C++ -*-===//

#ifndef ATTN_SCHEDULING_FAMILIES_H
#define ATTN_SCHEDULING_FAMILIES_H

#include "attn/Scheduling/Traits.h"

namespace mlir::attn {

/// Of a thread's 255 registers, those that tiles may take.
constexpr int64_t kTileRegisters = 200;

/// The most columns that one warp accumulates without help.
constexpr int64_t kWidestAccumulator = 256;

/// Builds the host's test of a call's shapes.
using Condition = Scalar (*)(ScalarBuilder &, AttentionOpInterface);

struct Candidate {
  /// Only orders the candidates of one family.
  double cost = 0;
  Schedule schedule;
  /// The calls that the schedule suits; null for all.
  Condition condition = nullptr;
  /// Those calls have too few keys for partitions.
  bool staysWhole = false;
};
using Candidates = SmallVector<Candidate, 0>;

/// One way to lay attention out on a GPU.
struct Family {
  /// May propose what is illegal or would spill, and leaves the fields that all
  /// families share, such as `splits`, to `rankGpuCandidates`.
  Candidates (*propose)(const Traits &);

  /// The schedules to which the rest applies.
  MmaKind mma;
  /// A warp's rows are a multiple of this.
  int64_t productRows;
  /// What a row keeps in registers beside its accumulator, its scores and its
  /// query, in columns of f32.
  int64_t (*countExtraColumns)(const Schedule &) = nullptr;
  std::string (*findObstacle)(const Traits &, const Chip &,
                              const Schedule &) = nullptr;
};

extern const Family kStreaming, kWarpgroups, kCooperative;
/// All that an earlier family proposes ranks first.
constexpr std::array kFamilies = {&kStreaming, &kWarpgroups, &kCooperative};

/// Legal schedules for `op` on a GPU, the most promising first. They are
/// expected to fit the registers; nothing here knows if they fit shared memory.
Candidates rankGpuCandidates(const Traits &op, const Chip &chip);

/// Why a GPU cannot run `op` by `schedule`; empty if it can.
std::string findObstacle(const Traits &op, const Chip &chip,
                         const Schedule &schedule);

Schedule getCpuSchedule(AttentionOpInterface op);

/// The most queries with which a sequence of a mixed batch streams its keys, as
/// a decode does; and the same in a batch that has no longer sequence.
int64_t getShortTokens(const Traits &op);
int64_t getDraftTokens(const Traits &op, const Chip &chip);

/// The most keys of a decode that does better among the prompts; or -1.
Scalar getOverlappedKeys(ScalarBuilder &b, AttentionOpInterface op,
                         const Chip &chip);

} // namespace mlir::attn

#endif // ATTN_SCHEDULING_FAMILIES_H
