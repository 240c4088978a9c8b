//===- Clusters.cpp - What orders the sends of a cluster ------------------===//
//
// A block may write to another only once that has set up its mbarrier, and has
// read what came before. The cluster's own barrier tells it so. The first time,
// all have long arrived there.
//
//===----------------------------------------------------------------------===//

#include "LowerSync.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace mlir::attn_gpu;

LogicalResult attn_gpu::orderSends(attn_tile::KernelOp kernel) {
  SmallVector<SendOp> sends;
  kernel.walk([&](SendOp send) { sends.push_back(send); });
  if (sends.empty())
    return success();
  SendOp send = sends.back();
  auto signal = send.getSignal().getDefiningOp<PickOp>();
  if (sends.size() > 1 || !signal || signal->getBlock() != kernel.getBody())
    return send.emitOpError("must be the only one of its kernel, and pick its "
                            "signal outside the work items");

  ScalarBuilder b(signal);
  b.setInsertionPointAfter(signal);
  UnitAttr aligned = b.getUnitAttr();
  Value cell = buildCell(b, signal);
  InitBarrierOp::create(b, signal, /*arrivals=*/1);
  NVVM::FenceMbarrierInitOp::create(b);
  NVVM::ClusterArriveRelaxedOp::create(b, aligned);

  b.setInsertionPoint(send);
  Scalar earlier = b.wrap(memref::LoadOp::create(b, cell, ValueRange()));
  memref::StoreOp::create(b, earlier + 1, cell, ValueRange());
  b.when(earlier > 0, [&] { NVVM::ClusterArriveOp::create(b, aligned); });
  NVVM::ClusterWaitOp::create(b, aligned);
  b.setInsertionPointAfter(send);
  WaitOp::create(b, signal, earlier % 2);
  return success();
}
