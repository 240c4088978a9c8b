//===- MapBuilder.h - A map's region for one thread's elements --*- C++ -*-===//

#ifndef ATTN_LIB_CONVERSION_GPUTONVVM_MAPS_MAPBUILDER_H
#define ATTN_LIB_CONVERSION_GPUTONVVM_MAPS_MAPBUILDER_H

#include "../Patterns.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::attn {

/// Copies the region for each element. CSE later shares what depends on the row
/// or on the column alone.
class MapBuilder {
public:
  MapBuilder(ThreadBuilder &b, attn_tile::MapOp op,
             Converted<attn_tile::MapOp> operands);

  /// Builds what `wanted` needs of the region, less what `known` has.
  Value build(Value wanted, Position row, Position column, IRMapping &known);

  /// May give values of the region for the element at the thread's own row and
  /// column, in place of their ops.
  using Shortcut = function_ref<void(int64_t row, int64_t column, IRMapping &)>;
  Values buildAll(Shortcut shortcut = nullptr);

  /// A thread's columns come in groups of neighbours, a period apart.
  int64_t countNeighbours() const;
  int64_t getColumnPeriod() const { return columns[countNeighbours()].offset; }

  /// Of a value of the region.
  bool dependsOnColumn(Value value) const { return byColumn.contains(value); }
  bool dependsOnInputs(Value value) const { return byInputs.contains(value); }

  ThreadBuilder &b;
  Block *body;
  /// Those of the thread.
  SmallVector<Position> rows, columns;

private:
  Value buildOnColumn(Operation *op, Position column, IRMapping &known);

  attn_tile::MapOp op;
  Converted<attn_tile::MapOp> operands;
  DenseSet<Value> byColumn, byInputs;
};

/// These give nothing if the region is not of their kind.
std::optional<Values> buildWithMaskBits(MapBuilder &map);
std::optional<Values> buildWithStridedFetches(MapBuilder &map);

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_GPUTONVVM_MAPS_MAPBUILDER_H
