//===- AttnViews.cpp - Buffers seen as keys or values ---------------------===//

#include "Verifiers.h"

using namespace mlir;
using namespace mlir::attn;

SmallVector<Segment, 2> attn::getSegments(Value view) {
  if (auto slice = view.getDefiningOp<KVSliceOp>())
    view = slice.getSource();
  SmallVector<Value, 2> parts = {view};
  if (auto concat = view.getDefiningOp<ConcatKVOp>())
    parts = {concat.getFirst(), concat.getSecond()};
  SmallVector<Segment, 2> segments;
  for (Value part : parts) {
    auto list = part.getDefiningOp<IndexedKVOp>();
    auto source =
        (list ? list.getSource() : part).getDefiningOp<ViewOpInterface>();
    if (!source)
      return {};
    segments.push_back({source, list});
  }
  return segments;
}

ViewOpInterface attn::getView(Value view) {
  SmallVector<Segment, 2> segments = getSegments(view);
  return segments.empty() ? nullptr : segments.front().view;
}

/// The extent of the memory's last dimension.
static int64_t getStoredDim(ViewOpInterface op) {
  return op.getRecordAttr() ? op.getMemory().getType().getShape().back()
                            : op.getViewType().getDim();
}

static LogicalResult verifyRecords(ViewOpInterface op, int64_t rank) {
  KVType view = op.getViewType();
  RecordAttr record = op.getRecordAttr();
  if (op.getTokenScales())
    return op.emitOpError("takes records or token_scales, not both");
  if (getBits(view.getElementType()) != 16 ||
      view.getDim() != record.getColumns())
    return op.emitOpError() << "must view its records as "
                            << record.getColumns() << " f16 or bf16";
  if (op.getMemory().getType().getRank() != rank)
    return op.emitOpError("needs each record in one dimension");
  return record.verifyBuffers(op, op.getMemory(), op.getTail());
}

/// `tokens` is the shape of the memory without `dim`.
static LogicalResult verifyScales(ViewOpInterface op,
                                  ArrayRef<int64_t> tokens) {
  TypedValue<MemRefType> scales = op.getScales();
  TypedValue<MemRefType> tokenScales = op.getTokenScales();
  if (!scales && !tokenScales)
    return success();
  // What attn.widen_kv puts in the workspace keeps its scales.
  if (!isFormat(op.getViewType().getElementType()) && !op.getRecordAttr() &&
      !op.getMemory().getDefiningOp<memref::AllocOp>())
    return op.emitOpError("takes scales only for 8-bit elements");
  if (scales && tokenScales)
    return op.emitOpError("takes scales or token_scales, not both");
  if (tokenScales && tokenScales.getType().getRank() != std::ssize(tokens))
    return op.emitOpError() << "token_scales must have " << tokens.size()
                            << " dimensions, as the memory has without dim";

  // A dynamic extent is checked with each call.
  MemRefType type = (scales ? scales : tokenScales).getType();
  SmallVector<int64_t> shape(tokens.take_back(type.getRank()));
  if (scales && shape.size() == 2)
    shape.front() = kAny;
  for (auto [expected, extent] : llvm::zip(shape, type.getShape()))
    if (extent == kAny)
      expected = kAny;
  return verifyBuffer(op, "the scales", scales ? scales : tokenScales, shape);
}

static LogicalResult verifyView(ViewOpInterface op, ArrayRef<int64_t> tokens) {
  KVType view = op.getViewType();
  bool paged = isa<PagedKVOp, PooledKVOp>(op);
  if (paged != (view.getPage() != 0))
    return op.emitOpError()
           << "result must have " << (paged ? "a" : "no") << " page size";
  if (op.getRecordAttr())
    return failure(failed(verifyRecords(op, std::ssize(tokens) + 1)) ||
                   failed(verifyScales(op, tokens)));
  if (op.getTail())
    return op.emitOpError("takes a tail only with records");
  Type element = op.getMemory().getType().getElementType();
  if (element != view.getElementType())
    return op.emitOpError()
           << "views " << element << " as " << view.getElementType();
  return verifyScales(op, tokens);
}

//===----------------------------------------------------------------------===//
// PagedKVOp
//===----------------------------------------------------------------------===//

LogicalResult PagedKVOp::verify() {
  if (static_cast<bool>(getOffsets()) != (getTable().getType().getRank() == 1))
    return emitOpError("takes offsets exactly if the table has one dimension");
  if (getLengths() ? static_cast<bool>(getLastPage())
                   : !getLastPage() || !getOffsets())
    return emitOpError("needs either lengths, or offsets and last_page");
  KVType view = getType();
  return failure(
      failed(verifyView(*this, {kAny, view.getPage(), view.getHeads()})) ||
      failed(verifyPool(*this, "the pool", getPool(), view.getPage(),
                        view.getHeads(), getStoredDim(*this))) ||
      failed(verifyBuffer(*this, "the table", getTable(), {})));
}

