//===- Attention.cpp - The tile program of every attention op -------------===//

#include "SoftmaxState.h"
#include "Visibility.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

#include <cmath>
#include <numbers>

using namespace mlir;
using namespace mlir::attn;

/// The columns in which a row's total is kept until the end.
static constexpr int64_t kTotalColumns = 8;

/// Products take their columns 16 at a time.
static int64_t getPaddedDim(TypedValue<KVType> view) {
  return llvm::alignTo(view.getType().getDim(), 16);
}

static ScheduleAttr getKernelSchedule(AttentionOpInterface op) {
  Schedule schedule = op.getScheduleAttr().getFields();
  // A base that lags would not be the maximum that the caller asks for.
  if (auto partial = dyn_cast<PartialOp>(*op); partial && partial.getMax())
    schedule.rescale = Rescale::Always;
  return ScheduleAttr::get(op.getContext(), schedule);
}

namespace {
class AttentionTiler {
public:
  explicit AttentionTiler(AttentionOpInterface op)
      : op(op), tile(op.getScheduleAttr().getTile()),
        kernel(op, getKernelSchedule(op)), b(kernel.device), item(kernel, op),
        visibility(b, op, item) {}

  void build() {
    // Partitions without a size, and then warps, take the tiles in turn. So no
    // tile's number has to wait for the sequence's length.
    Scalar first = visibility.seenByAny.begin / tile.columns, stride = b.i32(1);
    if (auto partial = dyn_cast<PartialOp>(*op);
        partial && !partial.getPartitionSize()) {
      first = first + item.partition;
      stride = item.partitions;
    }
    if (op.getQueryStarts())
      b.setInsertionPoint(
          scf::IfOp::create(b, item.tokenCount > 0).thenYield());
    int64_t slices = op.getScheduleAttr().getKvWarps();
    storeResults(slices == 1 ? attend(first, stride)
                             : attendInSlices(first, stride, slices));
    kernel.launch(item.count);
  }

private:
  SoftmaxState attendInSlices(Scalar first, Scalar stride, int64_t slices) {
    Type statistic = RankedTensorType::get({tile.rows, 1}, b.getF32Type());
    SmallVector<Type> types = {
        RankedTensorType::get({tile.rows, getPaddedDim(op.getValues())},
                              b.getF32Type()),
        statistic, statistic};
    auto fork = attn_tile::ForkOp::create(b, types, slices);
    OpBuilder::InsertionGuard guard(b);

    b.createBlock(&fork.getBody(), {}, b.getI32Type(), b.getLoc());
    Scalar own = first + stride * fork.getSlice();
    attn_tile::YieldOp::create(b, attend(own, stride * slices).getValues());

    Block *combine = b.createBlock(&fork.getCombine());
    for (Type type : llvm::concat<Type>(types, types))
      combine->addArgument(type, b.getLoc());
    auto left = SoftmaxState::fromValues(combine->getArguments());
    auto right = SoftmaxState::fromValues(
        combine->getArguments().drop_front(types.size()));
    attn_tile::YieldOp::create(b, left.combine(b, right).getValues());
    return SoftmaxState::fromValues(fork.getResults());
  }

  /// Attention over the visible tiles of keys `first`, `first + stride`, ...
  SoftmaxState attend(Scalar first, Scalar stride) {
    Value query = b.load(item.accessRows(op.getQuery(), /*hasColumns=*/true),
                         {tile.rows, getPaddedDim(op.getKeys())});
    SoftmaxState state = SoftmaxState::empty(
        b, {tile.rows, getPaddedDim(op.getValues())}, kTotalColumns);
    auto loop = scf::ForOp::create(
        b, first, visibility.seenByAny.end.ceilDiv(tile.columns), stride,
        state.getValues());
    b.setInsertionPointToStart(loop.getBody());
    state = attendToTile(query, b.wrap(loop.getInductionVar()),
                         SoftmaxState::fromValues(loop.getRegionIterArgs()));
    scf::YieldOp::create(b, state.getValues());

    b.setInsertionPointAfter(loop);
    state = SoftmaxState::fromValues(loop.getResults());
    state.total =
        b.reduce(attn_tile::Reduction::Add, state.total, {tile.rows, 1});
    return state;
  }

  SoftmaxState attendToTile(Value query, Scalar number, SoftmaxState state) {
    Scalar firstKey = number * tile.columns;
    auto load = [&](TypedValue<KVType> view) {
      return b.load(item.accessKeys(view, firstKey, tile.columns,
                                    visibility.firstLiveKey),
                    {tile.columns, getPaddedDim(view)});
    };
    Value keys = load(op.getKeys());
    Value scores =
        attn_tile::DotOp::create(b, query, keys, b.splat(tile, b.f32(0)),
                                 /*transposed=*/true);
    Value values = load(op.getValues());

    scores = scale(applyScoreRegion(scale(scores, op.getScale()), firstKey),
                   b.f32(std::numbers::log2e));
    scores = applyMask(scores, number, firstKey);
    auto step = attn_tile::SoftmaxStepOp::create(b, scores, b.f32(1), state.acc,
                                                 state.base, state.total);
    Value weights = b.convert(step.getWeights(), getElementTypeOrSelf(values));
    return {attn_tile::DotOp::create(b, weights, values, step.getNewAcc()),
            step.getNewBase(), step.getNewSums()};
  }

  Value scale(Value scores, Value factor) {
    return b.map(scores, [&](const Elements &x) { return x[0] * factor; });
  }

  Value applyScoreRegion(Value scores, Scalar firstKey) {
    Region &region = op.getScore();
    if (region.empty())
      return scores;
    return b.map(scores, [&](const Elements &x) {
      return inlineScalarRegion(b, region,
                                {x[0], item.sequence, item.getHead(x.row),
                                 item.getPosition(x.row), firstKey + x.column})
          .lookupOrDefault(region.front().getTerminator()->getOperand(0));
    });
  }

  Value applyMask(Value scores, Scalar number, Scalar firstKey) {
    Value begin = visibility.seenByAll.begin.ceilDiv(tile.columns);
    Value end = visibility.seenByAll.end / tile.columns;
    return b.mask(scores, number, begin, end, [&](const Elements &x) {
      return visibility.isVisible(x.row, firstKey, x.column)
          .select(x[0], -HUGE_VAL);
    });
  }

  void storeResults(const SoftmaxState &state) {
    b.store(state.getOutput(b),
            item.accessRows(op.getOut(), /*hasColumns=*/true));
    auto storeStatistic = [&](Value statistic, Value buffer) {
      b.store(statistic, item.accessRows(buffer, /*hasColumns=*/false));
    };
    if (op.getLse())
      storeStatistic(state.getLse(b), op.getLse());
    if (auto partial = dyn_cast<PartialOp>(*op); partial && partial.getMax()) {
      storeStatistic(state.getMax(b), partial.getMax());
      storeStatistic(state.total, partial.getSum());
    }
  }

  AttentionOpInterface op;
  TileShape tile;
  KernelBuilder kernel;
  TileBuilder &b;
  WorkItem item;
  Visibility visibility;
};
} // namespace

void attn::tileAttention(AttentionOpInterface op) {
  AttentionTiler(op).build();
}
