//===- Access.cpp - Reading and writing the caller's buffers --------------===//

#include "CpuBuilder.h"
#include "attn/Support/Codes.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn::cpu;

/// How far a load looks ahead.
static constexpr int64_t kPrefetchRows = 8;

namespace {
/// Where a row of a tile lies in its buffer.
struct Row {
  Value address;
  /// If not, the address must not be used.
  Scalar isPresent;
};
} // namespace

/// `row` is one of the rows that the boxes fill, in the op's buffer or in
/// `memref`.
static Row locateRow(CpuBuilder &b, attn_tile::AccessOpInterface op,
                     const Tile *gather, Scalar row, Value memref = {}) {
  auto operand = [&](Value value) {
    return b.wrap(b.scalars.lookup(value)).toI64();
  };
  const Buffer &buffer = b.buffers.at(memref ? memref : op.getMemref());
  SmallVector<Scalar> indices = llvm::map_to_vector(op.getIndices(), operand);
  Scalar isPresent = row >= operand(op.getRowBegin());
  isPresent = isPresent & (row < operand(op.getRowEnd()));

  Scalar rest = row, firstSlot = op.getWrap() ? indices[1] : Scalar();
  ArrayRef<int64_t> box = op.getRowBox();
  for (size_t dim : llvm::reverse(llvm::seq(box.size()))) {
    indices[dim] = indices[dim] + rest % box[dim];
    rest = rest / box[dim];
  }
  if (firstSlot)
    indices[1] = (firstSlot + row) % buffer.sizes[1];
  for (int64_t dim : llvm::seq(gather ? gather->columns : 0)) {
    indices[dim] = indices[dim] + b.read(*gather, rest, b.i64(dim), 1).toI64();
    isPresent = isPresent & indices[dim].below(buffer.sizes[dim]);
  }

  Scalar offset = b.i64(0);
  for (auto [index, stride] : llvm::zip_equal(indices, buffer.strides))
    offset = offset + index * stride;
  return {b.advance(buffer.data, buffer.element, offset), isPresent};
}

static Value locateColumn(CpuBuilder &b, attn_tile::AccessOpInterface op,
                          const Row &row, Scalar column) {
  const Buffer &buffer = b.buffers.at(op.getMemref());
  ArrayRef<int64_t> box = op.getBox();
  size_t outermost = op.getRowBox().size();
  Scalar offset = b.i64(0);
  for (size_t dim : llvm::reverse(llvm::seq(outermost, box.size()))) {
    offset = offset + (dim == outermost ? column : column % box[dim]) *
                          buffer.strides[dim];
    column = column / box[dim];
  }
  return b.advance(row.address, buffer.element, offset);
}

/// Columns move a vector at a time, or else singly.
static int64_t getLanes(attn_tile::AccessOpInterface op) {
  return op.getAdjacentColumns() % kLanes == 0 ? kLanes : 1;
}

/// The rows of one head lie too far apart for the processor's own prefetcher.
/// A prefetch cannot fault, so the row need not be present.
static void prefetch(CpuBuilder &b, const Row &row, int64_t bytes) {
  for (int64_t offset = 0; offset < bytes; offset += kCacheLineBytes)
    LLVM::Prefetch::create(b,
                           b.advance(row.address, b.getI8Type(), b.i64(offset)),
                           /*rw=*/0, /*hint=*/3, /*cache=*/1);
}

/// A vector of the codes from `column` on, of 4 bits or of 8.
static Scalar loadCodes(CpuBuilder &b, Value record, int64_t bits,
                        Scalar column) {
  Value address = b.advance(record, b.getI8Type(), column * bits / 8);
  if (bits == 8)
    return b
        .wrap(LLVM::LoadOp::create(b, VectorType::get(kLanes, b.getI8Type()),
                                   address, 1))
        .to(VectorType::get(kLanes, b.getI32Type()));
  Value word = LLVM::LoadOp::create(b, b.getI32Type(), address, 1);
  Value shifts = arith::ConstantOp::create(
      b, b.getI32VectorAttr({0, 4, 8, 12, 16, 20, 24, 28}));
  return (b.broadcast(word) >> shifts) & 15;
}

/// Unlike other records, these go a vector at a time.
static void unpackBlocks(CpuBuilder &b, attn_tile::LoadOp op, FieldAttr field,
                         Value record, Value tail, Scalar row,
                         const Tile &result) {
  FieldAttr scales = field.getScales();
  b.loop(scales.getCount(), 1, [&](Scalar block) {
    Scalar code = b.load(b.advance(tail, b.getI8Type(), block), b.getI8Type());
    Scalar scale = decode(b, code.toI32() & 0xff, scales.getCodeType());
    if (op.getPacked())
      scale = scale * field.getPackedFactor();
    for (int64_t first = 0; first < field.getGroup(); first += kLanes) {
      Scalar column = block * field.getGroup() + first;
      Scalar values = decode(b, loadCodes(b, record, field.getBits(), column),
                             field.getCodeType()) *
                      b.broadcast(scale);
      b.write(b.round(values, op.getType().getElementType()), result, row,
              column);
    }
  });
}