SmallVector<Value> PagedKVOp::getSequenceBuffers() {
  return {getTable(), getOffsets(), getLengths(), getLastPage()};
}

Scalar PagedKVOp::countSequences(ScalarBuilder &b) {
  return b.dim(getLengths() ? getLengths() : getLastPage(), 0);
}

Scalar PagedKVOp::getCapacity(ScalarBuilder &b) {
  Scalar pages = b.dim(getTable(), getTable().getType().getRank() - 1);
  return (pages * getType().getPage()).min(kMaxLength);
}

//===----------------------------------------------------------------------===//
// RaggedKVOp
//===----------------------------------------------------------------------===//

LogicalResult RaggedKVOp::verify() {
  KVType view = getType();
  return failure(
      failed(verifyView(*this, {kAny, view.getHeads()})) ||
      failed(verifyRows(*this, "the tokens", getTokens(),
                        {kAny, view.getHeads(), getStoredDim(*this)})));
}

SmallVector<Value> RaggedKVOp::getSequenceBuffers() { return {getStarts()}; }

Scalar RaggedKVOp::countSequences(ScalarBuilder &b) {
  return (b.dim(getStarts(), 0) - 1).max(0);
}

Scalar RaggedKVOp::getCapacity(ScalarBuilder &b) {
  return b.dim(getTokens(), 0).min(kMaxLength);
}

//===----------------------------------------------------------------------===//
// BatchedKVOp
//===----------------------------------------------------------------------===//

LogicalResult BatchedKVOp::verify() {
  KVType view = getType();
  return failure(
      failed(verifyView(*this, {kAny, kAny, view.getHeads()})) ||
      failed(verifyRows(*this, "the cache", getMemory(),
                        {kAny, kAny, view.getHeads(), getStoredDim(*this)})));
}

SmallVector<Value> BatchedKVOp::getSequenceBuffers() {
  return {getLengths(), getRows(), getLeft()};
}

Scalar BatchedKVOp::countSequences(ScalarBuilder &b) {
  return b.dim(getLengths(), 0);
}

Scalar BatchedKVOp::getCapacity(ScalarBuilder &b) {
  return b.dim(getMemory(), 1).min(kMaxLength);
}

//===----------------------------------------------------------------------===//
// PooledKVOp
//===----------------------------------------------------------------------===//

LogicalResult PooledKVOp::verify() {
  KVType view = getType();
  return failure(
      failed(verifyView(*this, {kAny, view.getPage(), view.getHeads()})) ||
      failed(verifyPool(*this, "the pool", getMemory(), view.getPage(),
                        view.getHeads(), getStoredDim(*this))));
}

SmallVector<Value> PooledKVOp::getSequenceBuffers() { return {}; }

Scalar PooledKVOp::countSequences(ScalarBuilder &) { return {}; }

Scalar PooledKVOp::getCapacity(ScalarBuilder &b) {
  return (b.dim(getMemory(), 0) * getType().getPage()).min(kMaxLength);
}

//===----------------------------------------------------------------------===//
// Views of views
//===----------------------------------------------------------------------===//

LogicalResult IndexedKVOp::verify() {
  if (!getSource().getDefiningOp<ViewOpInterface>())
    return emitOpError("must index a paged, ragged, batched or pooled view");
  bool isShared = getIndices().getType().getDimSize(1) == 1;
  return verifyBuffer(*this, "the indices", getIndices(),
                      {kAny, isShared ? 1 : getType().getHeads()});
}

LogicalResult ConcatKVOp::verify() {
  for (Value part : getOperands()) {
    ViewOpInterface view = getView(part);
    if (!part.getDefiningOp<IndexedKVOp>() || !view || view.getScales() ||
        view.getTokenScales())
      return emitOpError("joins two results of attn.indexed_kv without scales");
  }
  KVType first = getFirst().getType(), second = getSecond().getType();
  if (first.getHeads() != second.getHeads() ||
      first.getDim() != second.getDim() ||
      first.getElementType() != second.getElementType())
    return emitOpError("the two may differ only in their page");
  return success();
}

LogicalResult KVSliceOp::verify() {
  if (getSource().getDefiningOp<KVSliceOp>() || !getView(getSource()))
    return emitOpError("must slice the result of a view op");
  KVType source = getSource().getType(), slice = getType();
  if (slice.getDim() > source.getDim() ||
      slice.getHeads() != source.getHeads() ||
      slice.getPage() != source.getPage() ||
      slice.getElementType() != source.getElementType())
    return emitOpError("may only make dim smaller");
  return success();
}
