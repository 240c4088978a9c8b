//===- Merge.cpp - The tile program of attn.merge -------------------------===//
//
// A unit of work is some columns of some heads of one token. It takes a few
// partitions at a step, with all its loads in flight at once:
//
//  - With one head, the rows of its tiles are partitions. Each row gathers
//    every so-manieth one, and at the end the rows are combined.
//  - With several, the rows are the heads. That suits few partitions.
//
// A wide merge chooses the shape of its units for each sequence.
//
//===----------------------------------------------------------------------===//

#include "Attention.h"
#include "Results.h"
#include "Split.h"
#include "attn/Analysis/WorkDivision.h"
#include "attn/Scheduling/Splits.h"

using namespace mlir;
using namespace mlir::attn;

/// The items of a wide merge that an SM runs at once. Each needs a
/// microsecond to find its sequence, so a second wave would cost that again.
static constexpr int64_t kWideItems = 16;

/// A sequence with this many partitions has an item for each of its heads.
static constexpr int64_t kSpreadPartitions = 4;

namespace {
/// Partial results as loaded, so that several can be in flight at once.
struct Parts {
  Value values, logarithm, sum, present;

  SoftmaxState getState(TileBuilder &b) const {
    return SoftmaxState::fromResults(b, values, logarithm, sum, present);
  }
};

class MergeTiler {
public:
  /// The shapes are for ever more partitions.
  MergeTiler(MergeOp op, ArrayRef<UnitShape> shapes)
      : op(op), shapes(shapes), heads(op.getParts().getType().getDimSize(1)),
        dim(op.getParts().getType().getDimSize(3)),
        kernel(op, getSchedule(op, shapes)), b(kernel.device) {}

  void build() {
    kernel.requireExtent(op.getSinks(), 0, kernel.host.index(heads),
                         "the number of query heads");
    Scalar items = op.getSplit() ? enterSequence() : enterToken();
    for (const UnitShape &shape : shapes.drop_back())
      b.enterElse(partitions <= shape.most, [&] { merge(enterUnits(shape)); });
    merge(enterUnits(shapes.back()));
    kernel.launch(items);
  }

private:
  struct Unit {
    UnitShape shape;
    /// Counts from the first of the item's tokens.
    Scalar token;
    Scalar head, column;
  };

  static ScheduleAttr getSchedule(MergeOp op, ArrayRef<UnitShape> shapes) {
    UnitShape usual = *llvm::find_if(
        shapes, [](const UnitShape &shape) { return shape.heads == 1; });
    return ScheduleAttr::get(op.getContext(),
                             Schedule{{usual.partitions, usual.columns}});
  }

  /// Of one token.
  int64_t countUnits(const UnitShape &shape) const {
    return llvm::divideCeilSigned(heads, shape.heads) * (dim / shape.columns);
  }

  /// The same for the shape that suits `count` partitions, in `count`'s type.
  Scalar countUnits(ScalarBuilder &at, Scalar count) const {
    Scalar units = at.index(countUnits(shapes.back())).to(count.getType());
    for (const UnitShape &shape : llvm::reverse(shapes.drop_back()))
      units = (count > shape.most).select(units, countUnits(shape));
    return units;
  }

  /// These two find the item's partial results, and go on under the condition
  /// that it has any. They return the number of items.
  Scalar enterToken() {
    ScalarBuilder &host = kernel.host;
    Scalar rows = host.dim(op.getParts(), 0),
           parts = host.dim(op.getParts(), 2);
    requireShapes(rows, parts);
    Scalar units = countUnits(host, parts);
    Scalar perToken = kernel.pass(units);
    worker = kernel.getItem() % perToken;
    firstToken = kernel.getItem() / perToken;
    queries = {firstToken, b.i32(1)};
    firstPart = b.i32(0);
    partitions = kernel.pass(parts);
    if (Value starts = op.getStarts()) {
      Scalar begin = b.fetch(starts, b.i32(0));
      Scalar end = b.fetch(starts, kernel.pass(host.dim(starts, 0) - 1));
      Scalar isOwned = firstToken >= begin;
      b.enterIf(isOwned & (firstToken < end));
    }
    return rows * units;
  }

  Scalar enterSequence() {
    auto dealt = op.getSplit().getDefiningOp<SplitOp>();
    Split split(kernel, dealt);
    auto tokens = static_cast<int64_t>(dealt.getTokens());
    auto [place, items] = op.getWide() ? workForPart(split, tokens)
                                       : workForSequence(split, tokens);
    queries = split.getQueries(place.sequence);
    firstToken = b.i32(0);
    firstPart = place.firstPart;
    partitions = place.partitions;
    Scalar exists = partitions > 1;
    exists = exists & (worker < queries.count * countUnits(b, partitions));

    // All of the above, and all spare items, run while the partitions still do.
    auto branch = scf::IfOp::create(b, exists, /*withElseRegion=*/true);
    b.setInsertionPoint(branch.elseYield());
    b.enterIf(kernel.getItem().equals(0));
    attn_tile::JoinOp::create(b);
    b.setInsertionPoint(branch.thenYield());
    attn_tile::JoinOp::create(b);
    return items;
  }

  /// An item for each unit of each sequence.
  std::pair<Split::Place, Scalar> workForSequence(Split &split,
                                                  int64_t tokens) {
    int64_t units = tokens * countUnits(shapes.back());
    worker = kernel.getItem() % units;
    return {split.locateSequence(kernel.getItem() / units),
            split.countSequences() * units};
  }

