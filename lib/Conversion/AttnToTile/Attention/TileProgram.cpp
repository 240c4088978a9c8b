//===- TileProgram.cpp - The tile program of every attention op -----------===//

#include "../Common/Widening.h"
#include "Attention.h"
#include "BadIndices.h"
#include "KeyTiles.h"
#include "Results.h"
#include "Scales.h"
#include "SharedResults.h"
#include "attn/Scheduling/Traits.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "llvm/ADT/TypeSwitch.h"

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

static ScheduleAttr getKernelSchedule(AttentionOpInterface op) {
  Schedule schedule = op.getScheduleAttr().getFields();
  // A base that lags would not be the maximum that the caller asks for.
  if (auto partial = dyn_cast<PartialOp>(*op); partial && partial.getMax() &&
                                               !partial.getWholeOut() &&
                                               !op.isForPrefixes())
    schedule.rescale = Rescale::Always;
  // Weights must leave room for their tokens' scales.
  if (schedule.rescale == Rescale::Speculative && needsGain(op))
    schedule.rescale = Rescale::Lazy;
  if (schedule.rescale != Rescale::Speculative)
    schedule.early = 0;
  // Its number of items is known only once the launch before has ended.
  if (op.getUnless())
    schedule.prefetch = 0;
  return ScheduleAttr::get(op.getContext(), schedule);
}

static Type getScoreOperand(AttentionOpInterface op) {
  return op.getScheduleAttr().getFp8Scores()
             ? op.getQuery().getType().getElementType()
             : op.getProductTypes().scores;
}

/// FP8 queries are widened in registers if they stay there, and are dealt out
/// like the bytes of the keys. Otherwise that takes a launch of its own.
static Value prepareQueries(AttentionOpInterface op, const Chip &chip) {
  bool widensItself =
      chip.isCpu() ||
      (op.getScheduleAttr().getQuery() == Residence::Registers &&
       op.getScheduleAttr().getMma() != MmaKind::Wgmma && Traits(op).hasBytes &&
       !Traits(op).hasLegacyLayout);
  return widensItself
             ? op.getQuery()
             : widenInWorkspace(op, op.getQuery(), getScoreOperand(op));
}

namespace {
class AttentionTiler {
public:
  AttentionTiler(AttentionOpInterface op, Value queries,
                 const std::optional<TileLists> &lists)
      : op(op), queries(queries), tile(op.getScheduleAttr().getTile()),
        accumulator{tile.rows, op.getValues().getType().getPaddedDim()},
        kernel(op, getKernelSchedule(op), op.isForPrefixes() ? "groups" : ""),
        b(kernel.device), item(kernel, op, lists),
        sources(KeySource::getAll(kernel, op, item, lists)),
        scales(b, op, item),
        badIndices(kernel, op, item, sources.front()->getSeen()) {}

  void build() {
    int64_t slices = op.getScheduleAttr().getKvWarps();
    if (cluster > 1)
      block =
          b.wrap(gpu::ClusterBlockIdOp::create(b, gpu::Dimension::x)).toI32();
    SoftmaxState state =
        slices == 1 ? attend(/*slice=*/{}) : attendInSlices(slices);
    storeResults(block ? state.combineBlocks(b, cluster) : state);
    item.reportDecreasingOffsets();
    kernel.launch(item.count, op.getUnless());
  }

private:
  SoftmaxState attendInSlices(int64_t slices) {
    Type statistic = RankedTensorType::get({tile.rows, 1}, b.getF32Type());
    SmallVector<Type> types = {
        RankedTensorType::get({tile.rows, accumulator.columns}, b.getF32Type()),
        statistic, statistic};
    auto fork = attn_tile::ForkOp::create(b, types, slices);
    OpBuilder::InsertionGuard guard(b);

    b.createBlock(&fork.getBody(), {}, b.getI32Type(), b.getLoc());
    // Few tiles go to different blocks first, and so to different SMs.
    Scalar slice = b.wrap(fork.getSlice());
    attn_tile::YieldOp::create(
        b, attend(block ? slice * cluster + block : slice).getValues());

    Block *combine = b.createBlock(&fork.getCombine());
    for (Type type : llvm::concat<Type>(types, types))
      combine->addArgument(type, b.getLoc());
    auto left = SoftmaxState::fromValues(combine->getArguments());
    auto right = SoftmaxState::fromValues(
        combine->getArguments().drop_front(types.size()));
    attn_tile::YieldOp::create(b, left.combine(b, right).getValues());
    return SoftmaxState::fromValues(fork.getResults());
  }

