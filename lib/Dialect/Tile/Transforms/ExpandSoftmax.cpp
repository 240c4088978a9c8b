//===- ExpandSoftmax.cpp - Spell out the softmax step ---------------------===//
//
// A weight is exp(x * scale - base). As 2^fma(x, c, d) it takes two
// instructions instead of four, but `c` and `d` are rounded apart, so the
// exponent is off by about a unit in the last place of the base. That is no
// more than the rounding of a usual score. Beside a mask of -1e9 it would turn
// every weight into 0 or infinity, so a row with a large base subtracts first.
//
//===----------------------------------------------------------------------===//

#include "attn/Dialect/Tile/IR/TileBuilder.h"
#include "attn/Dialect/Tile/Transforms/Passes.h"
#include "attn/Dialect/Tile/Transforms/Utils.h"
#include "mlir/IR/IRMapping.h"

#include <limits>
#include <numbers>

namespace mlir::attn_tile {
#define GEN_PASS_DEF_EXPANDSOFTMAX
#include "attn/Dialect/Tile/Transforms/Passes.h.inc"
} // namespace mlir::attn_tile

using namespace mlir;
using namespace mlir::attn_tile;

/// How far scores may outgrow a lazy base. Weights of 2^8 are far from
/// overflowing f16.
static constexpr double kLazySlack = 8 * std::numbers::ln2;

/// The largest sum of weights that speculation accepts, which f16 still holds.
static constexpr double kSpeculativeLimit = 1 << 14;

/// Below this, the short form costs a weight no more than its rounding to f16.
static constexpr double kLargeBase = 1 << 12;

static Scalar isLarge(Scalar base) { return base.abs() > kLargeBase; }

template <typename Op>
static Op getOnlyUser(Value value) {
  return value.hasOneUse() ? dyn_cast<Op>(*value.user_begin()) : nullptr;
}

namespace {

/// What a running softmax carries from tile to tile.
struct State {
  Value acc, base, sums;
  /// The greatest of the step's scores, if the base has just been raised to it.
  Value top = {};
};

/// The weights of some scores, and their sums.
struct Weighing {
  Value weights, sums;
};

/// Builds the step's results, in their order: weights, acc, base and sums.
class StepExpander {
public:
  StepExpander(SoftmaxStepOp step, attn::ScheduleAttr schedule)
      : step(step), schedule(schedule), b(step),
        old{step.getAcc(), step.getBase(), step.getSums()} {
    narrowing = getOnlyUser<ConvertOp>(step.getWeights());
    if (schedule.getRescale() == attn::Rescale::Speculative)
      takeOverScaling();
  }

  void expand() {
    // A first step has no base worth keeping.
    attn::Rescale policy =
        isZero(old.sums) ? attn::Rescale::Always : schedule.getRescale();
    SmallVector<Value> results;
    if (policy == attn::Rescale::Speculative)
      results = speculate(schedule.getEarly());
    else if (policy == attn::Rescale::Always)
      results = finish(rebase(step.getScores()));
    else if (schedule.getColWarps() > 1)
      results = finish(rebaseOutgrownRows());
    else
      results = finish(rebaseIfOutgrown());
    if (narrowing) {
      narrowing.replaceAllUsesWith(results.front());
      narrowing.erase();
    }
    if (scaling)
      scaling.erase();
    step->replaceAllUsesWith(results);
    step.erase();
  }

private:
  /// Token scales come between the weights and their narrowing.
  void takeOverScaling() {
    auto map = getOnlyUser<MapOp>(step.getWeights());
    if (!map || map != step->getNextNode() || !getOnlyUser<ConvertOp>(map) ||
        schedule.getEarly() != 0)
      return;
    scaling = map;
    narrowing = getOnlyUser<ConvertOp>(map);
  }

  /// Raises each row's base to the maximum of `scores`.
  State rebase(Value scores) {
    Value top = b.reduce(Reduction::Max, scores, getTileShape(old.base));
    Value base = b.map({top, old.base}, [&](const Elements &x) {
      return (x[0] * step.getScale()).max(x[1]);
    });
    Value shrink = getShrink(base);
    return {multiply(old.acc, shrink), base, multiply(old.sums, shrink), top};
  }

  Value getShrink(Value base) {
    return b.map({old.base, base},
                 [](const Elements &x) { return (x[0] - x[1]).exp(); });
  }

  Value multiply(Value tile, Value factor) {
    return isZero(tile) ? tile : b.map({tile, factor}, [](const Elements &x) {
      return x[0] * x[1];
    });
  }

  /// Rounds as `base` was rounded, so that the maximum gives exactly 0.
  Scalar getExcess(Scalar score, Scalar base) {
    return score * step.getScale() - base;
  }

  /// The scores, less the base in those rows where it is large.
  Value subtractLarge(Value base) {
    Value large = b.map(base, [](const Elements &x) { return isLarge(x[0]); });
    auto subtract = [&] {
      Scalar inverse = b.wrap(step.getScale()).reciprocal();
      return SmallVector<Value>{
          b.map({step.getScores(), base}, [&](const Elements &x) {
            return isLarge(x[1]).select(getExcess(x[0], x[1]) * inverse, x[0]);
          })};
    };
    return fixIfAny(large, step.getScores(), subtract).front();
  }

  /// By the short form. A large base must have been subtracted already.
  Weighing weigh(Value scores, Value base) {
    Scalar factor = b.wrap(step.getScale()) * std::numbers::log2e;
    return sum(b.map({scores, base}, [&](const Elements &x) {
      Scalar offset = isLarge(x[1]).select(0.0, x[1] * -std::numbers::log2e);
      return x[0].fma(factor, offset).exp2();
    }));
  }

