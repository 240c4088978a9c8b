//===- KeyView.cpp - Where a sequence's keys and values are ---------------===//

#include "KeyView.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

using namespace mlir;
using namespace mlir::attn;

//===----------------------------------------------------------------------===//
// The host's side
//===----------------------------------------------------------------------===//

static void requireLeadingExtents(KernelBuilder &kernel, Value buffer,
                                  Value model, int64_t dimensions) {
  for (int64_t dimension = 0; dimension < dimensions; ++dimension)
    kernel.requireExtent(buffer, dimension, kernel.host.dim(model, dimension),
                         "as in '" + describeBuffer(model) + "'");
}

static void requireSequenceBuffers(KernelBuilder &kernel, ViewOpInterface view,
                                   Scalar sequences) {
  auto requireOneEach = [&](Value buffer) {
    kernel.requireExtent(buffer, 0, sequences, "the number of sequences");
  };
  if (auto paged = dyn_cast<PagedKVOp>(*view)) {
    if (paged.getOffsets())
      kernel.requireExtent(paged.getOffsets(), 0, sequences + 1,
                           "one more than the sequences");
    else
      requireOneEach(paged.getTable());
  } else if (auto batched = dyn_cast<BatchedKVOp>(*view)) {
    requireOneEach(batched.getRows());
    requireOneEach(batched.getLeft());
    if (batched.getRows())
      return;
    Scalar rows = kernel.host.dim(view.getMemory(), 0);
    kernel.require(rows >= sequences,
                   "dimension 0 of '" + describeBuffer(view.getMemory()) +
                       "' must be at least {0} (the number of sequences), but "
                       "is {1}",
                   {sequences, rows});
  }
}

static void requireScales(KernelBuilder &kernel, ViewOpInterface view,
                          Scalar sequences) {
  if (auto tail = view.getTail())
    requireLeadingExtents(kernel, tail, view.getMemory(),
                          tail.getType().getRank() - 2);
  if (auto scales = view.getTokenScales())
    requireLeadingExtents(kernel, scales, view.getMemory(),
                          scales.getType().getRank());
  auto scales = view.getScales();
  int64_t rank = scales ? scales.getType().getRank() : 0;
  if (rank == 2)
    kernel.requireExtent(scales, 0, sequences, "the number of sequences");
  if (rank > 0)
    kernel.requireExtent(scales, rank - 1,
                         kernel.host.index(view.getViewType().getHeads()),
                         "the number of KV heads");
}

void KeyView::requireShapes(KernelBuilder &kernel, ViewOpInterface keys,
                            ViewOpInterface values, Scalar sequences) {
  requireSequenceBuffers(kernel, keys, sequences);
  requireScales(kernel, keys, sequences);
  if (values == keys)
    return;
  requireScales(kernel, values, sequences);
  // Page ids are checked against each pool, but other places only against keys.
  if (!isa<PagedKVOp>(keys))
    requireLeadingExtents(kernel, values.getMemory(), keys.getMemory(),
                          isa<BatchedKVOp>(keys) ? 2 : 1);
}

Scalar attn::countPages(KernelBuilder &kernel, ViewOpInterface keys,
                        ViewOpInterface values) {
  Scalar pages = kernel.host.dim(keys.getMemory(), 0);
  return kernel.pass(pages.min(kernel.host.dim(values.getMemory(), 0)));
}

//===----------------------------------------------------------------------===//
// Sequences
//===----------------------------------------------------------------------===//

KeySequence KeyView::locate(Scalar sequence) {
  return TypeSwitch<Operation *, KeySequence>(view)
      .Case<PagedKVOp, RaggedKVOp, BatchedKVOp, PooledKVOp>(
          [&](auto op) { return locate(op, sequence); });
}

KeySequence KeyView::locate(PagedKVOp paged, Scalar sequence) {
  if (!paged.getOffsets()) {
    Scalar capacity = getCapacity();
    Scalar given = b.fetch(paged.getLengths(), sequence);
    Scalar length = given.clamp(0, capacity);
    return {sequence, length, {}, {}, length.equals(given)};
  }
  int64_t page = paged.getType().getPage();
  Span pages = fetchSpan(kernel, paged.getOffsets(),
                         kernel.host.dim(paged.getTable(), 0), sequence);
  Scalar room = pages.count.min(kMaxLength / page + 1) * page, given;
  if (paged.getLengths()) {
    given = b.fetch(paged.getLengths(), sequence);
  } else {
    Scalar last = b.fetch(paged.getLastPage(), sequence);
    Scalar fits = last.below(page + 1);
    given = (room > 0).select(fits.select(room - page + last, -1), 0);
  }
  Scalar length = given.clamp(0, room.min(kMaxLength));
  return {
      sequence, length, pages.first, {}, pages.isValid & length.equals(given)};
}

KeySequence KeyView::locate(RaggedKVOp ragged, Scalar sequence) {
  Span tokens = fetchSpan(kernel, ragged.getStarts(),
                          kernel.host.dim(ragged.getTokens(), 0), sequence);
  Scalar isValid = tokens.isValid & (tokens.count <= kMaxLength);
  return {sequence, tokens.count.min(kMaxLength), tokens.first, {}, isValid};
}

