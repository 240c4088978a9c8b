//===- Wgmma.cpp - Asynchronous products of a warpgroup -------------------===//

#include "Patterns.h"
#include "attn/Dialect/Tile/Transforms/Utils.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn_gpu;

/// The operand of one instruction. `start` is the buffer's address over 16.
static ptx::MatrixDescriptor describe(BufferType type, Scalar start,
                                      int64_t step, bool rowsContract) {
  int64_t column = getProductDepth(type.getElementType()) * step;
  int64_t offset =
      rowsContract ? 2 * step * type.getGroupStride()
                   : column / type.getPanelColumns() * type.getPanelStride() +
                         countBytes(column % type.getPanelColumns(),
                                    type.getElementType());
  // Without a swizzle, the strides are along the contraction and across it.
  if (type.getPitch() == kVectorBytes) {
    int64_t along = type.getPanelStride(), across = type.getGroupStride();
    if (rowsContract)
      std::swap(along, across);
    return {start, offset, along, across, /*swizzle=*/0};
  }
  return {start, offset, rowsContract ? type.getPanelStride() : 0,
          type.getGroupStride(), type.getPitch()};
}

/// The instruction numbers a thread's registers by 8 columns, each with both
/// its rows. A pending tile keeps that order.
static size_t getTileRegister(size_t index, size_t count) {
  return index / 2 % 2 * (count / 2) + index / 4 * 2 + index % 2;
}

static Values toInstructionOrder(ValueRange tile) {
  return llvm::map_to_vector(llvm::seq(tile.size()), [&](size_t index) {
    return tile[getTileRegister(index, tile.size())];
  });
}

/// The 16 rows of 32 bytes of one step, column by column.
static Values getSquare(Type type, ValueRange fragment, int64_t step) {
  Distribution tile(type);
  Values square;
  for (int64_t word : {2 * step, 2 * step + 1})
    for (int64_t row : {0, 1})
      square.push_back(fragment[tile.getRegister(row, word * tile.packing)]);
  return square;
}

/// ptxas wants each instruction to fit the registers that a thread has at
/// launch, whatever it gets later. Four warpgroups have 128.
static int64_t getWidestProduct(MmaAsyncOp op, int64_t columns) {
  int64_t threads =
      op->getParentOfType<attn_tile::KernelOp>().getSchedule().getThreads();
  return threads > 3 * kWarpgroup * kWarpSize && columns > 192 ? 128 : columns;
}

static Values lowerMmaAsync(ThreadBuilder &b, MmaAsyncOp op,
                            Converted<MmaAsyncOp> operands) {
  BufferType rhs = op.getRhs().getType();
  auto lhs = dyn_cast<BufferType>(op.getLhs().getType());
  bool rowsContract = !op.getTransposed();
  Distribution tile(op.getAcc().getType());
  Scalar rhsStart = getOwnPart(b, rhs, operands.getRhs().front(), tile,
                               op.getTransposed()) /
                    16,
         lhsStart;
  // The fence must come after whatever computes the registers.
  Values fragment, acc;
  if (lhs)
    lhsStart = b.wrap(operands.getLhs().front()) / 16 +
               b.wrap(b.frame.getWarp()) % tile.rows.warps / kWarpgroup *
                   (8 * lhs.getGroupStride() / 16);
  else
    fragment = ptx::pin(b, operands.getLhs());
  if (!attn_tile::isZero(op.getAcc()))
    acc = ptx::pin(b, toInstructionOrder(operands.getAcc()));

  int64_t columns = tile.columns.getPartExtent();
  int64_t widest = getWidestProduct(op, columns);
  NVVM::WgmmaFenceAlignedOp::create(b);
  for (int64_t step :
       llvm::seq((rowsContract ? rhs.getRows() : rhs.getColumns()) /
                 getProductDepth(rhs.getElementType()))) {
    ptx::LeftOperand left =
        lhs ? ptx::LeftOperand(
                  describe(lhs, lhsStart, step, /*rowsContract=*/false))
            : getSquare(op.getLhs().getType(), fragment, step);
    Values next;
    for (int64_t first = 0; first < columns; first += widest) {
      int64_t width = std::min(widest, columns - first);
      ptx::MatrixDescriptor right = describe(rhs, rhsStart, step, rowsContract);
      right.offset += rowsContract
                          ? first / rhs.getPanelColumns() * rhs.getPanelStride()
                          : first / 8 * rhs.getGroupStride();
      next.append(ptx::startProduct(
          b, rhs.getElementType(), width, left, right, rowsContract,
          acc.empty() ? ValueRange()
                      : ValueRange(acc).slice(first / 2, width / 2)));
    }
    acc = next;
  }
  NVVM::WgmmaGroupSyncAlignedOp::create(b);
  return acc;
}

static Values lowerAwait(ThreadBuilder &b, AwaitOp op,
                         Converted<AwaitOp> operands) {
  NVVM::WgmmaWaitGroupSyncOp::create(b, op.getLeaving());
  Values acc = ptx::pin(b, operands.getPending()), tile(acc.size());
  for (auto [index, value] : llvm::enumerate(acc))
    tile[getTileRegister(index, acc.size())] = value;
  return tile;
}

void attn::addWgmmaLowerings(Lowerings &lowerings) {
  lowerings.add(lowerMmaAsync);
  lowerings.add(lowerAwait);
}
