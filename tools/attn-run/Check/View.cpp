//===- View.cpp - Where a view's keys or values lie -----------------------===//

#include "View.h"
#include "Record.h"

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn::run;

static Span clampSpan(int64_t begin, int64_t end, int64_t limit) {
  begin = std::clamp<int64_t>(begin, 0, limit);
  return {begin, std::clamp(end, begin, limit)};
}

Span Span::between(const Tensor &starts, int64_t index, int64_t limit) {
  return clampSpan(starts.getInteger(index), starts.getInteger(index + 1),
                   limit);
}

int64_t View::getEntry(Value buffer, int64_t sequence, int64_t otherwise) {
  return buffer ? lookup(buffer)->getInteger(sequence) : otherwise;
}

int64_t View::countSequences() {
  if (isa<PooledKVOp>(op))
    return 1;
  if (auto ragged = dyn_cast<RaggedKVOp>(*op))
    return lookup(ragged.getStarts())->getSize(0) - 1;
  if (auto batched = dyn_cast<BatchedKVOp>(*op))
    return lookup(batched.getLengths())->getSize(0);
  auto paged = cast<PagedKVOp>(*op);
  return lookup(paged.getLengths() ? paged.getLengths() : paged.getLastPage())
      ->getSize(0);
}

Span View::getPages(PagedKVOp paged, int64_t sequence) {
  int64_t width = lookup(paged.getTable())->getShape().back();
  if (const Tensor *offsets = lookup(paged.getOffsets()))
    return Span::between(*offsets, sequence, width);
  return {0, width};
}

Span View::getKeys(int64_t sequence) {
  const Tensor &memory = *lookup(op.getMemory());
  if (isa<PooledKVOp>(op))
    return {0, memory.getSize(0) * memory.getSize(1)};
  if (auto ragged = dyn_cast<RaggedKVOp>(*op))
    return Span::between(*lookup(ragged.getStarts()), sequence,
                         memory.getSize(0));
  if (auto batched = dyn_cast<BatchedKVOp>(*op)) {
    if (!memory.contains(getEntry(batched.getRows(), sequence, sequence)))
      return {0, 0};
    return clampSpan(getEntry(batched.getLeft(), sequence, 0),
                     getEntry(batched.getLengths(), sequence, 0),
                     memory.getSize(1));
  }
  auto paged = cast<PagedKVOp>(*op);
  int64_t page = paged.getType().getPage();
  int64_t capacity = getPages(paged, sequence).size() * page;
  int64_t length =
      getEntry(paged.getLengths(), sequence,
               capacity - page + getEntry(paged.getLastPage(), sequence, page));
  return clampSpan(0, length, capacity);
}

SmallVector<int64_t> View::getPositions(int64_t sequence, int64_t head,
                                        int64_t token) {
  int64_t length = getLength(sequence);
  if (!list)
    return llvm::to_vector(llvm::seq(length));
  const Tensor &indices = *lookup(list.getIndices());
  int64_t count = indices.getSize(2), granule = list.getGranuleAttr().getInt();
  if (const Tensor *counts = lookup(list.getCounts()))
    count = counts->getInteger(token * counts->getSize(0) / indices.getSize(0));
  SmallVector<int64_t> positions;
  for (int64_t number : llvm::seq(std::min(count, indices.getSize(2)))) {
    int64_t entry =
        indices.getInteger({token, head % indices.getSize(1), number});
    Span keys = clampSpan(entry * granule, (entry + 1) * granule, length);
    llvm::append_range(positions, llvm::seq(keys.begin, keys.end));
  }
  return positions;
}

SmallVector<int64_t> View::locate(int64_t sequence, int64_t position) {
  int64_t page = op.getViewType().getPage();
  if (isa<PooledKVOp>(op))
    return {position / page, position % page};
  if (isa<RaggedKVOp>(op))
    return {getKeys(sequence).begin + position};
  if (auto batched = dyn_cast<BatchedKVOp>(*op))
    return {getEntry(batched.getRows(), sequence, sequence),
            getKeys(sequence).begin + position};
  auto paged = cast<PagedKVOp>(*op);
  int64_t entry = getPages(paged, sequence).begin + position / page;
  const Tensor &table = *lookup(paged.getTable());
  int64_t id = paged.getOffsets() ? table.getInteger(entry)
                                  : table.getInteger({sequence, entry});
  if (!lookup(op.getMemory())->contains(id))
    return {};
  return {id, position % page};
}

std::vector<double> View::read(int64_t sequence, int64_t position,
                               int64_t head) {
  SmallVector<int64_t> index = locate(sequence, position);
  if (index.empty())
    return std::vector<double>(dim);
  index.push_back(head);

  double scale = 1;
  if (const Tensor *scales = lookup(op.getTokenScales()))
    scale = scales->get(index).real;
  else if (const Tensor *scales = lookup(op.getScales()))
    scale =
        scales->get(Index({sequence, head}).take_back(scales->getRank())).real;

  const Tensor &memory = *lookup(op.getMemory());
  std::vector<double> row;
  if (RecordAttr record = op.getRecordAttr())
    for (double column :
         decodeRecord(record, getRecord(memory, lookup(op.getTail()), index)))
      row.push_back(roundTo(op.getViewType().getElementType(), column));
  else
    memory.forEachUnder(index, 1, [&](Index part) {
      llvm::append_range(row, memory.getRow(part));
    });
  row.resize(dim);
  for (double &element : row)
    element *= scale;
  return row;
}
