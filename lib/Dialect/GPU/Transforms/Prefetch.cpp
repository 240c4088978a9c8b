//===- Prefetch.cpp - Warm the cache while the launch before ends ---------===//
//
// clang-format off
//                                    i' = what(block), from stale fetches
//   for_work {                       prefetch a[i'], b[i', 0], b[i', 1]
//     i = what(item)                 join
//     fill a[i]              ==>     for_work { ... as before ... }
//     for j { fill b[i, j] }
//   }
// clang-format on
//
// The launch before may still be writing lengths and page tables, so `i'` is
// only a guess. Nothing but prefetches depends on it, and the L2 cache is
// coherent: a wrong guess, or an early one, costs time and nothing else.
//
//===----------------------------------------------------------------------===//

#include "attn/Dialect/GPU/Transforms/Passes.h"
#include "attn/Dialect/Tile/Transforms/Utils.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::attn_gpu {
#define GEN_PASS_DEF_PREFETCH
#include "attn/Dialect/GPU/Transforms/Passes.h.inc"
} // namespace mlir::attn_gpu

using namespace mlir;
using namespace mlir::attn_gpu;
using namespace mlir::attn_tile;
using attn::Scalar;

/// Two for each SM of an H100. Later blocks tend to start when the
/// launch before has long ended.
static constexpr int64_t kFirstBlocks = 264;

/// Only a loop of more steps than this, in a grid that leaves the memory idle,
/// gains from more than its first.
static constexpr int64_t kShortLoop = 6, kSmallGrid = kFirstBlocks / 2;

namespace {
class Guesser {
public:
  Guesser(KernelOp kernel, ForWorkOp work)
      : kernel(kernel), work(work), b(work) {}

  void run() {
    Scalar block = b.wrap(gpu::BlockIdOp::create(b, gpu::Dimension::x)).toI32();
    IRMapping mapping;
    mapping.map(kernel.getArguments(), kernel.getArguments());
    mapping.map(work.getItem(), Value(block));
    if (work.getRound())
      mapping.map(work.getRound(), Value(b.i32(0)));
    auto early =
        scf::IfOp::create(b, block < b.wrap(work.getCount()).min(kFirstBlocks));
    JoinOp::create(b);
    b.setInsertionPoint(early.thenYield());
    visit(work.getBody(), mapping);
    early.walk([](FetchOp fetch) { fetch.setStale(true); });
  }

private:
  /// Whether `value` follows from the mapped ones without any effect.
  bool isKnown(Value value, const IRMapping &mapping) {
    if (mapping.contains(value) || known.contains(value))
      return true;
    Operation *op = value.getDefiningOp();
    return op && isMemoryEffectFree(op) &&
           llvm::all_of(getInputs(op),
                        [&](Value input) { return isKnown(input, mapping); }) &&
           known.insert(value).second;
  }

  /// Null unless `value` is known.
  Value guess(Value value, IRMapping &mapping) {
    return isKnown(value, mapping)
               ? recompute(b, value, kernel.getBodyRegion(), mapping)
               : Value();
  }

  /// A fill, with what it is guessed to read.
  struct Request {
    AccessOpInterface fill;
    Access guessed;
  };
  using Requests = SmallVector<Request, 0>;

  void request(AccessOpInterface fill, IRMapping &mapping, Requests &requests) {
    if (!hasWholeRows(fill))
      return;
    Access access = fill.getAccess();
    SmallVector<Value *> operands = access.getPlace();
    for (Value *operand : operands)
      *operand = guess(*operand, mapping);
    if (llvm::all_of(operands, [](Value *operand) { return *operand; }))
      requests.push_back({fill, access});
  }

  void prefetch(ArrayRef<Request> requests) {
    for (auto [fill, guessed] : requests)
      PrefetchOp::create(b, guessed, fill.getTileType(), getTeamWarps(fill));
  }

  /// Prefetches `first` together with the loop's first step, and then further
  /// steps. Past the loop's end, rows are absent or another block's.
  void visitLoop(scf::ForOp loop, IRMapping &mapping, Requests first) {
    Value begin = guess(loop.getLowerBound(), mapping);
    Value step = guess(loop.getStep(), mapping);
    if (!begin || !step)
      return prefetch(first);
    // All page ids are asked for before any is needed.
    Requests further;
    for (int64_t ahead : llvm::seq(kernel.getSchedule().getPrefetch())) {
      IRMapping iteration = mapping;
      iteration.map(loop.getInductionVar(),
                    Value(b.wrap(step) * ahead + begin));
      for (FillOp fill : loop.getOps<FillOp>())
        request(fill, iteration, ahead == 0 ? first : further);
    }
    Value end = guess(loop.getUpperBound(), mapping);
    if (!end || first.empty())
      return prefetch(first);
    auto isLongerThan = [&](int64_t steps) {
      return b.wrap(step) * steps + begin < end;
    };

    // Prefetches hold up the join and the block's own copies, so the shorter
    // the loop, the fewer pay. None do if the teams that take turns outnumber
    // the tiles, unless that is only since a cluster has a fixed size.
    b.enterIf(kernel.getSchedule().getCluster() > 1 ? isLongerThan(0)
                                                    : b.wrap(step) <= end);
    prefetch(ArrayRef(first).drop_back());
    b.enterIf(isLongerThan(1));
    prefetch(first.back());
    b.enterIf(isLongerThan(kShortLoop) &
              (b.wrap(work.getCount()) <= kSmallGrid));
    prefetch(further);
  }

  /// Repeats the fills of `block` as prefetches, as far as its first loop.
  void visit(Block *block, IRMapping mapping) {
    OpBuilder::InsertionGuard guard(b);
    Requests requests;
    for (Operation &op : *block) {
      if (auto fork = dyn_cast<ForkOp>(op))
        visitSlices(fork, mapping);
      else if (auto branch = dyn_cast<scf::IfOp>(op))
        visitThen(branch, mapping);
      else if (auto loop = dyn_cast<scf::ForOp>(op))
        return visitLoop(loop, mapping, requests);
      else if (auto fill = dyn_cast<FillOp>(op))
        request(fill, mapping, requests);
    }
    prefetch(requests);
  }

  void visitSlices(ForkOp fork, IRMapping mapping) {
    OpBuilder::InsertionGuard guard(b);
    auto bare = ForkOp::create(b, TypeRange(), fork.getSlices());
    b.createBlock(&bare.getBody(), {}, b.getI32Type(), b.getLoc());
    b.setInsertionPoint(attn_tile::YieldOp::create(b));
    mapping.map(fork.getSlice(), bare.getSlice());
    visit(&fork.getBody().front(), mapping);
  }

  void visitThen(scf::IfOp branch, IRMapping &mapping) {
    OpBuilder::InsertionGuard guard(b);
    if (isMemoryEffectFree(branch))
      return;
    if (Value condition = guess(branch.getCondition(), mapping)) {
      b.enterIf(condition);
      visit(branch.thenBlock(), mapping);
    }
  }

  KernelOp kernel;
  ForWorkOp work;
  attn::ScalarBuilder b;
  DenseSet<Value> known;
};

struct Prefetch : attn_gpu::impl::PrefetchBase<Prefetch> {
  void runOnOperation() override {
    KernelOp kernel = getOperation();
    auto work = kernel.getBody()->getOps<ForWorkOp>();
    if (kernel.getSchedule().getPrefetch() == 0 || work.empty() ||
        hasJoin(kernel))
      return;
    Guesser(kernel, *work.begin()).run();
    eraseDeadOps(kernel);
  }
};
} // namespace