static void unpackRecord(CpuBuilder &b, attn_tile::LoadOp op,
                         const Tile *gather, Scalar row, const Tile &result) {
  int64_t bytes = op.getBox().back(), first = 0;
  Value record = locateRow(b, op, gather, row).address;
  Value tail = locateRow(b, op, gather, row, op.getTail()).address;
  if (FieldAttr field =
          op.getRecordAttr().getBlocks(op.getMemref(), op.getTail()))
    return unpackBlocks(b, op, field, record, tail, row, result);
  auto readByte = [&](FieldAttr field, Scalar byte) {
    bool isInTail = field.getOffset() >= bytes;
    return b.load(b.advance(isInTail ? tail : record, b.getI8Type(),
                            isInTail ? byte - bytes : byte),
                  b.getI8Type());
  };
  for (FieldAttr field : op.getRecordAttr().getFields()) {
    b.loop(field.getCount(), 1, [&](Scalar index) {
      b.write(b.round(field.read(b, index.toI32(), readByte),
                      op.getType().getElementType()),
              result, row, index + first);
    });
    first += field.getCount();
  }
}

void cpu::emitLoad(CpuBuilder &b, attn_tile::LoadOp op, const Tile *gather,
                   const Tile &result) {
  attn_tile::AccessOpInterface access = op;
  Type element = access.getStoredElement();
  int64_t rows = access.getCoveredRows(), columns = access.getCoveredColumns();
  int64_t lanes = getLanes(op);
  auto clear = [&](Scalar row, int64_t from) {
    b.loop(result.columns - from, lanes, [&](Scalar column) {
      Scalar zero = b.zero(result.element);
      b.write(lanes == 1 ? zero : b.broadcast(zero), result, row,
              column + from);
    });
  };

  b.loop(rows, 1, [&](Scalar row) {
    if (rows > kPrefetchRows && lanes > 1 && op.getColumnDims() == 1)
      prefetch(
          b, locateRow(b, access, gather, (row + kPrefetchRows).min(rows - 1)),
          countBytes(columns, element));
    Row source = locateRow(b, access, gather, row);
    auto copy = [&] {
      if (op.getRecord())
        return unpackRecord(b, op, gather, row, result);
      b.loop(columns, lanes, [&](Scalar column) {
        Value address = locateColumn(b, op, source, column);
        b.write(b.load(address, element, lanes), result, row, column);
      });
      clear(row, columns);
    };
    b.when(source.isPresent, copy, [&] { clear(row, 0); });
  });
  b.loop(result.rows - rows, 1, [&](Scalar row) { clear(row + rows, 0); });
}

void cpu::emitStore(CpuBuilder &b, attn_tile::StoreOp op, const Tile *gather,
                    const Tile &value) {
  attn_tile::AccessOpInterface access = op;
  Type element = access.getStoredElement();
  int64_t lanes = getLanes(op);
  b.loop(access.getCoveredRows(), 1, [&](Scalar row) {
    Row target = locateRow(b, access, gather, row);
    b.when(target.isPresent, [&] {
      b.loop(access.getCoveredColumns(), lanes, [&](Scalar column) {
        Value address = locateColumn(b, op, target, column);
        Scalar read = op.getTransposed() ? b.read(value, column, row, lanes)
                                         : b.read(value, row, column, lanes);
        if (element.isInteger())
          read = read.to(withElement(read.getType(), element));
        b.store(read, address, element);
      });
    });
  });
}

static Value fetchOne(CpuBuilder &b, const Buffer &buffer, ValueRange indices) {
  Scalar inBounds = b.i1(true), offset = b.i64(0);
  for (auto [narrow, size, stride] :
       llvm::zip_equal(indices, buffer.sizes, buffer.strides)) {
    Scalar index = b.wrap(narrow).toI64();
    inBounds = inBounds & index.below(size);
    offset = offset + index * stride;
  }
  // Reading somewhere harmless is cheaper than a branch.
  Value address = LLVM::SelectOp::create(
      b, inBounds, b.advance(buffer.data, buffer.element, offset), b.scratch);
  return inBounds.select(b.load(address, buffer.element), 0);
}

Value cpu::emitFetch(CpuBuilder &b, const Buffer &buffer, ValueRange indices) {
  if (llvm::none_of(indices.getTypes(), llvm::IsaPred<VectorType>))
    return fetchOne(b, buffer, indices);
  SmallVector<Value> elements;
  for (int64_t lane = 0; lane < kLanes; ++lane) {
    auto extract = [&](Value index) -> Value {
      if (!isa<VectorType>(index.getType()))
        return index;
      return vector::ExtractOp::create(b, index, lane);
    };
    elements.push_back(
        fetchOne(b, buffer, llvm::map_to_vector(indices, extract)));
  }
  return vector::FromElementsOp::create(
      b, VectorType::get(kLanes, elements[0].getType()), elements);
}
