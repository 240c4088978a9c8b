//===- Pipeline.cpp - Fill rings ahead of their use -----------------------===//
//
// A ring is a queue, so running a fill early changes no consumer and needs no
// epilogue; a condition switches off the fills beyond the loop's end. That is
// why this pass does not use scf::pipelineForLoop.
//
//===----------------------------------------------------------------------===//

#include "attn/Dialect/GPU/Transforms/Passes.h"
#include "attn/Dialect/Tile/Transforms/Utils.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::attn_gpu {
#define GEN_PASS_DEF_PIPELINE
#include "attn/Dialect/GPU/Transforms/Passes.h.inc"
} // namespace mlir::attn_gpu

using namespace mlir;
using namespace mlir::attn_gpu;
using attn::ScalarBuilder;

namespace {

/// Where a fill goes in the loop's body, and for which iteration it then works.
struct Move {
  FillOp fill;
  Operation *after;
  int64_t ahead;
};

class LoopPipeliner {
public:
  explicit LoopPipeliner(scf::ForOp loop) : loop(loop), b(loop) {}

  void run() {
    for (FillOp fill : loop.getOps<FillOp>())
      if (std::optional<Move> move = plan(fill))
        moves.push_back(*move);
    if (moves.empty())
      return;
    buildPrologue();
    for (const Move &move : llvm::reverse(moves)) {
      b.setInsertionPointAfter(move.after);
      IRMapping iteration = getIteration(loop.getInductionVar(), move.ahead);
      prefetchGather(move, cloneFill(move.fill, iteration));
    }
    for (Move &move : moves)
      move.fill.erase();
  }

private:
  template <typename Op>
  Op findUser(Value ring) {
    auto users = llvm::filter_to_vector(
        loop.getOps<Op>(), [&](Op op) { return op.getRing() == ring; });
    return users.size() == 1 ? users.front() : Op();
  }

  std::optional<Move> plan(FillOp fill) {
    auto acquire = findUser<AcquireOp>(fill.getRing());
    auto release = findUser<ReleaseOp>(fill.getRing());
    if (!acquire || !release || !findUser<FillOp>(fill.getRing()) ||
        fill.getCondition() || !loop.isDefinedOutsideOfLoop(fill.getRing()) ||
        !llvm::all_of(fill->getOperands(), [&](Value v) {
          return attn_tile::isPredictable(v, loop);
        }))
      return std::nullopt;

    int64_t depth = fill.getRing().getType().getSize();
    Move atOnce{fill, release, depth};
    if (getTeamWarps(fill) == 1)
      return atOnce;
    // Several warps must all have released the buffer. The next acquire has a
    // barrier anyway, so the refill waits for that.
    for (AcquireOp next : loop.getOps<AcquireOp>())
      if (release->isBeforeInBlock(next))
        return Move{fill, next, depth};
    AcquireOp first = *loop.getOps<AcquireOp>().begin();
    return depth == 1 && first == acquire ? atOnce
                                          : Move{fill, first, depth - 1};
  }

  IRMapping getIteration(Value from, int64_t ahead) {
    IRMapping iteration;
    iteration.map(loop.getInductionVar(),
                  Value(b.wrap(loop.getStep()) * ahead + from));
    return iteration;
  }

  Value recompute(Value value, IRMapping &iteration) {
    return attn_tile::recompute(b, value, loop.getRegion(), iteration);
  }

  FillOp cloneFill(FillOp fill, IRMapping &iteration) {
    for (Value operand : fill->getOperands())
      recompute(operand, iteration);
    Value exists =
        b.wrap(iteration.lookup(loop.getInductionVar())) < loop.getUpperBound();
    auto clone = cast<FillOp>(b.clone(*fill, iteration));
    clone.getConditionMutable().assign(exists);
    return clone;
  }

