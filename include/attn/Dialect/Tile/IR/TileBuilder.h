//===- TileBuilder.h - Shorthands for building tile programs ----*- C++ -*-===//

#ifndef ATTN_DIALECT_TILE_IR_TILEBUILDER_H
#define ATTN_DIALECT_TILE_IR_TILEBUILDER_H

#include "attn/Dialect/Tile/IR/Tile.h"
#include "attn/Support/Scalar.h"

namespace mlir::attn_tile {

using attn::Scalar;
using attn::TileShape;

/// The arguments of a map's region.
struct Elements {
  SmallVector<Scalar> inputs;
  Scalar row;
  Scalar column;

  Scalar operator[](size_t index) const { return inputs[index]; }
};

using ElementFn = function_ref<Value(const Elements &)>;

TileShape getTileShape(Value tile);

class TileBuilder : public attn::ScalarBuilder {
public:
  using ScalarBuilder::ScalarBuilder;

  Scalar fetch(Value memref, ValueRange indices);
  /// `element` is what records are decoded to.
  Value load(const Access &access, TileShape shape, Type element = {});
  /// Converts `tile` to the buffer's element type first, unless it holds bytes.
  void store(Value tile, const Access &access);
  /// The indices must be within bounds.
  void storeScalar(Value value, Value memref, ValueRange indices);

  /// `limit` may be null.
  ScanOp scan(Value count, Value limit, function_ref<Value(Scalar)> weight);
  /// Adds to `sum` the `weight` of each number from `begin` up to `end`.
  /// Each step of the loop has the reads of so many `scans` in flight.
  Scalar addUp(Scalar sum, Scalar begin, Scalar end,
               function_ref<Scalar(Scalar)> weight, int64_t scans = 1);
  /// The same for a weight of 1 wherever it `holds`.
  Scalar countIf(Scalar sum, Scalar begin, Scalar end,
                 function_ref<Scalar(Scalar)> holds, int64_t scans = 1);
  /// The first number below `count` for which it `holds`, or else `count`.
  Scalar findFirst(Scalar count, function_ref<Scalar(Scalar)> holds);

  Value splat(TileShape shape, Value element);
  /// The result has the broadcast shape of the inputs.
  Value map(ValueRange inputs, ElementFn body);
  /// A map without inputs.
  Value generate(TileShape shape, ElementFn body);
  Value mask(Value input, Value step, Value begin, Value end, ElementFn body);
  Value reduce(Reduction kind, Value input, TileShape shape);
  Value asRow(Value column);
  Value slice(Value tile, int64_t first, int64_t columns);
  Value concat(Value left, Value right);
  /// Returns `tile` itself if it has that element type.
  Value convert(Value tile, Type element);

private:
  Value buildMap(ValueRange inputs, TileShape shape, ElementFn body);
  /// Returns the type that the region yields.
  Type buildElementwise(Region &region, ValueRange inputs, ElementFn body);
};

} // namespace mlir::attn_tile

#endif // ATTN_DIALECT_TILE_IR_TILEBUILDER_H
