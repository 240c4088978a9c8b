//===- Regions.h - An op's regions inside a kernel --------------*- C++ -*-===//

#ifndef ATTN_LIB_CONVERSION_ATTNTOTILE_MASKS_REGIONS_H
#define ATTN_LIB_CONVERSION_ATTNTOTILE_MASKS_REGIONS_H

#include "../Common/KernelBuilder.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::attn {

/// Builds a region's load, which gives 0 out of bounds.
Scalar inlineLoad(TileBuilder &b, Value memref, ValueRange indices);

/// Builds the body of a `score` or `mask` region on the given arguments.
/// Returns where each of the region's values went.
IRMapping inlineScalarRegion(TileBuilder &b, Region &region,
                             ValueRange arguments);

/// The key position `first + column`.
struct KeyPlace {
  /// A multiple of `alignment`.
  Scalar first;
  Scalar column;
  int64_t alignment = 1;
};

/// The same, where `key` follows the other `arguments`. What the region takes
/// of it is put in terms of the column, so that neighbours can share the rest.
IRMapping inlineForKey(TileBuilder &b, Region &region, ValueRange arguments,
                       KeyPlace key);

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_ATTNTOTILE_MASKS_REGIONS_H