  /// Some items for each part, so that all read about as much, however the
  /// device has dealt the parts.
  std::pair<Split::Place, Scalar> workForPart(Split &split, int64_t tokens) {
    ScalarBuilder &host = kernel.host;
    Scalar parts = host.dim(op.getParts(), 2);
    Scalar wave = countProcessors(host) * kWideItems;
    int64_t wanted = llvm::divideCeilSigned(
        tokens * heads * llvm::divideCeilSigned(dim, kWideMerge.columns),
        kSpreadPartitions);
    Scalar perPart = (wave / parts.max(1)).clamp(1, wanted);
    Scalar each = kernel.pass(perPart);
    Split::Place place = split.locatePart(kernel.getItem() / each);
    workers = place.partitions * each;
    worker = place.partition * each + kernel.getItem() % each;
    return {place, parts * perPart};
  }

  void requireShapes(Value tokens, Value hostPartitions) {
    std::string reason = "as in '" + describeBuffer(op.getParts()) + "'";
    for (Value buffer :
         {op.getOut(), op.getLse(), op.getKeyLse(), op.getKeyMax(),
          op.getPartLse(), op.getMax(), op.getSum()})
      kernel.requireExtent(buffer, 0, tokens, reason);
    for (Value buffer : {op.getPartLse(), op.getMax(), op.getSum()})
      kernel.requireExtent(buffer, 2, hostPartitions, reason);
  }

  /// Goes on in a loop over the item's units, if it can have several.
  Unit enterUnits(const UnitShape &shape) {
    int64_t perToken = countUnits(shape), chunks = dim / shape.columns;
    Scalar number = worker;
    if (workers) {
      auto loop =
          scf::ForOp::create(b, worker, queries.count * perToken, workers);
      b.setInsertionPointToStart(loop.getBody());
      number = b.wrap(loop.getInductionVar());
    }
    return {shape, number / perToken, number % perToken / chunks * shape.heads,
            number % chunks * shape.columns};
  }

  void merge(const Unit &unit) {
    UnitShape shape = unit.shape;
    bool hasOneHead = shape.heads == 1;
    Scalar present = hasOneHead ? b.i32(1) : b.i32(heads) - unit.head;
    Value sinks;
    if (op.getSinks())
      sinks = b.generate({shape.heads, 1}, [&](const Elements &x) {
        return b.fetch(op.getSinks(), unit.head + x.row);
      });

    // Mostly the first step is the only one, and then it has nothing to join.
    auto takeStep = [&](Scalar first, std::optional<SoftmaxState> state) {
      SmallVector<Parts, 4> step;
      if (hasOneHead)
        step.push_back(load(unit, first, shape.partitions, partitions - first));
      else
        for (int64_t next : llvm::seq(shape.partitions))
          step.push_back(load(unit, first + next, 1,
                              (first + next < partitions).select(present, 0)));
      for (const Parts &parts : step)
        state =
            state ? state->combine(b, parts.getState(b)) : parts.getState(b);
      return state->getValues();
    };
    Value stride = b.i32(shape.partitions);
    auto state = SoftmaxState::fromValues(
        b.forRange(stride, partitions, stride, takeStep(b.i32(0), std::nullopt),
                   [&](Scalar first, ValueRange old) {
                     return takeStep(first, SoftmaxState::fromValues(old));
                   }));
    store(unit, hasOneHead ? state.combineRows(b) : state, sinks, present);
  }

  /// A row for each of the unit's heads and of `count` partitions from `first`.
  Parts load(const Unit &unit, Scalar first, int64_t count, Value present) {
    int64_t rows = unit.shape.heads * count;
    Value zero = b.i32(0), token = firstToken + unit.token;
    Access access{{},   {token, unit.head, firstPart + first},
                  {},   {1, unit.shape.heads, count},
                  zero, present};
    auto loadFrom = [&](Value buffer, int64_t columns) {
      access.memref = buffer;
      return b.load(access, {rows, columns});
    };
    Value logarithm =
        loadFrom(op.getPartLse() ? op.getPartLse() : op.getMax(), 1);
    Value sum =
        op.getSum() ? loadFrom(op.getSum(), 1) : b.splat({rows, 1}, b.f32(1));
    access.indices.push_back(unit.column);
    access.box.push_back(unit.shape.columns);
    return {loadFrom(op.getParts(), unit.shape.columns), logarithm, sum,
            present};
  }

  /// The rows of `state` are heads.
  void store(const Unit &unit, const SoftmaxState &state, Value sinks,
             Value present) {
    auto locate = [&](Value buffer, bool hasColumns) {
      Access access{buffer,   {queries.first + unit.token, unit.head},
                    {},       {1, unit.shape.heads},
                    b.i32(0), present};
      if (hasColumns) {
        access.indices.push_back(unit.column);
        access.box.push_back(unit.shape.columns);
      } else {
        access.rowEnd = unit.column.equals(0).select(present, 0);
      }
      return access;
    };
    Results{op.getOut(), op.getLse(), op.getKeyLse(), op.getKeyMax()}.store(
        b, state, sinks, locate);
  }

  MergeOp op;
  ArrayRef<UnitShape> shapes;
  int64_t heads, dim;
  KernelBuilder kernel;
  TileBuilder &b;
  /// The rows of the result, and where their partial results are.
  Span queries;
  Scalar firstToken, firstPart, partitions;
  /// The item's first unit, and if it can have several, the step to its next.
  Scalar worker, workers;
};
} // namespace

void attn::tileMerge(MergeOp op, const Chip &chip) {
  MergeTiler(op, getMergeShapes(op, chip)).build();
}