  /// What a loop over keys carries. All but the state may be null.
  struct Carried {
    SoftmaxState state;
    /// `top` is the greatest score, behind which the base may lag.
    Value gain, top, flag;

    SmallVector<Value> getValues() const {
      SmallVector<Value> values = state.getValues();
      llvm::append_values(values, gain, top, flag);
      llvm::erase(values, Value());
      return values;
    }

    Carried withValues(ValueRange values) const {
      Carried next = *this;
      next.state = SoftmaxState::fromValues(values);
      auto value = values.begin() + 3;
      for (Value *optional : {&next.gain, &next.top, &next.flag})
        if (*optional)
          *optional = *value++;
      return next;
    }
  };

  SoftmaxState attend(Value slice) {
    SmallVector<KeyTiles, 2> steps =
        KeyTiles::divide(b, op, item, sources, slice);
    Value query =
        b.convert(b.load(item.accessRows(queries, /*hasColumns=*/true),
                         {tile.rows, op.getKeys().getType().getPaddedDim()}),
                  getScoreOperand(op));
    Carried carried{SoftmaxState::empty(b, accumulator, getTotalColumns(op)),
                    scales.hasGain() ? scales.getFirstGain() : Value(),
                    op.getKeyMax() ? b.splat({tile.rows, 1}, b.f32(kNoBase))
                                   : Value(),
                    badIndices.getFirstFlag()};
    Scalar isValid = item.isValid;
    for (auto [source, tiles] : llvm::zip(sources, steps)) {
      auto takeStep = [&](Scalar step, ValueRange old) {
        return attendToTile(query, *source, step, carried.withValues(old))
            .getValues();
      };
      carried = carried.withValues(b.forRange(
          tiles.first, tiles.end, tiles.stride, carried.getValues(), takeStep));
      isValid = isValid & source->isValid;
    }
    auto [state, gain, top, flag] = carried;
    state.acc = scales.finish(state.acc, gain);
    state.total =
        b.reduce(attn_tile::Reduction::Add, state.total, {tile.rows, 1});
    // Every result, and every merge, follows from the total.
    Scalar isBad = badIndices.findAny(
        isValid, flag,
        sources.front()->getReach(steps.front().first, steps.front().end));
    state.total = b.map(state.total, [&](const Elements &x) {
      return isBad.select(double{NAN}, x[0]);
    });
    if (op.skipsPrefixes())
      state = addSharedResults(kernel, op, item, state, slice);
    return top ? state.rebase(b, top) : state;
  }

  Carried attendToTile(Value query, KeySource &source, Scalar step,
                       const Carried &carried) {
    Scalar first = source.getFirstKey(step);
    Value flag = badIndices.updateFlag(carried.flag, first, source.alignment);

    auto load = [&](ViewOpInterface view, Type element) {
      return (op.packsBlocks() ? loadPackedKeys : loadKeys)(
          b, view, source.access(view, first), tile.columns, element);
    };
    auto loadScales = [&](ViewOpInterface view) {
      return loadTokenScales(b, view, source.access(view, first), tile.columns);
    };
    Type valueOperand = op.getProductTypes().values;
    Value keys = load(source.keys, getScoreOperand(op));
    Value scores =
        attn_tile::DotOp::create(b, query, keys, b.splat(tile, b.f32(0)),
                                 /*transposed=*/true);
    Value values = source.values == source.keys
                       ? b.slice(keys, 0, accumulator.columns)
                       : b.slice(load(source.values, valueOperand), 0,
                                 accumulator.columns);

    scores = multiply(b, scores, loadScales(source.keys));
    scores = source.mask(scaleAndChange(source, scores, first), step, first);
    Value top = raise(carried.top, scores);
    const SoftmaxState &state = carried.state;
    Value valueScales = loadScales(source.values);
    auto softmax = attn_tile::SoftmaxStepOp::create(
        b, scores, b.f32(1), state.acc, state.base, state.total);
    auto [weights, acc, gain] = scales.scaleWeights(
        {softmax.getWeights(), softmax.getNewAcc(), carried.gain}, valueScales);
    acc = attn_tile::DotOp::create(b, b.convert(weights, valueOperand), values,
                                   acc);
    return {{acc, softmax.getNewBase(), softmax.getNewSums()}, gain, top, flag};
  }

