//===- BlockScales.h - The scales of what ldmatrix deals out ----*- C++ -*-===//
//
// A chunk is 16 bytes of a row of codes. Of 8 rows of a chunk, ldmatrix gives a
// lane a quarter of one row or, transposed, an eighth of each of two rows.
// Either part lies within one block, and so has one scale.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_LIB_CONVERSION_GPUTONVVM_BLOCKSCALES_H
#define ATTN_LIB_CONVERSION_GPUTONVVM_BLOCKSCALES_H

#include "Patterns.h"

namespace mlir::attn {

/// Reads and widens each scale of a packed buffer once, for one product.
class BlockScales {
public:
  BlockScales(ThreadBuilder &b, attn_gpu::BufferType type, Value buffer,
              bool transpose)
      : b(b), type(type), buffer(buffer), transpose(transpose) {}

  /// For the two halves of the register that a lane gets of a chunk, in the 8
  /// rows from `row`.
  Value get(int64_t row, int64_t chunk);

private:
  /// Four scales a register: all those of one row, and then of another. The two
  /// rows are neighbours if `transpose`, and otherwise 8 apart.
  const Values &loadRows(int64_t first);

  ThreadBuilder &b;
  attn_gpu::BufferType type;
  Value buffer;
  bool transpose;
  DenseMap<int64_t, Values> rows;
  /// Two pairs, by their first row and their first scale.
  DenseMap<std::pair<int64_t, int64_t>, Values> widened;
};

} // namespace mlir::attn

#endif // ATTN_LIB_CONVERSION_GPUTONVVM_BLOCKSCALES_H
