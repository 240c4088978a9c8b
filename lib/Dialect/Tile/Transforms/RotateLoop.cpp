//===- RotateLoop.cpp - Put off each iteration's last product -------------===//
//
// Call the last dot of the body, with the load of its right operand, the tail.
//
//   for j in [a, b):              if a < b:
//     front(j)                      front(a); back(a)
//     load(j)                       for j in (a, b):
//     back(j)             ==>         front(j); tail(j - 1); back(j)
//     dot(j)                        tail(b - 1)
//
// The new loop carries the dot's left operand, and its accumulator instead of
// its result.
//
//===----------------------------------------------------------------------===//

#include "attn/Dialect/Tile/IR/TileBuilder.h"
#include "attn/Dialect/Tile/Transforms/Passes.h"
#include "attn/Dialect/Tile/Transforms/Utils.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::attn_tile {
#define GEN_PASS_DEF_ROTATELOOP
#include "attn/Dialect/Tile/Transforms/Passes.h.inc"
} // namespace mlir::attn_tile

using namespace mlir;
using namespace mlir::attn_tile;

namespace {
class LoopRotator {
public:
  explicit LoopRotator(scf::ForOp loop) : loop(loop), b(loop) {}

  LogicalResult findTail() {
    Operation *yield = loop.getBody()->getTerminator();
    dot = dyn_cast_or_null<DotOp>(yield->getPrevNode());
    if (!dot || !dot->hasOneUse())
      return failure();
    carried = dot->use_begin()->getOperandNumber();
    widening = dot.getRhs().getDefiningOp<ConvertOp>();
    if (widening && !widening->hasOneUse())
      return failure();
    load =
        (widening ? widening.getInput() : dot.getRhs()).getDefiningOp<LoadOp>();
    if (!load || !load->hasOneUse() || load->getBlock() != loop.getBody() ||
        dot.getLhs().getDefiningOp<LoadOp>())
      return failure();
    return success(
        llvm::all_of(load->getOperands(),
                     [&](Value v) { return isPredictable(v, loop); }) &&
        llvm::all_of(loop.getRegionIterArg(carried).getUsers(),
                     [&](Operation *user) {
                       return load->isBeforeInBlock(
                           loop.getBody()->findAncestorOpInBlock(*user));
                     }));
  }

  void rotate() {
    Scalar first = b.wrap(loop.getLowerBound()),
           end = b.wrap(loop.getUpperBound());
    Value step = loop.getStep();
    loop.replaceAllUsesWith(b.renewIf(first < end, loop.getInitArgs(), [&] {
      SmallVector<Value> peeled = buildIteration(first, loop.getInitArgs());
      ValueRange last = b.forRange(first + step, end, step, peeled,
                                   [&](Scalar at, ValueRange state) {
                                     return buildIteration(at, state);
                                   });
      SmallVector<Value> results = last.drop_back();
      results[carried] =
          buildTail((end - 1 - first) / step * step + first, last);
      return results;
    }));
    loop.erase();
  }

private:
  Value buildTail(Value iteration, ValueRange state) {
    IRMapping mapping;
    mapping.map(loop.getInductionVar(), iteration);
    mapping.map(dot.getAcc(), state[carried]);
    mapping.map(dot.getLhs(), state.back());
    return recompute(b, dot, loop.getRegion(), mapping);
  }

  /// `state` has a left operand at its end if an earlier tail is still due.
  SmallVector<Value> buildIteration(Scalar iteration, ValueRange state) {
    IRMapping mapping;
    mapping.map(loop.getInductionVar(), Value(iteration));
    mapping.map(loop.getRegionIterArgs(), state);
    for (Operation &op : loop.getBody()->without_terminator()) {
      if (&op == load && state.size() > loop.getNumResults())
        mapping.map(loop.getRegionIterArg(carried),
                    buildTail(iteration - loop.getStep(), state));
      if (&op != load && &op != widening && &op != dot)
        b.clone(op, mapping);
    }
    SmallVector<Value> next(loop.getYieldedValues());
    next[carried] = dot.getAcc();
    next.push_back(dot.getLhs());
    return llvm::map_to_vector(
        next, [&](Value value) { return mapping.lookupOrDefault(value); });
  }

  scf::ForOp loop;
  TileBuilder b;
  DotOp dot;
  LoadOp load;
  /// Between the two, if the load is of 8 bits.
  ConvertOp widening;
  /// Which of the loop's values the dot gives.
  unsigned carried = 0;
};

struct RotateLoop : attn_tile::impl::RotateLoopBase<RotateLoop> {
  void runOnOperation() override {
    if (!getOperation().getSchedule().getOverlap())
      return;
    bool isApplied = false;
    getOperation().walk([&](scf::ForOp loop) {
      if (LoopRotator rotator(loop); succeeded(rotator.findTail())) {
        rotator.rotate();
        isApplied = true;
      }
    });
    if (!isApplied)
      emitRemark(getOperation().getLoc(),
                 "'overlap' has no effect: no loop ends in a product with a "
                 "tile that it loads for that alone");
    eraseDeadOps(getOperation());
  }
};
} // namespace
