//===- Scan.cpp - Prefix sums across the lanes of a warp ------------------===//

#include "Patterns.h"

using namespace mlir;
using namespace mlir::attn;
using attn_tile::ScanOp;

/// Each lane takes this many neighbouring weights.
static constexpr int64_t kPerLane = ScanOp::kMaxCount / kWarpSize;

/// The sum of `value` over the lanes before this one.
static Scalar sumEarlierLanes(ScalarBuilder &b, Scalar value) {
  Scalar lane = ptx::getLane(b), sum = value;
  for (int64_t distance = 1; distance < kWarpSize; distance *= 2)
    sum =
        sum +
        (lane >= distance).select(ptx::shuffleFrom(b, sum, lane - distance), 0);
  return sum - value;
}

void attn::expandScan(ScanOp scan) {
  ScalarBuilder b(scan);
  Scalar count = b.wrap(scan.getCount()).clamp(0, ScanOp::kMaxCount);
  Scalar first = ptx::getLane(b) * kPerLane, own = b.i32(0);
  SmallVector<Scalar> weights;
  for (int64_t element : llvm::seq(kPerLane)) {
    Scalar index = first + element;
    weights.push_back((index < count).select(scan.buildWeight(b, index), 0));
    own = own + weights.back();
  }

  Scalar taken = count;
  if (Value limit = scan.getLimit()) {
    Scalar total = sumEarlierLanes(b, own), fitting = b.i32(0);
    own = b.i32(0);
    for (Scalar weight : weights) {
      total = total + weight;
      fitting = fitting + (total <= limit).select(b.i32(1), 0);
      own = own + (total <= limit).select(weight, 0);
    }
    taken = ptx::sumLanes(b, fitting).min(count);
  }
  scan.replaceAllUsesWith(ValueRange{taken, ptx::sumLanes(b, own)});
  scan.erase();
}
