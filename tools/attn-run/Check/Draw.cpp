//===- Draw.cpp - Makes and draws the arguments of a function -------------===//

#include "Draw.h"
#include "View.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn::run;

/// Of stored values that have a scale: most of an 8-bit range is then in use.
static constexpr double kScaledDeviation = 32;

int64_t run::getExtent(Value buffer, int64_t dimension, int64_t otherwise) {
  int64_t extent = cast<MemRefType>(buffer.getType()).getDimSize(dimension);
  return ShapedType::isDynamic(extent) ? otherwise : extent;
}

Tensor *Draw::create(Value buffer, SmallVector<int64_t> shape) {
  if (!isa_and_present<BlockArgument>(buffer) || tensors.contains(buffer))
    return nullptr;
  auto type = cast<MemRefType>(buffer.getType());
  shape.resize(type.getRank());
  return &tensors.try_emplace(buffer, type, shape, isUnaligned(buffer))
              .first->second;
}

Tensor *Draw::find(Value buffer) {
  auto found = tensors.find(buffer);
  return found == tensors.end() ? nullptr : &found->second;
}

static bool isFp8(Type type) { return type.isFloat(8); }

void Draw::suitFp8Products(TypedValue<MemRefType> query) {
  hasCoarseFp8 |= isFp8(query.getType().getElementType());
}

void Draw::drawRow(Tensor &tensor, Index index, double deviation) {
  bool isCoarse = hasCoarseFp8 && isFp8(tensor.getElementType());
  std::vector<double> row(tensor.getShape().back());
  std::ranges::generate(row, [&] {
    double x = drawNormal();
    return deviation * (isCoarse ? std::round(8 * x) / 8 : x);
  });
  tensor.setRow(index, row);
}

/// Drawing each element of a large cache would take minutes, so its rows are
/// random stretches of one long draw.
void Draw::drawCacheRow(Tensor &cache, Index index, double deviation) {
  constexpr int64_t kStockSize = 1 << 18;
  Type element = cache.getElementType();
  if (!stock || stock->getElementType() != element ||
      stockDeviation != deviation) {
    stock.emplace(MemRefType::get({kStockSize}, element), kStockSize);
    drawRow(*stock, {}, stockDeviation = deviation);
  }
  std::uniform_int_distribution<int64_t> start(0, kStockSize -
                                                      cache.getShape().back());
  cache.forEachUnder(index, 1, [&](Index part) {
    cache.copyRow(part, *stock, start(random));
  });
}

/// Likewise, records repeat.
void Draw::drawRecord(RecordAttr record, Tensor &memory, Tensor *tail,
                      Index index) {
  constexpr int64_t kStockSize = 1 << 10;
  std::vector<RecordBytes> &drawn = recordStock[record];
  drawn.resize(kStockSize);
  RecordBytes &bytes = drawn[drawBelow(kStockSize)];
  if (bytes.empty()) {
    std::vector<double> columns(record.getColumns());
    std::ranges::generate(columns, [&] { return drawNormal(); });
    bytes = getRecord(memory, tail, index);
    encodeRecord(record, columns, bytes);
  }
  setRecord(memory, tail, index, bytes);
}

void Draw::makeNormal(Value buffer, int64_t rows) {
  bool isInteger = getElementTypeOrSelf(buffer).isInteger();
  if (Tensor *tensor = create(buffer, {rows}))
    tensor->forEachIndex(1, [&](Index index) {
      drawRow(*tensor, index, isInteger ? kScaledDeviation : 1);
    });
}

void Draw::makeList(Value buffer, ArrayRef<int64_t> entries) {
  if (Tensor *list = create(buffer, {std::ssize(entries)}))
    list->forEachIndex(0, [&](Index at) {
      list->setInteger(at, at[0] < std::ssize(entries) ? entries[at[0]] : 0);
    });
}

int64_t Draw::makeStarts(Value buffer, ArrayRef<int64_t> lengths) {
  SmallVector<int64_t> starts = {0};
  for (int64_t length : lengths)
    starts.push_back(starts.back() + length);
  makeList(buffer, starts);
  const Tensor &list = tensors.at(buffer);
  return list.getInteger(list.getSize(0) - 1);
}

void Draw::limit(Value list, int64_t most) {
  if (Tensor *entries = list ? find(list) : nullptr)
    entries->forEachIndex(0, [&](Index at) {
      entries->setInteger(at, std::min(entries->getInteger(at), most));
    });
}

SmallVector<int64_t> Draw::shuffle(int64_t count) {
  auto order = llvm::to_vector(llvm::seq(std::max<int64_t>(count, 1)));
  llvm::shuffle(order.begin(), order.end(), random);
  return order;
}

SmallVector<int64_t> Draw::place(RaggedKVOp view, ArrayRef<int64_t> lengths) {
  int64_t tokens = makeStarts(view.getStarts(), lengths) + kSpareRows;
  limit(view.getStarts(), getExtent(view.getMemory(), 0, tokens));
  return {tokens};
}