  Value raise(Value top, Value scores) {
    if (!top)
      return {};
    return b.map(
        {top, b.reduce(attn_tile::Reduction::Max, scores, {tile.rows, 1})},
        [](const Elements &x) { return x[0].max(x[1]); });
  }

  Value scaleAndChange(KeySource &source, Value products, Scalar first) {
    Value factor = scales.getScoreFactor();
    Region &region = op.getScore();
    if (region.empty())
      return b.map(products, [&](const Elements &x) { return x[0] * factor; });
    auto change = [&](Scalar product, Scalar row, KeyPlace key) {
      // Adding a bias may take the same instruction as the scale.
      constexpr auto kFuses = arith::FastMathFlags::contract;
      Value score = arith::MulFOp::create(b, product, factor, kFuses);
      IRMapping values = inlineForKey(
          b, region,
          {score, item.sequence, item.getHead(row), item.getPosition(row)},
          key);
      if (score.hasOneUse())
        TypeSwitch<Operation *>(*score.user_begin())
            .Case<arith::AddFOp, arith::SubFOp>(
                [&](auto sum) { sum.setFastmath(kFuses); });
      return values.lookupOrDefault(
          region.front().getTerminator()->getOperand(0));
    };
    return source.mapScores(products, first, change);
  }

  /// They belong to partition 0. Null if the op has none.
  Value fetchSinks() {
    if (!op.getSinks())
      return {};
    return b.generate({tile.rows, 1}, [&](const Elements &x) {
      Scalar sink = b.fetch(op.getSinks(), item.getHead(x.row));
      return item.partition.equals(0).select(sink, -HUGE_VAL);
    });
  }

  /// Each block of a cluster stores its share of the columns, and the first one
  /// also the statistics.
  Access locateResult(Value buffer, bool hasColumns) {
    Access access = item.accessRows(buffer, hasColumns);
    if (block && hasColumns) {
      access.box.back() /= cluster;
      access.indices.back() = block * access.box.back();
    } else if (block) {
      access.rowEnd = block.equals(0).select(access.rowEnd, 0);
    }
    return access;
  }

  void storeResults(SoftmaxState state) {
    auto locate = [&](Value buffer, bool hasColumns) {
      return locateResult(buffer, hasColumns);
    };
    auto storeFinal = [&](Value out, Value lse) {
      Results{out, lse, op.getKeyLse(), op.getKeyMax()}.store(
          b, state, fetchSinks(), locate);
    };
    auto partial = dyn_cast<PartialOp>(*op);
    if (!partial)
      return storeFinal(op.getOut(), op.getLse());

    OpBuilder::InsertionGuard guard(b);
    if (partial.getWholeOut())
      b.enterElse(item.partitions.equals(1), [&] {
        storeFinal(partial.getWholeOut(), partial.getWholeLse());
      });
    else
      state = state.addSinks(b, fetchSinks());
    Results{op.getOut(), op.getLse()}.store(b, state, /*sinks=*/{}, locate);
    if (partial.getMax()) {
      b.store(state.getMax(b), locate(partial.getMax(), /*hasColumns=*/false));
      b.store(state.total, locate(partial.getSum(), /*hasColumns=*/false));
    }
  }

  AttentionOpInterface op;
  Value queries;
  TileShape tile, accumulator;
  /// The size of the cluster and, if there is one, this block's number in it.
  int64_t cluster = op.getScheduleAttr().getCluster();
  Scalar block;
  KernelBuilder kernel;
  TileBuilder &b;
  WorkItem item;
  SmallVector<std::unique_ptr<KeySource>, 2> sources;
  Scales scales;
  BadIndices badIndices;
};
} // namespace

void attn::tileAttention(AttentionOpInterface op, const Chip &chip) {
  Value queries = prepareQueries(op, chip);
  AttentionTiler(op, queries, TileLists::build(op, chip)).build();
}
