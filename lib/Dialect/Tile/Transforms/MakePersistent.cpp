//===- MakePersistent.cpp - One block for each SM -------------------------===//

#include "attn/Analysis/WorkDivision.h"
#include "attn/Dialect/Tile/IR/TileBuilder.h"
#include "attn/Dialect/Tile/Transforms/Passes.h"
#include "attn/Dialect/Tile/Transforms/Utils.h"

namespace mlir::attn_tile {
#define GEN_PASS_DEF_MAKEPERSISTENT
#include "attn/Dialect/Tile/Transforms/Passes.h.inc"
} // namespace mlir::attn_tile

using namespace mlir;
using namespace mlir::attn_tile;

/// The workspace may hold anything, so the counter is cleared for each call.
static KernelOp buildClearKernel(KernelOp kernel, MemRefType counter) {
  TileBuilder b(kernel);
  auto clear = KernelOp::create(
      b, (kernel.getName() + "_clear").str(), b.getFunctionType(counter, {}),
      attn::ScheduleAttr::get(b.getContext(), attn::Schedule{.tile = {1, 1}}),
      /*smem_bytes=*/IntegerAttr(), /*arg_attrs=*/ArrayAttr(),
      /*res_attrs=*/ArrayAttr());
  b.setInsertionPointToStart(clear.addEntryBlock());
  Value zero = b.i32(0), one = b.i32(1);
  auto work = ForWorkOp::create(b, one);
  YieldOp::create(b);
  b.setInsertionPointToStart(work.getBody());
  b.store(b.splat({1, 1}, zero),
          {clear.getArgument(0), {zero}, {}, {1}, zero, one});
  return clear;
}

static void makePersistent(KernelOp kernel, ArrayRef<LaunchOp> launches) {
  auto type = MemRefType::get({1}, IntegerType::get(kernel.getContext(), 32));
  KernelOp clear = buildClearKernel(kernel, type);
  (void)kernel.insertArgument(kernel.getNumArguments(), type, {},
                              kernel.getLoc());
  kernel.walk([&](ForWorkOp work) {
    work.getCounterMutable().assign(kernel.getArguments().back());
  });

  for (LaunchOp launch : launches) {
    TileBuilder b(launch);
    Value counter = memref::AllocOp::create(b, type);
    Scalar items = b.wrap(launch.getBlocks());
    Scalar sms = attn::countProcessors(b);
    // With a block for each item, nothing is claimed.
    LaunchOp::create(b, SymbolRefAttr::get(clear),
                     (items > sms).select(b.index(1), 0), ValueRange(),
                     counter);
    launch.getBlocksMutable().assign(items.min(sms));
    launch.getOutsMutable().append(counter);
  }
}

namespace {
struct MakePersistent : attn_tile::impl::MakePersistentBase<MakePersistent> {
  void runOnOperation() override {
    for (auto &[kernel, launches] : getLaunches(getOperation()))
      if (kernel.getSchedule().getPersistent())
        makePersistent(kernel, launches);
  }
};
} // namespace
