//===- Streaming.cpp - Few rows: each warp streams its own keys -----------===//

#include "attn/Scheduling/Families.h"

#include <cmath>

using namespace mlir;
using namespace mlir::attn;

/// The rows of the smallest product, and the most that a warp holds.
static constexpr int64_t kProductRows = 8, kMostRows = 32;

/// What a warp holds at no great cost to its rate.
static constexpr int64_t kDraftRows = 16, kDraftDim = 128;

/// What a block keeps in flight. 64 KiB on each SM saturate an H100's memory,
/// and at the end of a launch not every SM has a block.
static constexpr double kSaturatingBytes = 80 * 1024;

/// Smaller keys take more instructions a byte, so they need more blocks on an
/// SM rather than deeper rings.
static constexpr int64_t kSmallKeyBytes = 256;
static constexpr double kSmallBlockBytes = 32 * 1024;
static constexpr double kEightWarpBytes = 64 * 1024;

/// The largest cluster that every GPU with clusters can run. It suits a head of
/// a sequence of more than so many bytes, and up to so many keys.
static constexpr int64_t kClusterBlocks = 8;
static constexpr int64_t kFewestClusterBytes = 64 << 10,
                         kMostClusterKeys = 1024;

/// More than any misfit.
static constexpr double kSideBySideGain = 64;

/// Instructions bound a cache of 4 bits, so an SM needs more warps to choose
/// from. Sixteen would leave each too few registers.
static constexpr int64_t kNibbleWarps = 12;

static bool wantsMoreWarps(const Traits &op) {
  return op.cacheBits == 4 && op.rows <= kProductRows &&
         std::max(op.keyDim, op.valueDim) <= kDraftDim;
}

/// How far so many keys in flight are from the `wanted` bytes.
static double getMisfit(const Traits &op, int64_t keys, double wanted) {
  return std::abs(
      std::log2(static_cast<double>(keys * op.bytesPerKey) / wanted));
}

static double getCost(const Traits &op, int64_t warps, int64_t keys,
                      int64_t depth) {
  int64_t inFlight = warps * depth * keys;
  // More warps and fewer steps make up for the instructions that widen.
  if (op.hasBytes)
    return getMisfit(op, inFlight, kEightWarpBytes) + (warps == 8 ? 0 : 0.25) +
           (keys == 32 ? 0 : 0.1);
  double wanted =
      op.bytesPerKey > kSmallKeyBytes ? kSaturatingBytes : kSmallBlockBytes;
  return getMisfit(op, inFlight, wanted) + (warps == 4 ? 0 : 0.25);
}

/// Whether a call has a cluster for each head of each sequence, and ends before
/// more SMs would repay a merge through global memory.
static Scalar suitsClusters(ScalarBuilder &b, AttentionOpInterface op) {
  Scalar blocks =
      op.countSequences(b) * (op.getHeads() / op.getGroup() * kClusterBlocks);
  Scalar reach = getReach(b, op);
  // Not all SMs can be part of a cluster.
  Scalar fits = blocks * 8 <= countProcessors(b) * 7;
  fits = fits & (reach > kFewestClusterBytes / getBytesPerKey(op));
  return fits & (reach <= kMostClusterKeys);
}

static Candidates propose(const Traits &op) {
  // Warps cannot divide the columns of f32, so a wide head allows only one
  // product's rows, however many there are.
  if (op.isF32 && std::max(op.keyDim, op.valueDim) > kWidestAccumulator)
    return {{0, {.tile = {kProductRows, 16}, .mma = MmaKind::Swapped}}};
  if (op.mostRows > kMostRows || op.valueDim > kWidestAccumulator)
    return {};
  Candidates candidates;
  auto add = [&](int64_t items, int64_t warps, int64_t keys, int64_t depth,
                 double cost, int64_t occupancy = 0) {
    int64_t rows = llvm::divideCeilSigned(op.rows, kProductRows) * kProductRows;
    candidates.push_back({cost,
                          {.tile = {rows, keys},
                           .kvWarps = warps,
                           .mma = MmaKind::Swapped,
                           .query = Residence::Registers,
                           .depth = depth,
                           .load = LoadKind::Streaming,
                           .rescale = Rescale::Lazy,
                           .occupancy = occupancy,
                           .items = items}});
  };
  for (int64_t warps : {4, 8, 2, 1})
    for (int64_t keys : {16, 32})
      for (int64_t depth : {1, 2, 3, 4})
        // Small blocks with nothing to do pass fastest.
        add(/*items=*/1, warps, keys, depth,
            getCost(op, warps, keys, depth) +
                (op.isRare ? 4 * warps * depth : 0));
  if (op.rows <= kProductRows && !op.isInvariant && !op.isPartial &&
      !op.isRare && !op.isIndexed) {
    // With a step or two for each warp, the less code the better.
    add(/*items=*/1, /*warps=*/4, /*keys=*/16,
        /*depth=*/op.bytesPerKey > 2 * kSmallKeyBytes ? 1 : 2,
        -2 * kSideBySideGain);
    auto &[cost, schedule, condition, staysWhole] = candidates.back();
    staysWhole = true;
    schedule.rescale = Rescale::Always;
    schedule.cluster = kClusterBlocks;
    condition = suitsClusters;
  }
  if (op.bytesPerKey > kSmallKeyBytes || op.isRare)
    return candidates;

  // Of small heads, a block of 8 warps takes several side by side.
  for (int64_t items : {4, 2})
    for (int64_t keys : {32, 16})
      for (int64_t depth : {1, 2})
        if (op.kvHeads % items == 0) {
          double cost = getMisfit(op, 8 * depth * keys, kEightWarpBytes) -
                        kSideBySideGain;
          // Left alone, ptxas may take too many registers for two blocks.
          if (op.cacheBits == 16 && op.rows <= kProductRows)
            add(items, 8 / items, keys, depth, cost, /*occupancy=*/2);
          add(items, 8 / items, keys, depth, cost);
          if (wantsMoreWarps(op) && keys == 32)
            add(items, kNibbleWarps / items, keys, depth,
                -kSideBySideGain - static_cast<double>(depth));
        }
  return candidates;
}

const Family attn::kStreaming = {propose, MmaKind::Swapped, kProductRows};

int64_t attn::getShortTokens(const Traits &op) {
  return std::max<int64_t>(kProductRows / op.group, 1);
}

int64_t attn::getDraftTokens(const Traits &op, const Chip &chip) {
  bool holdsMore =
      !chip.isCpu() && std::max(op.keyDim, op.valueDim) <= kDraftDim;
  return std::max(holdsMore ? kDraftRows / op.group : 0, getShortTokens(op));
}
