//===- Scan.cpp - Prefix sums across the lanes of a warp ------------------===//
//
// The weights come in rounds, one for each lane. Every block of a grid may read
// the same few lines for them, and this way asks for each only once.
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::attn;
using attn_tile::ScanOp;

/// The sum of `value` over this lane and those before it.
static Scalar sumUpToLane(ScalarBuilder &b, Scalar value) {
  Scalar lane = ptx::getLane(b), sum = value;
  for (int64_t distance = 1; distance < kWarpSize; distance *= 2)
    sum =
        sum +
        (lane >= distance).select(ptx::shuffleFrom(b, sum, lane - distance), 0);
  return sum;
}

/// Fewer are needed if the count is a constant, or a minimum with one.
static int64_t countRounds(ScanOp scan) {
  APInt bound;
  int64_t most = ScanOp::kMaxCount;
  if (matchPattern(scan.getCount(), m_ConstantInt(&bound)) ||
      matchPattern(
          scan.getCount(),
          m_Op<arith::MinSIOp>(matchers::m_Any(), m_ConstantInt(&bound))))
    most = std::clamp<int64_t>(bound.getSExtValue(), 1, most);
  return llvm::divideCeilSigned(most, kWarpSize);
}

/// How many of the weights sum to at most `limit`, and that sum.
static std::pair<Scalar, Scalar>
takeWithin(ScalarBuilder &b, ArrayRef<Scalar> rounds, Value limit) {
  // Whole rounds first, and then the lanes of the next.
  Scalar taken = b.i32(0), sum = taken, total = taken, next = rounds.front();
  for (auto [round, after] : llvm::zip(rounds, rounds.drop_front())) {
    total = total + ptx::sumLanes(b, round);
    Scalar fits = total <= limit;
    taken = fits.select(taken + kWarpSize, taken);
    sum = fits.select(total, sum);
    next = fits.select(after, next);
  }
  Scalar fits = sum + sumUpToLane(b, next) <= limit;
  taken = taken + ptx::sumLanes(b, fits.select(b.i32(1), 0));
  return {taken, sum + ptx::sumLanes(b, fits.select(next, 0))};
}

void attn::expandScan(ScanOp scan) {
  ScalarBuilder b(scan);
  Scalar count = b.wrap(scan.getCount()).clamp(0, ScanOp::kMaxCount);
  Scalar own = b.i32(0);
  SmallVector<Scalar> rounds;
  for (int64_t round : llvm::seq(countRounds(scan))) {
    Scalar index = ptx::getLane(b) + round * kWarpSize;
    rounds.push_back((index < count).select(scan.buildWeight(b, index), 0));
    own = own + rounds.back();
  }
  auto [taken, sum] = scan.getLimit() ? takeWithin(b, rounds, scan.getLimit())
                                      : std::pair(count, ptx::sumLanes(b, own));
  scan.replaceAllUsesWith(ValueRange{taken.min(count), sum});
  scan.erase();
}