SmallVector<int64_t> Draw::place(BatchedKVOp view, ArrayRef<int64_t> lengths) {
  int64_t batch = std::ssize(lengths), longest = 0;
  int64_t count =
      getExtent(view.getMemory(), 0, batch + (view.getRows() ? kSpareRows : 0));
  SmallVector<int64_t> order = shuffle(count), rows, left, ends;
  for (auto [sequence, length] : llvm::enumerate(lengths)) {
    rows.push_back(order[sequence % order.size()]);
    // Not random, since keys and values must agree on it.
    left.push_back(view.getLeft() ? (7 * std::ssize(left) + 3) % 20 : 0);
    ends.push_back(left.back() + length);
    longest = std::max(longest, ends.back());
  }
  makeList(view.getRows(), rows);
  makeList(view.getLeft(), left);
  makeList(view.getLengths(), ends);
  for (Value list : {view.getLeft(), view.getLengths()})
    limit(list, getExtent(view.getMemory(), 1, longest));
  return {count, longest + kSpareRows};
}

int64_t Draw::makeTable(Value buffer, ArrayRef<int64_t> counts, Value pool) {
  int64_t total = 0, most = 0, batch = std::ssize(counts);
  for (int64_t count : counts) {
    total += count;
    most = std::max(most, count);
  }
  int64_t pages = getExtent(pool, 0, total + 1);
  bool isList = cast<MemRefType>(buffer.getType()).getRank() == 1;
  if (Tensor *table = create(buffer, {isList ? total + 1 : batch, most + 1})) {
    SmallVector<int64_t> order = shuffle(pages);
    size_t next = 0;
    table->forEachIndex(0, [&](Index at) {
      bool isUsed =
          isList ? at[0] < total : at[0] < batch && at[1] < counts[at[0]];
      table->setInteger(at, isUsed ? order[next++ % order.size()] : kWildPage);
    });
  }
  return pages;
}

SmallVector<int64_t> Draw::place(PagedKVOp view, ArrayRef<int64_t> lengths) {
  int64_t page = view.getType().getPage();
  SmallVector<int64_t> counts, lastPages;
  for (int64_t length : lengths) {
    counts.push_back(llvm::divideCeilSigned(length, page));
    lastPages.push_back(length == 0 ? 0 : (length - 1) % page + 1);
  }
  makeList(view.getLengths(), lengths);
  makeList(view.getLastPage(), lastPages);
  if (view.getOffsets())
    makeStarts(view.getOffsets(), counts);
  int64_t pages = makeTable(view.getTable(), counts, view.getMemory());
  if (const Tensor *table = find(view.getTable()); table && !view.getOffsets())
    limit(view.getLengths(), table->getSize(1) * page);
  return {pages, page};
}

SmallVector<int64_t> Draw::place(PooledKVOp view, ArrayRef<int64_t> lengths) {
  int64_t page = view.getType().getPage();
  return {llvm::sum_of(lengths) / page + 1, page};
}

void Draw::makeView(TypedValue<KVType> view, ArrayRef<int64_t> lengths) {
  for (Segment segment : getSegments(view))
    makeSegment(cast<TypedValue<KVType>>(segment.view->getResult(0)), lengths);
}

void Draw::makeSegment(TypedValue<KVType> value, ArrayRef<int64_t> lengths) {
  ViewOpInterface op = getView(value);
  SmallVector<int64_t> shape =
      TypeSwitch<Operation *, SmallVector<int64_t>>(op)
          .Case<PagedKVOp, RaggedKVOp, BatchedKVOp, PooledKVOp>(
              [&](auto view) { return place(view, lengths); });
  int64_t heads = value.getType().getHeads();
  shape.push_back(heads);
  create(op.getMemory(), shape);
  create(op.getTokenScales(), shape);
  create(op.getTail(), shape);

  auto drawScale = [&] {
    return std::uniform_real_distribution(0.4, 1.4)(random) /
           (op.getRecordAttr() ? 1 : kScaledDeviation);
  };
  if (TypedValue<MemRefType> buffer = op.getScales()) {
    int64_t extents[] = {std::ssize(lengths), heads};
    Index wanted = Index(extents).take_back(buffer.getType().getRank());
    if (Tensor *scales = create(buffer, llvm::to_vector(wanted)))
      scales->forEachIndex(0, [&](Index at) { scales->set(at, drawScale()); });
  }

  // Another view may have drawn other slots of the same memory.
  Tensor *memory = find(op.getMemory()), *scales = find(op.getTokenScales());
  if (!memory)
    return;
  double deviation = op.getScales() || scales ? kScaledDeviation : 1;
  View view(value, [&](Value buffer) { return find(buffer); });
  int64_t sequences = std::min(view.countSequences(), std::ssize(lengths));
  for (int64_t sequence : llvm::seq(sequences)) {
    for (int64_t position : llvm::seq(view.getLength(sequence))) {
      SmallVector<int64_t> index = view.locate(sequence, position);
      if (index.empty())
        continue;
      for (index.push_back(0); index.back() < heads; ++index.back()) {
        if (RecordAttr record = op.getRecordAttr())
          drawRecord(record, *memory, find(op.getTail()), index);
        else
          drawCacheRow(*memory, index, deviation);
        if (scales && scales->contains(index))
          scales->set(index, drawScale());
      }
    }
  }
}
