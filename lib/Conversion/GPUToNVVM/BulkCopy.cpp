//===- BulkCopy.cpp - Tiles by tensor copies ------------------------------===//
//
// The coordinates here follow the maps that attn-describe-tensors makes.
//
//===----------------------------------------------------------------------===//

#include "TileLocator.h"

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn_gpu;

static constexpr int64_t kUnrolledBoxes = 8;
static constexpr int64_t kBoxesPerBranch = 4;

/// Of the first box and panel, innermost first.
static SmallVector<Scalar> getOrigin(ThreadBuilder &b, BulkCopyOp op,
                                     ArrayRef<ValueRange> operands) {
  auto indices = llvm::map_to_vector(
      operands, [&](ValueRange index) { return b.wrap(index.front()); });
  if (!op.getBuffer().getType().getInterleaved())
    return llvm::to_vector(llvm::reverse(indices));
  Scalar zero = b.i32(0);
  return {indices.back(), zero, zero, zero, indices.front()};
}

/// Starts the copies of one box, whose outermost coordinate is `index`.
static void copyBox(ThreadBuilder &b, BulkCopyOp op,
                    Converted<BulkCopyOp> operands, ArrayRef<Scalar> origin,
                    Scalar box, Value index) {
  BufferType type = op.getBuffer().getType().getCodes();
  int64_t rows = cast<attn_tile::AccessOpInterface>(*op).getRowsPerBox();
  Values coordinates(origin.begin(), origin.end());
  coordinates.back() = index;
  if (op.getWrap())
    coordinates.end()[-2] = (origin.end()[-2] + box * rows) %
                            op.getMemref().getType().getDimSize(1);
  Scalar offset = box * (rows / 8 * type.getGroupStride());
  int64_t copies = type.getInterleaved() ? 1 : type.getPanels();
  for (int64_t panel : llvm::seq(copies)) {
    coordinates.front() = origin.front() + panel * type.getPanelColumns();
    ptx::copyTensor(b,
                    b.wrap(operands.getBuffer().front()) +
                        (offset + panel * type.getPanelStride()),
                    b.frame.getTensorMap(op.getMap()), coordinates,
                    operands.getBarrier().front());
  }
}

static Values lowerBulkCopy(ThreadBuilder &b, BulkCopyOp op,
                            Converted<BulkCopyOp> operands) {
  auto access = cast<attn_tile::AccessOpInterface>(*op);
  BufferType whole = op.getBuffer().getType(), type = whole.getCodes();
  if (whole.getPacking())
    copyScales(b, TileLocator(b, op, operands, op.getTail()), whole,
               operands.getBuffer().front(), /*warps=*/1, /*condition=*/{});
  int64_t boxes = access.getCoveredRows() / access.getRowsPerBox();
  SmallVector<Scalar> origin = getOrigin(b, op, operands.getIndices());
  auto enterOneLane = [&] { b.enterIf(ptx::elect(b)); };
  auto expectBytes = [&] {
    ptx::expectBytes(b, operands.getBarrier().front(),
                     access.getCoveredRows() * type.getPanels() *
                         type.getPitch());
  };
  // While the lanes are still together, each tells the index that it holds.
  auto getIndex = [&](Value holder, Value lane) {
    return ptx::shuffleFrom(b, origin.back() + holder, lane);
  };

  // A helper warp has too few registers for the coordinates of many boxes.
  if ((op.getWrap() || boxes > kUnrolledBoxes) && boxes <= kWarpSize) {
    {
      OpBuilder::InsertionGuard guard(b);
      enterOneLane();
      expectBytes();
    }
    Scalar box = b.enterRolledLoop(boxes, 1);
    Value index = getIndex(operands.getGather().front(), box);
    enterOneLane();
    copyBox(b, op, operands, origin, box, index);
    return {};
  }

  SmallVector<Scalar> indices;
  for (int64_t box : llvm::seq(boxes))
    indices.push_back(op.getGather()
                          ? getIndex(operands.getGather()[box / kWarpSize],
                                     b.i32(box % kWarpSize))
                          : origin.back());
  // ptxas may set up all copies of a branch at once, in uniform registers.
  for (int64_t first = 0; first < boxes; first += kBoxesPerBranch) {
    OpBuilder::InsertionGuard guard(b);
    enterOneLane();
    if (first == 0)
      expectBytes();
    for (int64_t box :
         llvm::seq(first, std::min(boxes, first + kBoxesPerBranch)))
      copyBox(b, op, operands, origin, b.i32(box), indices[box]);
  }
  return {};
}

void attn::addBulkCopyLowering(Lowerings &lowerings) {
  lowerings.add(lowerBulkCopy);
}
