//===- StridedFetches.cpp - A table's elements for a row at once ----------===//
//
// The index of a bias, a table or a stored mask mostly moves evenly along a
// row. If it does so between a thread's first and last column, and both are in
// bounds, its fetches need no test, and one address serves them all. Other
// tiles, as at the table's ends, take the usual way.
//
//===----------------------------------------------------------------------===//

#include "MapBuilder.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::attn;
using attn_tile::FetchOp;

/// With fewer columns, the test costs as much as it saves.
static constexpr size_t kFewestColumns = 8;
/// Keeps a row's whole change far inside 32 bits.
static constexpr int64_t kSteepestSlope = 1 << 12;

namespace {
/// By how much each integer of the region may grow from a column to the next.
class Slopes {
public:
  explicit Slopes(MapBuilder &map) : map(map) {
    slopes[map.body->getArguments().back()] = 1;
    for (Operation &op : map.body->without_terminator())
      if (std::optional<int64_t> slope = find(&op);
          slope && std::abs(*slope) <= kSteepestSlope)
        slopes[op.getResult(0)] = *slope;
  }

  std::optional<int64_t> get(Value value) const {
    if (map.dependsOnInputs(value))
      return std::nullopt;
    if (!map.dependsOnColumn(value))
      return 0;
    auto found = slopes.find(value);
    return found == slopes.end() ? std::nullopt : std::optional(found->second);
  }

private:
  /// A comparison gets 0: it has to be the same all along.
  std::optional<int64_t> find(Operation *op) const {
    using namespace arith;
    SmallVector<int64_t, 3> of;
    for (Value operand : op->getOperands()) {
      std::optional<int64_t> slope = get(operand);
      if (!slope)
        return std::nullopt;
      of.push_back(*slope);
    }
    auto provided = [](bool holds, int64_t slope) {
      return holds ? std::optional(slope) : std::nullopt;
    };
    auto isWide = [](Value value) {
      return value.getType().isIndex() || value.getType().isInteger(32) ||
             value.getType().isInteger(64);
    };
    return TypeSwitch<Operation *, std::optional<int64_t>>(op)
        .Case([&](AddIOp) { return of[0] + of[1]; })
        .Case([&](SubIOp) { return of[0] - of[1]; })
        .Case([&](MulIOp product) {
          std::optional<int64_t> factor = getConstantIntValue(product.getRhs());
          return provided(factor && llvm::isInt<32>(*factor),
                          of[0] * static_cast<int32_t>(factor.value_or(0)));
        })
        .Case<ExtSIOp, TruncIOp, IndexCastOp>([&](auto cast) {
          return provided(isWide(cast.getIn()) && isWide(cast), of[0]);
        })
        .Case<MinSIOp, MaxSIOp>(
            [&](auto) { return provided(of[1] == 0, of[0]); })
        .Case([&](CmpIOp compare) {
          using enum CmpIPredicate;
          return provided(
              llvm::is_contained({slt, sle, sgt, sge}, compare.getPredicate()),
              0);
        })
        .Case([&](SelectOp) { return provided(of[1] == of[2], of[1]); })
        .Default(std::nullopt);
  }

  MapBuilder &map;
  DenseMap<Value, int64_t> slopes;
};

/// One of a thread's rows, at its two ends.
class RowEnds {
public:
  RowEnds(MapBuilder &map, const Slopes &slopes, Position row)
      : map(map), b(map.b), slopes(slopes), row(row) {}

  Scalar getFirst(Value value) {
    return b.wrap(map.build(value, row, map.columns.front(), first));
  }
  Scalar getLast(Value value) {
    return b.wrap(map.build(value, row, map.columns.back(), last));
  }

