//===- Barriers.cpp - The hardware's numbered barriers --------------------===//
//
// A block has 16. They go in this order: one for each of its work items, one
// for each warpgroup that takes turns, and for each name again one for each
// item.
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn_gpu;

static constexpr int64_t kBarriers = 16;

static void meet(ScalarBuilder &b, Value number, int64_t threads) {
  NVVM::BarrierOp::create(b, Type(), number, b.i32(threads),
                          /*reductionOp=*/nullptr,
                          /*reductionPredicate=*/nullptr);
}

/// A warpgroup waits at its own barrier, where the one before it arrives.
template <typename Op>
static void lowerTurn(Op op, const KernelFrame &frame, int64_t first) {
  constexpr int64_t kThreads = 2 * kWarpgroup * kWarpSize;
  ScalarBuilder b(op);
  Scalar group = b.wrap(frame.getWarp()) / kWarpgroup;
  if (std::optional<uint64_t> only = op.getOnly())
    b.enterIf(group.equals(*only));
  if (isa<TakeTurnOp>(*op)) {
    meet(b, group + first, kThreads);
  } else {
    Value next = (group + 1) % op.getAmong() + first;
    NVVM::BarrierArriveOp::create(b, next, b.i32(kThreads));
  }
  op.erase();
}

LogicalResult attn::lowerBarriers(attn_tile::KernelOp kernel,
                                  const KernelFrame &frame) {
  ScheduleAttr schedule = kernel.getSchedule();
  int64_t items = schedule.getItems(), turns = 0;
  kernel.walk([&](TakeTurnOp op) {
    turns = std::max(turns, op.getAmongAttr().getInt());
    lowerTurn(op, frame, items);
  });
  kernel.walk([&](PassTurnOp op) { lowerTurn(op, frame, items); });

  SetVector<StringAttr> names;
  kernel.walk([&](BarrierOp op) {
    ScalarBuilder b(op);
    Value part = frame.getPart();
    if (StringAttr name = op.getNameAttr()) {
      names.insert(name);
      int64_t earlier = llvm::find(names, name) - names.begin();
      Scalar first = b.i32(items + turns + earlier * items);
      meet(b, part ? first + part : first, schedule.getWarps() * kWarpSize);
    } else if (part) {
      meet(b, part, schedule.getThreads() / items);
    } else {
      NVVM::Barrier0Op::create(b);
    }
    op.erase();
  });
  if (items + turns + std::ssize(names) * items > kBarriers)
    return kernel.emitOpError("needs more than ") << kBarriers << " barriers";
  return success();
}
