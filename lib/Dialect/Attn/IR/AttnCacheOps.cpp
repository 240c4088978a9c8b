//===- AttnCacheOps.cpp - Verifiers of the ops that maintain a cache ------===//

#include "Verifiers.h"

using namespace mlir;
using namespace mlir::attn;

/// What one head of one token may take of a thread's registers.
static constexpr int64_t kMaxDim = 1024;

static MemRefType getBufferType(Value buffer) {
  return cast<MemRefType>(buffer.getType());
}

/// Checks a `[tokens, heads, dim]` buffer from which an op takes its shapes.
static LogicalResult verifyTokens(Operation *op, StringRef name, Value buffer) {
  MemRefType type = getBufferType(buffer);
  int64_t heads = type.getDimSize(1), dim = type.getDimSize(2);
  if (heads < 1 || heads > kMaxHeads || dim < 8 || dim > kMaxDim ||
      dim % 8 != 0)
    return op->emitOpError()
           << name << " needs a static head count up to " << kMaxHeads
           << ", and a static dim that is a multiple of 8 up to " << kMaxDim;
  return verifyRows(op, name, buffer, {});
}

//===----------------------------------------------------------------------===//
// Positions
//===----------------------------------------------------------------------===//

static LogicalResult verifyPositions(Operation *op, Value positions) {
  if (!isa_and_present<ListedPositionsOp, NextPositionsOp>(
          positions.getDefiningOp()))
    return op->emitOpError("positions must come straight from "
                           "attn.listed_positions or attn.next_positions");
  return success();
}

LogicalResult ListedPositionsOp::verify() {
  return verifyBuffer(*this, "the list", getList(), {});
}

LogicalResult NextPositionsOp::verify() {
  if (getTable() && getRows())
    return emitOpError("takes a table or rows, not both");
  return verifyBuffer(*this, "the table", getTable(), {});
}

LogicalResult RotaryOp::verify() {
  if (getPairs() < 1)
    return emitOpError("the tables need a static number of columns");
  return failure(failed(verifyBuffer(*this, "the tables", getCos(), {})) ||
                 failed(verifyPositions(*this, getPositions())));
}

static LogicalResult verifyRotation(Operation *op, Value rotation,
                                    Value tokens) {
  auto rotary = rotation.getDefiningOp<RotaryOp>();
  if (!rotary)
    return op->emitOpError("a rotation must come straight from attn.rotary");
  MemRefType type = getBufferType(tokens);
  if (isFormat(type.getElementType()))
    return op->emitOpError("cannot rotate 8-bit elements");
  if (rotary.getPairs() > type.getDimSize(2) / 2)
    return op->emitOpError() << "cannot rotate " << rotary.getPairs()
                             << " pairs in a head of " << type.getDimSize(2);
  return success();
}

//===----------------------------------------------------------------------===//
// New tokens
//===----------------------------------------------------------------------===//

static LogicalResult verifyScales(CacheWriteOp op, int64_t heads) {
  Value scales = op.getScales();
  if (!scales && !op.getTokenScales())
    return success();
  if (!isFormat(op.getCache().getType().getElementType()))
    return op.emitOpError("takes scales only for an 8-bit cache");
  if (scales && op.getTokenScales())
    return op.emitOpError("takes scales or token_scales, not both");
  scales = scales ? scales : op.getTokenScales();
  MemRefType type = getBufferType(scales);
  if (type.getRank() == 2 &&
      !op.getPositions().getDefiningOp<NextPositionsOp>())
    return op.emitOpError("scales for each sequence need attn.next_positions");

  // A dynamic extent is checked with each call.
  SmallVector<int64_t> shape(type.getRank(), kAny);
  if (!shape.empty() && type.getShape().back() != kAny)
    shape.back() = heads;
  return verifyBuffer(op, "the scales", scales, shape);
}

LogicalResult CacheWriteOp::verify() {
  OperandRange sources = getSources();
  if (sources.empty() || sources.size() > 2)
    return emitOpError("takes one source or two");
  int64_t heads = getBufferType(sources.front()).getDimSize(1), dim = 0;
  for (Value source : sources) {
    if (failed(verifyTokens(*this, "a source", source)) ||
        failed(verifyBuffer(*this, "a source", source, {kAny, heads})))
      return failure();
    dim += getBufferType(source).getDimSize(2);
  }
  if (failed(verifyPool(*this, "the cache", getCache(), kAny, heads, dim)))
    return failure();
  MemRefType cache = getCache().getType();
  if (cache.getRank() == 5 &&
      getBufferType(sources.front()).getDimSize(2) % cache.getDimSize(4) != 0)
    return emitOpError("the last dimension of the cache must divide the dim of "
                       "each source");
  return failure(failed(verifyPositions(*this, getPositions())) ||
                 (getRotation() && failed(verifyRotation(*this, getRotation(),
                                                         sources.back()))) ||
                 failed(verifyScales(*this, heads)));
}

