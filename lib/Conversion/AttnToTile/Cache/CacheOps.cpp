//===- CacheOps.cpp - Divide cache operations into kernels and items ------===//

#include "CacheOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::attn;

static int64_t getHeads(Value tokens) {
  return cast<MemRefType>(tokens.getType()).getDimSize(1);
}

//===----------------------------------------------------------------------===//
// Work items
//===----------------------------------------------------------------------===//

ScheduleAttr attn::getCacheSchedule(MLIRContext *context, TileShape tile,
                                    const Chip &chip) {
  constexpr int64_t kMostWarps = 4, kWidestSchedule = 256;
  int64_t warps = llvm::divideCeilSigned(tile.rows * tile.columns,
                                         kItemElements / kMostWarps);
  Schedule schedule{{tile.rows, std::min(tile.columns, kWidestSchedule)}};
  if (!chip.isCpu())
    schedule.rowWarps = std::min({warps, tile.rows, kMostWarps});
  return ScheduleAttr::get(context, schedule);
}

/// Divides the heads evenly among as few items as can hold them.
static TileShape divideHeads(int64_t heads, int64_t width) {
  int64_t items = llvm::divideCeilSigned(
      heads, std::max<int64_t>(kItemElements / width, 1));
  return {llvm::divideCeilSigned(heads, items), width};
}

TokenKernel::TokenKernel(Operation *op, Value model, int64_t width,
                         const Chip &chip, int64_t pieces)
    : TokenKernel(op, model, divideHeads(getHeads(model), width), chip,
                  pieces) {}

TokenKernel::TokenKernel(Operation *op, Value model, TileShape tile,
                         const Chip &chip, int64_t pieces)
    : KernelBuilder(op, getCacheSchedule(op->getContext(), tile, chip)),
      model(model), rows(tile.rows),
      itemsPerToken(llvm::divideCeilSigned(getHeads(model), rows) * pieces) {
  token = getItem() / itemsPerToken;
  firstHead = getItem() % itemsPerToken / pieces * rows;
  piece = getItem() % pieces;
  rowCount = getHeads(model) % rows == 0
                 ? device.i32(rows)
                 : device.i32(getHeads(model)) - firstHead;
}

void TokenKernel::requireTokens(Value buffer) {
  requireExtent(buffer, 0, countTokens(),
                "as in '" + describeBuffer(model) + "'");
}

Access TokenKernel::accessHeads(Value buffer, ValueRange outer) {
  Value zero = device.i32(0);
  Access access;
  access.memref = buffer;
  access.indices = outer;
  access.indices.push_back(firstHead);
  access.box.assign(outer.size(), 1);
  access.box.push_back(rows);
  ArrayRef<int64_t> columns = cast<MemRefType>(buffer.getType())
                                  .getShape()
                                  .drop_front(access.box.size());
  llvm::append_range(access.box, columns);
  access.columnDims = std::max<size_t>(columns.size(), 1);
  access.indices.resize(access.box.size(), zero);
  access.rowBegin = zero;
  access.rowEnd = rowCount;
  return access;
}

Value TokenKernel::load(Value buffer) {
  requireTokens(buffer);
  Access access = accessHeads(buffer, token);
  return device.load(access, {rows, access.box.size() > 2 ? access.box[2] : 1});
}

void TokenKernel::store(Value tile, Value buffer) {
  requireTokens(buffer);
  device.store(tile, accessHeads(buffer, token));
}

Value TokenKernel::generate(attn_tile::ElementFn body) {
  return device.generate({rows, 1}, body);
}

attn_tile::LaunchOp TokenKernel::launch() {
  return KernelBuilder::launch(countTokens() * itemsPerToken);
}

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

/// Whether `writer` writes a buffer that `user` reads or writes.
static bool disturbs(CacheWriteOp writer, CacheWriteOp user) {
  return llvm::any_of(user->getOperands(), [&](Value operand) {
    return operand == writer.getCache() || operand == writer.getTokenScales();
  });
}

static bool canShareKernel(CacheWriteOp a, CacheWriteOp b) {
  return a.getPositions() == b.getPositions() &&
         getHeads(a.getSources().front()) == getHeads(b.getSources().front()) &&
         !disturbs(a, b) && !disturbs(b, a);
}

/// `first`, and the writes right after it that can share its kernel.
static SmallVector<CacheWriteOp> findNeighbours(CacheWriteOp first) {
  // All their tiles are in registers at once.
  constexpr size_t kMostWrites = 4;
  SmallVector<CacheWriteOp> writes = {first};
  for (Operation *op = first->getNextNode(); op && writes.size() < kMostWrites;
       op = op->getNextNode()) {
    if (isMemoryEffectFree(op))
      continue;
    auto write = dyn_cast<CacheWriteOp>(op);
    if (!write || !llvm::all_of(writes, [&](CacheWriteOp earlier) {
          return canShareKernel(earlier, write);
        }))
      break;
    writes.push_back(write);
  }
  return writes;
}

LogicalResult attn::tileCacheOps(ModuleOp module, const Chip &chip) {
  SmallVector<Operation *> ops;
  module.walk([&](Operation *op) {
    if (isa<CacheWriteOp, WriteRecordsOp, ReadRecordsOp, RotateOp, CopyBlocksOp,
            MergeStatesOp>(op))
      ops.push_back(op);
  });
  DenseSet<Operation *> done;
  for (Operation *op : ops) {
    if (!op->getParentOfType<func::FuncOp>())
      return op->emitOpError("must be inside a func.func");
    if (done.contains(op))
      continue;
    TypeSwitch<Operation *>(op)
        .Case([&](CacheWriteOp first) {
          SmallVector<CacheWriteOp> writes = findNeighbours(first);
          done.insert_range(writes);
          if (shouldScatter(writes, chip))
            tileScatter(writes, chip);
          else
            tileCacheWrites(writes, chip);
        })
        .Case([&](WriteRecordsOp write) { tileWriteRecords(write, chip); })
        .Case([&](ReadRecordsOp read) { tileReadRecords(read, chip); })
        .Case([&](RotateOp rotate) { tileRotate(rotate, chip); })
        .Case([&](CopyBlocksOp copy) { tileCopyBlocks(copy, chip); })
        .Case([&](MergeStatesOp merge) { tileMergeStates(merge, chip); });
  }
  for (Operation *op : ops)
    op->erase();
  return success();
}