  void buildPrologue() {
    int64_t furthest =
        llvm::max_element(moves, [](const Move &a, const Move &b) {
          return a.ahead < b.ahead;
        })->ahead;
    // All indices are asked for before any is needed.
    SmallVector<IRMapping, 4> iterations;
    for (int64_t ahead = 0; ahead <= furthest; ++ahead) {
      iterations.push_back(getIteration(loop.getLowerBound(), ahead));
      for (Move &move : moves)
        if (Value gather = move.fill.getGather(); gather && ahead <= move.ahead)
          firstGathers[{gather, ahead}] = recompute(gather, iterations.back());
    }
    for (auto [ahead, iteration] : llvm::enumerate(iterations))
      for (const Move &move : moves)
        if (std::cmp_less(ahead, move.ahead))
          cloneFill(move.fill, iteration);

    // Waiting for a tile that only the loop uses would hold these fills back.
    for (auto acquire : llvm::to_vector(loop->getBlock()->getOps<AcquireOp>()))
      if (acquire->isBeforeInBlock(loop) &&
          llvm::all_of(acquire->getUsers(),
                       [&](Operation *user) { return loop->isAncestor(user); }))
        acquire->moveBefore(loop);
  }

  /// Carries the indices of `moved` over from the iteration before.
  void prefetchGather(Move move, FillOp moved) {
    Value gather = move.fill.getGather();
    if (!gather)
      return;
    auto [carried, isNew] = carriedGathers.try_emplace(
        {gather, move.ahead}, loop.getNumRegionIterArgs());
    if (isNew) {
      IRMapping iteration =
          getIteration(loop.getInductionVar(), move.ahead + 1);
      SmallVector<Value> next = {recompute(gather, iteration)};
      IRRewriter rewriter(b.getContext());
      loop = cast<scf::ForOp>(*loop.replaceWithAdditionalYields(
          rewriter, firstGathers[{gather, move.ahead}],
          /*replaceInitOperandUsesInLoop=*/false,
          [&](OpBuilder &, Location, ArrayRef<BlockArgument>) {
            return next;
          }));
    }
    Value indices = loop.getRegionIterArg(carried->second);
    moved.getGatherMutable().assign(indices);
    for (Operation *user : llvm::to_vector(gather.getUsers()))
      if (auto map = dyn_cast<attn_tile::MapOp>(user); map && map->hasOneUse())
        if (auto test = dyn_cast<attn_tile::AnyOp>(*map->user_begin())) {
          b.setInsertionPointAfter(moved);
          testAhead(test, gather, indices, move.ahead);
        }
  }

  /// The loop's flag that only `test` sets and nothing in the loop reads.
  BlockArgument findFlag(attn_tile::AnyOp test) {
    if (!test->hasOneUse() || !isa<arith::OrIOp>(*test->user_begin()))
      return {};
    Operation *update = *test->user_begin();
    for (auto [flag, next] :
         llvm::zip(loop.getRegionIterArgs(), loop.getYieldedValues()))
      if (next == update->getResult(0) && next.hasOneUse() &&
          flag.hasOneUse() && *flag.user_begin() == update)
        return flag;
    return {};
  }

  /// Moves a `test` of the gather along with the fill, which has the `indices`.
  /// To read them again would wait for every fill in flight.
  void testAhead(attn_tile::AnyOp test, Value gather, Value indices,
                 int64_t ahead) {
    BlockArgument flag = findFlag(test);
    if (!flag || !attn_tile::isPredictable(test.getInput(), loop))
      return;
    auto build = [&](Value from, int64_t steps, Value known) {
      IRMapping iteration = getIteration(from, steps);
      iteration.map(gather, known);
      Value step = iteration.lookup(loop.getInductionVar());
      Value holds = recompute(test, iteration);
      return (b.wrap(step) < loop.getUpperBound()) & holds;
    };
    Value moved = build(loop.getInductionVar(), ahead, indices);

    b.setInsertionPoint(loop);
    OpOperand &initial = *loop.getTiedLoopInit(flag);
    for (int64_t steps : llvm::seq(ahead))
      initial.set(
          build(loop.getLowerBound(), steps, firstGathers[{gather, steps}]) |
          initial.get());
    (*test->user_begin())->moveBefore(loop.getBody()->getTerminator());
    test.replaceAllUsesWith(moved);
  }

  scf::ForOp loop;
  ScalarBuilder b;
  SmallVector<Move> moves;
  /// The original indices, and a number of iterations ahead.
  using GatherKey = std::pair<Value, int64_t>;
  DenseMap<GatherKey, Value> firstGathers;
  /// Which of the loop's values carries them.
  DenseMap<GatherKey, unsigned> carriedGathers;
};

struct Pipeline : attn_gpu::impl::PipelineBase<Pipeline> {
  void runOnOperation() override {
    getOperation().walk([](scf::ForOp loop) { LoopPipeliner(loop).run(); });
    attn_tile::eraseDeadOps(getOperation());
  }
};

} // namespace
