//===- ExpandSoftmax.cpp - Spell out the softmax step ---------------------===//

#include "attn/Dialect/Tile/IR/TileBuilder.h"
#include "attn/Dialect/Tile/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::attn_tile {
#define GEN_PASS_DEF_EXPANDSOFTMAX
#include "attn/Dialect/Tile/Transforms/Passes.h.inc"
} // namespace mlir::attn_tile

using namespace mlir;
using namespace mlir::attn_tile;

/// How far, as a power of two, scores may outgrow a lazy base. Weights of that
/// size are far from overflowing f16.
static constexpr double kLazySlack = 8;

namespace {

/// What a running softmax carries from tile to tile.
struct State {
  Value acc, base, sums;

  SmallVector<Value> values() const { return {acc, base, sums}; }
};

class StepExpander {
public:
  explicit StepExpander(SoftmaxStepOp step)
      : step(step), b(step),
        old{step.getAcc(), step.getBase(), step.getSums()} {}

  void expand(attn::Rescale policy) {
    State state = policy == attn::Rescale::Lazy ? rebaseIfOutgrown()
                                                : rebase(step.getScores());
    Value weights =
        b.map({step.getScores(), state.base}, [&](const Elements &x) {
          return x[0].fma(step.getScale(), -x[1]).exp2();
        });
    Value added = b.reduce(Reduction::Add, weights, getTileShape(state.sums));
    Value sums = b.map({state.sums, added},
                       [](const Elements &x) { return x[0] + x[1]; });
    step->replaceAllUsesWith(ValueRange{weights, state.acc, state.base, sums});
    step.erase();
  }

private:
  /// Raises each row's base to the maximum of `scores`.
  State rebase(Value scores) {
    Value top = b.reduce(Reduction::Max, scores, getTileShape(old.base));
    Value base = b.map({top, old.base}, [&](const Elements &x) {
      return (x[0] * step.getScale()).max(x[1]);
    });
    Value shrink = b.map({old.base, base}, [](const Elements &x) {
      return (x[0] - x[1]).exp2();
    });
    auto shrunk = [&](Value tile) {
      return b.map({tile, shrink},
                   [](const Elements &x) { return x[0] * x[1]; });
    };
    return {shrunk(old.acc), base, shrunk(old.sums)};
  }

  /// The test needs no exchange between threads but the vote.
  State rebaseIfOutgrown() {
    Value tops =
        b.reduce(Reduction::Max, step.getScores(), getTileShape(old.sums));
    Value outgrown = b.map({tops, old.base}, [&](const Elements &x) {
      return x[0].fma(step.getScale(), -x[1]) > kLazySlack;
    });
    auto branch = scf::IfOp::create(b, ValueRange(old.values()).getTypes(),
                                    AnyOp::create(b, outgrown),
                                    /*withElseRegion=*/true);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToEnd(branch.thenBlock());
    scf::YieldOp::create(b, rebase(tops).values());
    b.setInsertionPointToEnd(branch.elseBlock());
    scf::YieldOp::create(b, old.values());
    return {branch.getResult(0), branch.getResult(1), branch.getResult(2)};
  }

  SoftmaxStepOp step;
  TileBuilder b;
  State old;
};

struct ExpandSoftmax : attn_tile::impl::ExpandSoftmaxBase<ExpandSoftmax> {
  void runOnOperation() override {
    attn::Rescale policy = getOperation().getSchedule().getRescale();
    getOperation().walk(
        [&](SoftmaxStepOp step) { StepExpander(step).expand(policy); });
  }
};

} // namespace
