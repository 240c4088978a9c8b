//===- TileBuilder.cpp - Shorthands for building tile programs ------------===//

#include "attn/Dialect/Tile/IR/TileBuilder.h"

using namespace mlir;
using namespace mlir::attn_tile;

static RankedTensorType getTileType(TileShape shape, Type element) {
  return RankedTensorType::get({shape.rows, shape.columns}, element);
}

TileShape attn_tile::getTileShape(Value tile) {
  auto type = cast<ShapedType>(tile.getType());
  return {type.getDimSize(0), type.getDimSize(1)};
}

Scalar TileBuilder::fetch(Value memref, ValueRange indices) {
  return wrap(FetchOp::create(*this, memref, indices));
}

Value TileBuilder::load(const Access &access, TileShape shape, Type element) {
  if (!access.record)
    element = getElementTypeOrSelf(access.memref);
  return LoadOp::create(*this, getTileType(shape, element), access.memref,
                        access.indices, access.gather, access.box,
                        access.rowBegin, access.rowEnd, access.transposed,
                        access.wrap, access.columnDims, access.record,
                        access.tail);
}

void TileBuilder::store(Value tile, const Access &access) {
  if (!getElementTypeOrSelf(tile).isInteger(32))
    tile = convert(tile, getElementTypeOrSelf(access.memref));
  StoreOp::create(*this, tile, access.memref, access.indices, access.gather,
                  access.box, access.rowBegin, access.rowEnd, access.transposed,
                  access.wrap, access.columnDims, access.record, access.tail);
}

void TileBuilder::storeScalar(Value value, Value memref, ValueRange indices) {
  Access access;
  access.memref = memref;
  access.indices = indices;
  access.box.assign(indices.size(), 1);
  access.rowBegin = i32(0);
  access.rowEnd = i32(1);
  store(splat({1, 1}, value), access);
}

ScanOp TileBuilder::scan(Value count, Value limit,
                         function_ref<Value(Scalar)> weight) {
  auto op = ScanOp::create(*this, count, limit);
  InsertionGuard guard(*this);
  Block *body = createBlock(&op.getRegion(), {}, getI32Type(), getLoc());
  YieldOp::create(*this, weight(wrap(body->getArgument(0))));
  return op;
}

Scalar TileBuilder::addUp(Scalar sum, Scalar begin, Scalar end,
                          function_ref<Scalar(Scalar)> weight, int64_t scans) {
  auto add = [&](Scalar start, ValueRange old) {
    Scalar total = wrap(old[0]);
    for (int64_t part : llvm::seq(scans)) {
      Scalar first = start + part * ScanOp::kMaxCount;
      auto weigh = [&](Scalar next) { return weight(first + next); };
      total = total + scan(end - first, /*limit=*/Value(), weigh).getSum();
    }
    return SmallVector<Value>{total};
  };
  return wrap(
      forRange(begin, end, i32(scans * ScanOp::kMaxCount), sum, add)[0]);
}

Scalar TileBuilder::countIf(Scalar sum, Scalar begin, Scalar end,
                            function_ref<Scalar(Scalar)> holds, int64_t scans) {
  auto weigh = [&](Scalar number) { return holds(number).select(i32(1), 0); };
  return addUp(sum, begin, end, weigh, scans);
}

Scalar TileBuilder::findFirst(Scalar count,
                              function_ref<Scalar(Scalar)> holds) {
  // It carries how many numbers have failed, and how many have been tried.
  auto allFailed = [](ArrayRef<Scalar> state) {
    return state[0].equals(state[1]);
  };
  auto tryMore = [&](ArrayRef<Scalar> state) {
    Scalar first = state[0];
    ScanOp failed = scan(count - first, i32(0), [&](Scalar next) {
      return holds(first + next).select(i32(1), 0);
    });
    return SmallVector<Value>{first + failed.getTaken(),
                              first + ScanOp::kMaxCount};
  };
  return iterate({i32(0), i32(0)}, allFailed, tryMore).front();
}

Value TileBuilder::splat(TileShape shape, Value element) {
  return SplatOp::create(*this, getTileType(shape, element.getType()), element);
}

Type TileBuilder::buildElementwise(Region &region, ValueRange inputs,
                                   ElementFn body) {
  InsertionGuard guard(*this);
  Block *block = createBlock(&region);
  Elements elements;
  for (Value input : inputs)
    elements.inputs.push_back(
        wrap(block->addArgument(getElementTypeOrSelf(input), getLoc())));
  elements.row = wrap(block->addArgument(getI32Type(), getLoc()));
  elements.column = wrap(block->addArgument(getI32Type(), getLoc()));
  Value result = body(elements);
  YieldOp::create(*this, result);
  return result.getType();
}

Value TileBuilder::buildMap(ValueRange inputs, TileShape shape,
                            ElementFn body) {
  auto op = MapOp::create(*this, getTileType(shape, getF32Type()), inputs);
  Type element = buildElementwise(op.getRegion(), inputs, body);
  op.getResult().setType(getTileType(shape, element));
  return op;
}

Value TileBuilder::map(ValueRange inputs, ElementFn body) {
  TileShape shape{1, 1};
  for (TileShape input : llvm::map_range(inputs, getTileShape))
    shape = {std::max(shape.rows, input.rows),
             std::max(shape.columns, input.columns)};
  return buildMap(inputs, shape, body);
}

Value TileBuilder::generate(TileShape shape, ElementFn body) {
  return buildMap({}, shape, body);
}

Value TileBuilder::mask(Value input, Value step, Value begin, Value end,
                        ElementFn body) {
  auto op = MaskOp::create(*this, input, step, begin, end);
  buildElementwise(op.getRegion(), input, body);
  return op;
}

Value TileBuilder::reduce(Reduction kind, Value input, TileShape shape) {
  if (getTileShape(input) == shape)
    return input;
  return ReduceOp::create(*this, getTileType(shape, getF32Type()), kind, input);
}

Value TileBuilder::asRow(Value column) {
  return AsRowOp::create(
      *this,
      getTileType({1, getTileShape(column).rows}, getElementTypeOrSelf(column)),
      column);
}

Value TileBuilder::slice(Value tile, int64_t first, int64_t columns) {
  if (getTileShape(tile).columns == columns)
    return tile;
  return SliceOp::create(*this,
                         getTileType({getTileShape(tile).rows, columns},
                                     getElementTypeOrSelf(tile)),
                         tile, first);
}

Value TileBuilder::concat(Value left, Value right) {
  TileShape shape = getTileShape(left);
  shape.columns += getTileShape(right).columns;
  return ConcatOp::create(*this, getTileType(shape, getElementTypeOrSelf(left)),
                          left, right);
}

Value TileBuilder::convert(Value tile, Type element) {
  if (getElementTypeOrSelf(tile) == element)
    return tile;
  return ConvertOp::create(*this, getTileType(getTileShape(tile), element),
                           tile);
}
