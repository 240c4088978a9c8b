//===- TileProgram.cpp - The tile program of every attention op -----------===//

#include "../Common/SoftmaxState.h"
#include "Attention.h"
#include "BadIndices.h"
#include "KeyTiles.h"
#include "Scales.h"

#include <cmath>

using namespace mlir;
using namespace mlir::attn;

/// The columns in which a row's total is kept until the end. Threads hold twice
/// as many adjacent scores if an 8-bit cache is multiplied along its tokens.
static int64_t getTotalColumns(AttentionOpInterface op) {
  auto hasBytesAlongTokens = [](Value view) {
    MemRefType memory = getView(view).getMemory().getType();
    return isFormat(memory.getElementType()) && !memory.isLastDimUnitStride();
  };
  return hasBytesAlongTokens(op.getKeys()) ||
                 hasBytesAlongTokens(op.getValues())
             ? 16
             : 8;
}

/// Products take their columns 16 at a time.
static int64_t getPaddedDim(TypedValue<KVType> view) {
  return llvm::alignTo(view.getType().getDim(), 16);
}

static ScheduleAttr getKernelSchedule(AttentionOpInterface op) {
  Schedule schedule = op.getScheduleAttr().getFields();
  // A base that lags would not be the maximum that the caller asks for.
  if (auto partial = dyn_cast<PartialOp>(*op);
      partial && partial.getMax() && !partial.getWholeOut())
    schedule.rescale = Rescale::Always;
  // Weights must leave room for their tokens' scales.
  if (schedule.rescale == Rescale::Speculative &&
      getView(op.getValues()).getTokenScales())
    schedule.rescale = Rescale::Lazy;
  if (schedule.rescale != Rescale::Speculative)
    schedule.early = 0;
  return ScheduleAttr::get(op.getContext(), schedule);
}

namespace {
class AttentionTiler {
public:
  explicit AttentionTiler(AttentionOpInterface op)
      : op(op), tile(op.getScheduleAttr().getTile()),
        kernel(op, getKernelSchedule(op)), b(kernel.device), item(kernel, op),
        visibility(b, op, item), scales(b, op, item),
        badIndices(kernel, op, item, visibility.seenByAny) {}

  void build() {
    int64_t slices = op.getScheduleAttr().getKvWarps();
    storeResults(addSinks(slices == 1
                              ? attend(KeyTiles::inRun(b, op, item, visibility))
                              : attendInSlices(slices)));
    kernel.launch(item.count);
  }

private:
  SoftmaxState attendInSlices(int64_t slices) {
    Type statistic = RankedTensorType::get({tile.rows, 1}, b.getF32Type());
    SmallVector<Type> types = {
        RankedTensorType::get({tile.rows, getPaddedDim(op.getValues())},
                              b.getF32Type()),
        statistic, statistic};
    auto fork = attn_tile::ForkOp::create(b, types, slices);
    OpBuilder::InsertionGuard guard(b);

    b.createBlock(&fork.getBody(), {}, b.getI32Type(), b.getLoc());
    auto tiles = KeyTiles::inTurns(b, op, item, visibility, fork.getSlice());
    attn_tile::YieldOp::create(b, attend(tiles).getValues());

    Block *combine = b.createBlock(&fork.getCombine());
    for (Type type : llvm::concat<Type>(types, types))
      combine->addArgument(type, b.getLoc());
    auto left = SoftmaxState::fromValues(combine->getArguments());
    auto right = SoftmaxState::fromValues(
        combine->getArguments().drop_front(types.size()));
    attn_tile::YieldOp::create(b, left.combine(b, right).getValues());
    return SoftmaxState::fromValues(fork.getResults());
  }

  /// What the loop over the keys carries. The last two may be null.
  struct Carried {
    SoftmaxState state;
    Value gain, flag;

    SmallVector<Value> getValues() const {
      SmallVector<Value> values = state.getValues();
      llvm::append_values(values, gain, flag);
      llvm::erase(values, Value());
      return values;
    }

    Carried withValues(ValueRange values) const {
      return {SoftmaxState::fromValues(values), gain ? values[3] : Value(),
              flag ? values.back() : Value()};
    }
  };