KeySequence KeyView::locate(BatchedKVOp batched, Scalar sequence) {
  Scalar capacity = getCapacity(), row = sequence;
  Scalar given = b.fetch(batched.getLengths(), sequence);
  Scalar end = given.clamp(0, capacity);
  if (batched.getRows()) {
    row = b.fetch(batched.getRows(), sequence);
    Scalar rows = kernel.pass(kernel.host.dim(batched.getMemory(), 0));
    end = row.below(rows).select(end, 0);
  }
  Scalar start = b.i32(0), isValid = end.equals(given);
  if (batched.getLeft()) {
    Scalar left = b.fetch(batched.getLeft(), sequence);
    start = left.clamp(0, end);
    isValid = isValid & start.equals(left);
  }
  return {sequence, end - start, start, row, isValid};
}

KeySequence KeyView::locate(PooledKVOp, Scalar sequence) {
  return {sequence, getCapacity(), {}, {}, b.i1(true)};
}

//===----------------------------------------------------------------------===//
// Keys
//===----------------------------------------------------------------------===//

Scalar KeyView::fetchPage(const KeySequence &sequence, Scalar page) {
  auto paged = cast<PagedKVOp>(*view);
  if (paged.getOffsets())
    return b.fetch(paged.getTable(), sequence.start + page);
  return b.fetch(paged.getTable(), {sequence.number, page});
}

Access KeyView::access(const KeySequence &sequence, Scalar head, Scalar first,
                       int64_t count, Scalar begin, int64_t alignment) {
  Value zero = b.i32(0);
  Access access;
  access.rowBegin = matchPattern(begin, m_Zero()) ? zero : begin - first;
  access.rowEnd = sequence.length - first;
  if (int64_t page = view.getViewType().getPage()) {
    // No box crosses the end of a page.
    int64_t perBox = std::gcd(std::gcd(page, count), alignment);
    access.wrap = perBox < page && perBox < count;
    Scalar firstBox = first / perBox;
    access.gather = b.generate({count / perBox, 1}, [&](const Elements &x) {
      return fetchPage(sequence, (firstBox + x.row) / (page / perBox));
    });
    access.indices = {zero, perBox < page ? first % page : zero};
    access.box = {1, perBox};
  } else if (isa<BatchedKVOp>(view)) {
    access.indices = {sequence.row, sequence.start + first};
    access.box = {1, count};
  } else {
    access.indices = {sequence.start + first};
    access.box = {count};
  }
  return addColumns(access, head);
}

SmallVector<Value> KeyView::locateKey(const KeySequence &sequence,
                                      Scalar position) {
  if (int64_t page = view.getViewType().getPage()) {
    Scalar number = position / page;
    return {isa<PagedKVOp>(view) ? fetchPage(sequence, number) : number,
            position % page};
  }
  if (isa<BatchedKVOp>(view))
    return {sequence.row, sequence.start + position};
  return {sequence.start + position};
}

Access KeyView::gather(const KeySequence &sequence, Scalar head,
                       Value positions) {
  int64_t count = attn_tile::getTileShape(positions).rows;
  int64_t dimensions = isa<RaggedKVOp>(view) ? 1 : 2;
  Value zero = b.i32(0);
  // The last index tells what is absent, so nothing waits for a page table.
  auto getIndex = [&](const Elements &x) {
    SmallVector<Value> indices = locateKey(sequence, x[0]);
    Scalar inner = (x[0] < 0).select(b.i32(-1), indices.back());
    return dimensions == 1 ? inner
                           : x.column.equals(0).select(indices.front(), inner);
  };
  Access access;
  access.gather =
      b.map({positions, b.splat({count, dimensions}, zero)}, getIndex);
  access.indices.assign(dimensions, zero);
  access.box.assign(dimensions, 1);
  access.rowBegin = zero;
  access.rowEnd = b.i32(count);
  return addColumns(access, head);
}

Value attn::loadKeys(TileBuilder &b, ViewOpInterface view, const Access &access,
                     int64_t count, Type element) {
  KVType type = view.getViewType();
  return b.convert(
      b.load(access, {count, type.getPaddedDim()}, type.getElementType()),
      element);
}

Value attn::loadPackedKeys(TileBuilder &b, ViewOpInterface view,
                           const Access &access, int64_t count, Type element) {
  Value tile = b.load(access, {count, view.getViewType().getDim()}, element);
  tile.getDefiningOp<attn_tile::LoadOp>().setPacked(true);
  return tile;
}

Access KeyView::addColumns(Access access, Scalar head) {
  Value zero = b.i32(0);
  access.memref = view.getMemory();
  access.record = view.getRecordAttr();
  access.tail = view.getTail();
  access.indices.push_back(head);
  access.box.push_back(1);
  ArrayRef<int64_t> columns =
      view.getMemory().getType().getShape().drop_front(access.box.size());
  access.columnDims = columns.size();
  access.indices.append(columns.size(), zero);
  llvm::append_range(access.box, columns);
  return access;
}