  Weighing weighExactly(Value base) {
    return sum(b.map({step.getScores(), base}, [&](const Elements &x) {
      return getExcess(x[0], x[1]).exp();
    }));
  }

  /// As exact, in one instruction less: a score's distance to the greatest is
  /// small wherever it matters.
  Weighing weighFromTop(Value top, Value base) {
    Scalar factor = b.wrap(step.getScale()) * std::numbers::log2e;
    Value finite = b.map(top, [](const Elements &x) {
      return x[0].max(double{std::numeric_limits<float>::lowest()});
    });
    Value offset = b.map({top, base}, [&](const Elements &x) {
      return getExcess(x[0], x[1]) * std::numbers::log2e;
    });
    return sum(
        b.map({step.getScores(), finite, offset}, [&](const Elements &x) {
          return (x[0] - x[1]).fma(factor, x[2]).exp2();
        }));
  }

  /// Weights are narrowed at once, so that no branch carries them in f32.
  Weighing sum(Value weights) {
    Value sums = b.reduce(Reduction::Add, weights, getTileShape(old.sums));
    if (scaling) {
      IRMapping mapping;
      mapping.map(step.getWeights(), weights);
      weights = b.clone(*scaling, mapping)->getResult(0);
    }
    return {narrowing ? b.convert(weights, narrowing.getType().getElementType())
                      : weights,
            sums};
  }

  /// A product in flight is awaited at the first narrowing, so what comes
  /// before that overlaps it.
  Weighing weighInTwoParts(int64_t early) {
    int64_t late = getTileShape(step.getScores()).columns - early;
    if (early == 0 || late <= 0)
      return weigh(step.getScores(), old.base);
    Weighing first = weigh(b.slice(step.getScores(), 0, early), old.base);
    Weighing second = weigh(b.slice(step.getScores(), early, late), old.base);
    Value weights = b.concat(first.weights, second.weights);
    return {weights, add(first.sums, second.sums)};
  }

  Value add(Value left, Value right) {
    return b.map({left, right}, [](const Elements &x) { return x[0] + x[1]; });
  }

  SmallVector<Value> finish(State state, Weighing weighing) {
    return {weighing.weights, state.acc, state.base,
            add(state.sums, weighing.sums)};
  }

  SmallVector<Value> finish(State state) {
    if (state.top)
      return finish(state, weighFromTop(state.top, state.base));
    // A vote does not pay for the few scores that a thread has with swapped
    // products.
    bool isExact = schedule.getMma() == attn::MmaKind::Swapped;
    return finish(state, isExact
                             ? weighExactly(state.base)
                             : weigh(subtractLarge(state.base), state.base));
  }

  /// `fix()` if `condition` holds in any of the rows at hand, or else `hope`.
  SmallVector<Value> fixIfAny(Value condition, ValueRange hope,
                              function_ref<SmallVector<Value>()> fix) {
    return b.renewIf(AnyOp::create(b, condition), hope, fix);
  }

  /// The test needs no exchange between threads but the vote.
  State rebaseIfOutgrown() {
    Value tops =
        b.reduce(Reduction::Max, step.getScores(), getTileShape(old.sums));
    Value outgrown = b.map({tops, old.base}, [&](const Elements &x) {
      return getExcess(x[0], x[1]) > kLazySlack;
    });
    SmallVector<Value> state =
        fixIfAny(outgrown, {old.acc, old.base, old.sums}, [&] {
          State raised = rebase(tops);
          return SmallVector<Value>{raised.acc, raised.base, raised.sums};
        });
    return {state[0], state[1], state[2]};
  }

  /// The same with only the accumulator under the branch, so that one set of
  /// column warps can compute the rest for all.
  State rebaseOutgrownRows() {
    Value top =
        b.reduce(Reduction::Max, step.getScores(), getTileShape(old.base));
    Value base = b.map({top, old.base}, [&](const Elements &x) {
      Scalar wanted = x[0] * step.getScale();
      return (wanted - x[1] > kLazySlack).select(wanted, x[1]);
    });
    Value shrink = getShrink(base), sums = multiply(old.sums, shrink);
    Value shrinks = b.map(shrink, [](const Elements &x) { return x[0] < 1.0; });
    return {
        fixIfAny(shrinks, old.acc,
                 [&] { return SmallVector<Value>{multiply(old.acc, shrink)}; })
            .front(),
        base, sums};
  }

  /// Weighs against the old base. The step is redone if a score far above that
  /// shows in the sums, or if the base is large, as it is before the first key.
  SmallVector<Value> speculate(int64_t early) {
    Weighing weighing = weighInTwoParts(early);
    SmallVector<Value> hope = finish(old, weighing);
    Value fails = b.map({weighing.sums, old.base}, [](const Elements &x) {
      Scalar overflows = x[0] > kSpeculativeLimit;
      return overflows | isLarge(x[1]);
    });
    return fixIfAny(fails, hope,
                    [&] { return finish(rebase(step.getScores())); });
  }

  SoftmaxStepOp step;
  attn::ScheduleAttr schedule;
  TileBuilder b;
  State old;
  /// What the weights go through, if that is all their use. Either may be null.
  MapOp scaling;
  ConvertOp narrowing;
};

struct ExpandSoftmax : attn_tile::impl::ExpandSoftmaxBase<ExpandSoftmax> {
  void runOnOperation() override {
    SmallVector<SoftmaxStepOp> steps;
    getOperation().walk([&](SoftmaxStepOp step) { steps.push_back(step); });
    for (SoftmaxStepOp step : steps)
      StepExpander(step, getOperation().getSchedule()).expand();
  }
};

} // namespace