  /// Whether `value` has its slope all along the row, and does not wrap.
  Scalar isEven(Value value) {
    Operation *op = value.getDefiningOp();
    if (!op || !map.dependsOnColumn(value))
      return b.i1(true);
    if (Scalar known = even.lookup(value))
      return known;
    Scalar holds = b.i1(true);
    if (auto select = dyn_cast<arith::SelectOp>(op)) {
      Scalar yes = isEven(select.getTrueValue()),
             no = isEven(select.getFalseValue());
      holds = isEven(select.getCondition());
      holds = holds & getFirst(select.getCondition()).select(yes, no);
    } else {
      for (Value operand : op->getOperands())
        holds = holds & isEven(operand);
    }
    Scalar start = getFirst(value), end = getLast(value);
    int64_t change = *slopes.get(value) * map.columns.back().offset;
    holds = holds & end.equals(start + change);
    if (change != 0)
      holds = holds & (change > 0 ? end > start : end < start);
    return even[value] = holds;
  }

private:
  MapBuilder &map;
  ThreadBuilder &b;
  const Slopes &slopes;
  Position row;
  IRMapping first, last;
  DenseMap<Value, Scalar> even;
};

/// Where a row's first element is, and the bytes to that of the next column.
struct Run {
  Scalar address, step;
};
} // namespace

std::optional<Values> attn::buildWithStridedFetches(MapBuilder &map) {
  Slopes slopes(map);
  auto fetches =
      llvm::filter_to_vector(map.body->getOps<FetchOp>(), [&](FetchOp fetch) {
        return map.dependsOnColumn(fetch) && !fetch.getStale() &&
               fetch.getType().getIntOrFloatBitWidth() >= 8 &&
               llvm::all_of(fetch.getIndices(),
                            [&](Value i) { return slopes.get(i).has_value(); });
      });
  if (fetches.empty() || map.columns.size() < kFewestColumns)
    return std::nullopt;

  ThreadBuilder &b = map.b;
  Scalar areInside = b.i1(true);
  DenseMap<std::pair<Operation *, int64_t>, Run> runs;
  for (auto [number, row] : llvm::enumerate(map.rows)) {
    RowEnds ends(map, slopes, row);
    for (FetchOp fetch : fetches) {
      Value table = fetch.getMemref();
      Run run{b.frame.getAddress(b, table), b.i64(0)};
      for (auto [dimension, index] : llvm::enumerate(fetch.getIndices())) {
        Scalar size = b.frame.getSize(b, table, dimension).toI32();
        Scalar stride = b.frame.getStride(b, table, dimension);
        int64_t slope = *slopes.get(index);
        // The usual stride makes each address an immediate offset.
        if (slope != 0 && dimension + 1 == fetch.getIndices().size()) {
          Scalar unit = b.i64(countBytes(1, fetch.getType()));
          areInside = areInside & stride.equals(unit);
          stride = unit;
        }
        areInside = areInside & ends.isEven(index);
        for (Scalar end : {ends.getFirst(index), ends.getLast(index)})
          areInside = areInside & end.below(size);
        run.address = run.address + ends.getFirst(index).zeroExtend() * stride;
        run.step = run.step + stride * slope;
      }
      runs[{fetch, number}] = run;
    }
  }

  auto readRuns = [&](int64_t row, int64_t column, IRMapping &known) {
    for (FetchOp fetch : fetches) {
      auto [address, step] = runs.at({fetch, row});
      known.map(fetch.getResult(),
                ptx::loadElement(b, address + step * map.columns[column].offset,
                                 fetch.getType()));
    }
  };
  // Whatever of this rare way left the loop would hold registers all the time.
  auto checkEach = [&] {
    MapBuilder opaque = map;
    for (SmallVector<Position> *axis : {&opaque.rows, &opaque.columns}) {
      Scalar base = b.wrap(ptx::pin(b, axis->front().base).front());
      for (Position &position : *axis)
        position.base = base;
    }
    return opaque.buildAll();
  };
  return llvm::to_vector_of<Value>(
      b.choose(ptx::voteAny(b, ~areInside), checkEach,
               [&] { return map.buildAll(readRuns); }));
}