/// `tokens` are the buffers whose columns the records hold.
template <typename Op>
static LogicalResult verifyRecords(Op op, ValueRange tokens) {
  if (tokens.empty() || tokens.size() > 2)
    return op.emitOpError("takes one source or two");
  int64_t heads = op.getCache().getType().getDimSize(2), columns = 0;
  ArrayRef<FieldAttr> fields = op.getRecord().getFields();
  for (Value buffer : tokens) {
    if (failed(verifyTokens(op, "a buffer of tokens", buffer)))
      return failure();
    if (getBufferType(buffer).getDimSize(1) != heads)
      return op.emitOpError("the cache must have the heads of the tokens");
    columns = getBufferType(buffer).getDimSize(2);
    for (; columns > 0 && !fields.empty(); fields = fields.drop_front())
      columns -= fields.front().getCount();
    if (columns != 0)
      break;
  }
  if (columns != 0 || !fields.empty())
    return op.emitOpError() << "the tokens must hold the record's "
                            << op.getRecord().getColumns()
                            << " columns, each buffer those of whole fields";
  return failure(
      failed(op.getRecord().verifyBuffers(op, op.getCache(), op.getTail())) ||
      failed(verifyPositions(op, op.getPositions())));
}

LogicalResult WriteRecordsOp::verify() {
  if (failed(verifyRecords(*this, getSources())))
    return failure();
  // A dynamic extent is checked with each call.
  if (!getScales() || !getScales().getType().hasStaticShape())
    return success();
  SmallVector<int64_t> shape(getScales().getType().getRank(),
                             getCache().getType().getDimSize(2));
  return verifyBuffer(*this, "the scales", getScales(), shape);
}

LogicalResult ReadRecordsOp::verify() { return verifyRecords(*this, getOut()); }

LogicalResult RotateOp::verify() {
  if (getInput() == getOut())
    return emitOpError("cannot write over its input");
  ArrayRef<int64_t> shape = getInput().getType().getShape();
  return failure(failed(verifyTokens(*this, "the input", getInput())) ||
                 failed(verifyRows(*this, "the output", getOut(),
                                   {kAny, shape[1], shape[2]})) ||
                 failed(verifyRotation(*this, getRotation(), getInput())));
}

//===----------------------------------------------------------------------===//
// Blocks and states
//===----------------------------------------------------------------------===//

static LogicalResult verifyBlocks(Operation *op, Value source,
                                  Value destination) {
  MemRefType type = getBufferType(source), other = getBufferType(destination);
  if (type.getRank() < 2 ||
      *llvm::min_element(type.getShape().drop_front()) < 1)
    return op->emitOpError() << "the blocks of " << type
                             << " need at least one dimension, all static";
  uint64_t elements = 1;
  for (uint64_t extent : type.getShape().drop_front())
    elements = llvm::SaturatingMultiply(elements, extent);
  if (elements > kMaxLength)
    return op->emitOpError("a block must have fewer than 2^30 elements");
  if (type.getElementType() != other.getElementType() ||
      type.getRank() != other.getRank() ||
      type.getShape().drop_front() != other.getShape().drop_front())
    return op->emitOpError()
           << "cannot copy blocks of " << type << " into " << other;
  if (failed(verifyBuffer(op, "a source", source, {})) ||
      failed(verifyBuffer(op, "a destination", destination, {})))
    return failure();
  if (!type.getElementType().isF32() &&
      (type.getShape().back() % 8 != 0 || !type.isLastDimUnitStride() ||
       !other.isLastDimUnitStride()))
    return op->emitOpError("the last dimension of narrow elements must be "
                           "contiguous, and a multiple of 8");
  return success();
}

LogicalResult CopyBlocksOp::verify() {
  if (getSources().empty() || getSources().size() != getDestinations().size())
    return emitOpError("needs sources, and a destination for each");
  for (auto [source, destination] : llvm::zip(getSources(), getDestinations()))
    if (failed(verifyBlocks(*this, source, destination)))
      return failure();
  return verifyBuffer(*this, "the pairs", getPairs(), {kAny, 2});
}

LogicalResult MergeStatesOp::verify() {
  if (failed(verifyTokens(*this, "the left side", getLeft())))
    return failure();
  int64_t heads = getLeft().getType().getDimSize(1),
          dim = getLeft().getType().getDimSize(2);
  return failure(
      failed(verifyRows(*this, "the right side", getRight(),
                        {kAny, heads, dim})) ||
      failed(verifyRows(*this, "the output", getOut(), {kAny, heads, dim})) ||
      llvm::any_of(ArrayRef<Value>{getLeftLse(), getRightLse(), getLse()},
                   [&](Value lse) {
                     return failed(
                         verifyBuffer(*this, "lse", lse, {kAny, heads}));
                   }));
}