  SoftmaxState attend(const KeyTiles &tiles) {
    Value query = b.load(item.accessRows(op.getQuery(), /*hasColumns=*/true),
                         {tile.rows, getPaddedDim(op.getKeys())});
    Carried first{SoftmaxState::empty(b,
                                      {tile.rows, getPaddedDim(op.getValues())},
                                      getTotalColumns(op)),
                  scales.hasGain() ? scales.getFirstGain() : Value(),
                  badIndices.getFirstFlag()};
    auto takeStep = [&](Scalar step, ValueRange old) {
      return attendToTile(query, tiles, step, first.withValues(old))
          .getValues();
    };
    auto [state, gain, flag] = first.withValues(b.forRange(
        tiles.first, tiles.end, tiles.stride, first.getValues(), takeStep));
    state.acc = scales.finish(state.acc, gain);
    state.total =
        b.reduce(attn_tile::Reduction::Add, state.total, {tile.rows, 1});
    // Every result, and every merge, follows from the total.
    Scalar isBad = badIndices.findAny(flag, tiles.first, tiles.end);
    state.total = b.map(state.total, [&](const Elements &x) {
      return isBad.select(double{NAN}, x[0]);
    });
    return state;
  }

  Carried attendToTile(Value query, const KeyTiles &tiles, Scalar step,
                       const Carried &carried) {
    Scalar firstKey = tiles.getFirstKey(step);
    Value flag = badIndices.updateFlag(carried.flag, firstKey);

    auto access = [&](Value view) {
      return item.accessKeys(view, firstKey, tile.columns,
                             visibility.firstLiveKey);
    };
    auto load = [&](TypedValue<KVType> view, Type element) {
      return b.convert(b.load(access(view), {tile.columns, getPaddedDim(view)}),
                       element);
    };
    auto loadScales = [&](Value view) {
      return scales.loadForTokens(view, access(view), tile.columns);
    };
    AttentionOpInterface::ProductTypes types = op.getProductTypes();
    Value keys = load(op.getKeys(), types.scores);
    Value scores =
        attn_tile::DotOp::create(b, query, keys, b.splat(tile, b.f32(0)),
                                 /*transposed=*/true);
    bool isSlice = getView(op.getValues()) == getView(op.getKeys());
    Value values = isSlice ? b.slice(keys, 0, getPaddedDim(op.getValues()))
                           : load(op.getValues(), types.values);

    scores = scale(multiply(b, scores, loadScales(op.getKeys())),
                   scales.getScoreFactor());
    scores =
        applyMask(applyScoreRegion(scores, firstKey), tiles, step, firstKey);
    const SoftmaxState &state = carried.state;
    auto softmax = attn_tile::SoftmaxStepOp::create(
        b, scores, b.f32(1), state.acc, state.base, state.total);
    auto [weights, acc, gain] = scales.scaleWeights(
        {softmax.getWeights(), softmax.getNewAcc(), carried.gain},
        loadScales(op.getValues()));
    acc = attn_tile::DotOp::create(b, b.convert(weights, types.values), values,
                                   acc);
    return {{acc, softmax.getNewBase(), softmax.getNewSums()}, gain, flag};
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

  Value applyMask(Value scores, const KeyTiles &tiles, Scalar step,
                  Scalar firstKey) {
    auto [begin, end] = tiles.getUnmaskedSteps();
    return b.mask(scores, step, begin, end, [&](const Elements &x) {
      return visibility.isVisible(x.row, firstKey, x.column)
          .select(x[0], -HUGE_VAL);
    });
  }

  /// A sink is a key whose value is zero.
  SoftmaxState addSinks(const SoftmaxState &state) {
    if (!op.getSinks())
      return state;
    Value sinks = b.generate({tile.rows, 1}, [&](const Elements &x) {
      Scalar sink = b.fetch(op.getSinks(), item.getHead(x.row));
      return item.partition.equals(0).select(sink, -HUGE_VAL);
    });
    Value base =
        b.map(sinks, [](const Elements &x) { return x[0].max(kNoBase); });
    Value total = b.map({sinks, base},
                        [](const Elements &x) { return (x[0] - x[1]).exp(); });
    return state.combine(
        b,
        {b.splat(attn_tile::getTileShape(state.acc), b.f32(0)), base, total});
  }

  void storeStatistic(Value statistic, Value buffer) {
    b.store(statistic, item.accessRows(buffer, /*hasColumns=*/false));
  }

  void store(const SoftmaxState &state, Value out, Value lse) {
    b.store(state.getOutput(b), item.accessRows(out, /*hasColumns=*/true));
    if (lse)
      storeStatistic(state.getLse(b), lse);
  }

  void storeResults(const SoftmaxState &state) {
    auto partial = dyn_cast<PartialOp>(*op);
    if (partial && partial.getWholeOut())
      b.enterElse(item.partitions.equals(1), [&] {
        store(state, partial.getWholeOut(), partial.getWholeLse());
      });
    store(state, op.getOut(), op.getLse());
    if (partial && partial.getMax()) {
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
  Scales scales;
  BadIndices badIndices;
};
} // namespace

void attn::tileAttention(AttentionOpInterface op) {
  AttentionTiler(op).build();
}
