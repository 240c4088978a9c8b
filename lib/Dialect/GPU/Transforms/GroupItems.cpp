//===- GroupItems.cpp - Several work items in one block -------------------===//
//
// A lowered kernel takes one item in each block. Here each such block becomes a
// part of a larger one, with a barrier and shared memory of its own.
//
//===----------------------------------------------------------------------===//

#include "attn/Conversion/ParameterBlock.h"
#include "attn/Dialect/GPU/Transforms/Passes.h"
#include "attn/Dialect/GPU/Transforms/SharedMemory.h"
#include "attn/Support/Scalar.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::attn_gpu {
#define GEN_PASS_DEF_GROUPITEMS
#include "attn/Dialect/GPU/Transforms/Passes.h.inc"
} // namespace mlir::attn_gpu

using namespace mlir;
using namespace mlir::attn_gpu;
using attn::Scalar;
using attn::ScalarBuilder;

static attn::ScheduleAttr getSchedule(Operation *kernel) {
  return kernel->getAttrOfType<attn::ScheduleAttr>(attn::kScheduleAttrName);
}

/// The number of this thread's part, in a form that ptxas knows to be uniform.
static Value buildPart(ScalarBuilder &b, int64_t threads) {
  Scalar part = b.wrap(NVVM::ThreadIdXOp::create(b, b.getI32Type())) / threads;
  Value all = b.i32(-1), first = b.i32(0);
  return NVVM::ShflOp::create(b, b.getI32Type(), all, part, first,
                              b.i32(attn::kWarpSize - 1), NVVM::ShflKind::idx,
                              UnitAttr());
}

static void divideBlock(LLVM::LLVMFuncOp kernel) {
  int64_t items = getSchedule(kernel).getItems();
  int64_t threads = getSchedule(kernel).getThreads() / items;
  int64_t bytes = getBytesPerItem(
      kernel->getAttrOfType<IntegerAttr>(attn::kSmemBytesAttrName).getInt(),
      items);
  SmallVector<Operation *> ops;
  kernel.walk([&](Operation *op) { ops.push_back(op); });

  ScalarBuilder b(&kernel.front().front());
  Scalar part = b.wrap(buildPart(b, threads));
  for (Operation *op : ops) {
    b.setInsertionPointAfter(op);
    auto adjust = [&](function_ref<Value(Scalar)> build) {
      Scalar old = b.wrap(b.clone(*op)->getResult(0));
      op->replaceAllUsesWith(ValueRange(build(old)));
      op->erase();
    };
    TypeSwitch<Operation *>(op)
        .Case([&](NVVM::ThreadIdXOp) {
          adjust([&](Scalar thread) { return thread % threads; });
        })
        .Case([&](NVVM::BlockIdXOp) {
          adjust([&](Scalar block) { return block * items + part; });
        })
        .Case([&](NVVM::GridDimXOp) {
          adjust([&](Scalar blocks) { return blocks * items; });
        })
        .Case([&](LLVM::AddressOfOp) {
          adjust([&](Scalar shared) {
            return LLVM::GEPOp::create(b, shared.getType(), b.getI8Type(),
                                       shared, ValueRange(part * bytes));
          });
        })
        .Case([&](NVVM::Barrier0Op) {
          NVVM::BarrierOp::create(b, Type(), part, b.i32(threads),
                                  /*reductionOp=*/nullptr,
                                  /*reductionPredicate=*/nullptr);
          op->erase();
        });
  }
}

namespace {
struct GroupItems : attn_gpu::impl::GroupItemsBase<GroupItems> {
  void runOnOperation() override {
    SetVector<LLVM::LLVMFuncOp> kernels;
    getOperation().walk([&](attn_tile::LaunchOp launch) {
      auto kernel = SymbolTable::lookupNearestSymbolFrom<LLVM::LLVMFuncOp>(
          launch, launch.getKernel());
      attn::ScheduleAttr schedule = kernel ? getSchedule(kernel) : nullptr;
      if (!schedule || schedule.getItems() == 1)
        return;
      kernels.insert(kernel);
      ScalarBuilder b(launch);
      launch.getBlocksMutable().assign(
          b.wrap(launch.getBlocks()).ceilDiv(schedule.getItems()));
    });
    llvm::for_each(kernels, divideBlock);
  }
};
} // namespace
