//===- BulkCopy.cpp - Tiles by tensor copies ------------------------------===//
//
// The coordinates here follow the maps that attn-describe-tensors makes.
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn_gpu;

/// Of the first box and panel, innermost first.
static SmallVector<Scalar> getOrigin(ThreadBuilder &b, BulkCopyOp op,
                                     ArrayRef<ValueRange> operands) {
  auto indices = llvm::map_to_vector(
      operands, [&](ValueRange index) { return b.wrap(index.front()); });
  if (!op.getBuffer().getType().getInterleaved())
    return llvm::to_vector(llvm::reverse(indices));
  Scalar offset = b.i32(0), zero = offset;
  for (unsigned dimension = 2; dimension < indices.size(); ++dimension)
    offset = offset + indices[dimension] *
                          (b.frame.getStride(b, op.getMemref(), dimension) /
                           op.getBuffer().getType().getElementBytes())
                              .toI32();
  return {offset, zero, zero, zero, indices.front()};
}

static Values lowerBulkCopy(ThreadBuilder &b, BulkCopyOp op,
                            Converted<BulkCopyOp> operands) {
  auto access = cast<attn_tile::AccessOpInterface>(*op);
  BufferType type = op.getBuffer().getType();
  SmallVector<Scalar> origin = getOrigin(b, op, operands.getIndices());
  // While the lanes are still together, each tells the index that it holds.
  SmallVector<Scalar> outermost;
  for (int64_t box : llvm::seq(access.getFilledRows() / access.getRowsPerBox()))
    outermost.push_back(
        op.getGather()
            ? origin.back() +
                  ptx::shuffleFrom(b, operands.getGather()[box / kWarpSize],
                                   b.i32(box % kWarpSize))
            : origin.back());

  b.setInsertionPoint(scf::IfOp::create(b, ptx::elect(b)).thenYield());
  Value barrier = operands.getBarrier().front();
  ptx::expectBytes(b, barrier,
                   access.getFilledRows() * type.getColumns() *
                       type.getElementBytes());
  int64_t copies =
      type.getInterleaved() ? 1 : type.getColumns() / type.getPanelColumns();
  int64_t boxStride = access.getRowsPerBox() / 8 * type.getGroupStride();
  for (auto [box, index] : llvm::enumerate(outermost))
    for (int64_t panel : llvm::seq(copies)) {
      Values coordinates(origin.begin(), origin.end());
      coordinates.front() = origin.front() + panel * type.getPanelColumns();
      coordinates.back() = index;
      if (op.getWrap())
        coordinates.end()[-2] =
            (origin.end()[-2] + box * access.getRowsPerBox()) %
            op.getMemref().getType().getDimSize(1);
      ptx::copyTensor(b,
                      b.wrap(operands.getBuffer().front()) +
                          (box * boxStride + panel * type.getPanelStride()),
                      b.frame.getTensorMap(op.getMap()), coordinates, barrier);
    }
  return {};
}

void attn::addBulkCopyLowering(Lowerings &lowerings) {
  lowerings.add(lowerBulkCopy);
}
