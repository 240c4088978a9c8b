//===- Dot.cpp - Matrix products in blocks that fit the registers ---------===//
//
// A block of the result stays in registers for the whole reduction, so that
// each operand that is loaded feeds several independent FMAs. Both operands are
// only ever read along their rows, and neither is repacked.
//
//===----------------------------------------------------------------------===//

#include "CpuBuilder.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn::cpu;

/// Of AVX2's 16 registers; the rest hold operands.
static constexpr int64_t kAccumulators = 12;
/// The most rows in a block of `lhs * rhs`.
static constexpr int64_t kPlainRows = 6;
/// The columns in a block of `lhs * rhs^T`.
static constexpr int64_t kTransposedColumns = 4;

/// Covers `rows` rows with blocks of at most `most`, as even as may be, and so
/// of at most two heights.
static void forEachRowBlock(CpuBuilder &b, int64_t rows, int64_t most,
                            function_ref<void(Scalar, int64_t)> body) {
  int64_t blocks = llvm::divideCeilSigned(rows, most);
  int64_t height = rows / blocks;
  int64_t tallRows = rows % blocks * (height + 1);
  b.loop(tallRows, height + 1, [&](Scalar row) { body(row, height + 1); });
  b.loop(rows - tallRows, height,
         [&](Scalar row) { body(row + tallRows, height); });
}

/// The sum of the lanes of each of four vectors, as one vector.
static Scalar sumLanes(CpuBuilder &b, ValueRange vectors) {
  auto addShuffles = [&](Value x, Value y, ArrayRef<int64_t> first,
                         ArrayRef<int64_t> second) {
    Scalar left = b.wrap(vector::ShuffleOp::create(b, x, y, first));
    return left + vector::ShuffleOp::create(b, x, y, second).getResult();
  };
  auto addNeighbours = [&](Value x, Value y) {
    return addShuffles(x, y, {0, 2, 8, 10, 4, 6, 12, 14},
                       {1, 3, 9, 11, 5, 7, 13, 15});
  };
  Value low = addNeighbours(vectors[0], vectors[1]);
  Value halves = addNeighbours(low, addNeighbours(vectors[2], vectors[3]));
  return addShuffles(halves, halves, {0, 1, 2, 3}, {4, 5, 6, 7});
}

namespace {
struct Product {
  CpuBuilder &b;
  const Tile &lhs, &rhs, &acc, &result;

  /// Lanes are columns of the result: each step adds an outer product.
  void emitPlainBlock(Scalar row, int64_t height, Scalar column,
                      int64_t vectors) const {
    SmallVector<Value> sums;
    for (int64_t i = 0; i < height; ++i)
      for (int64_t j = 0; j < vectors; ++j)
        sums.push_back(readAt(acc, row, i, column, j * kLanes, kLanes));

    sums = b.loop(lhs.columns, 1, sums, [&](Scalar k, ValueRange old) {
      SmallVector<Value> right, next;
      for (int64_t j = 0; j < vectors; ++j)
        right.push_back(readAt(rhs, k, 0, column, j * kLanes, kLanes));
      for (int64_t i = 0; i < height; ++i) {
        Scalar left = b.broadcast(readAt(lhs, row, i, k, 0, 1));
        for (Value factor : right)
          next.push_back(left.fma(factor, old[next.size()]));
      }
      return next;
    });

    for (int64_t i = 0; i < height; ++i)
      for (int64_t j = 0; j < vectors; ++j)
        b.write(sums[i * vectors + j], result, row + i, column + j * kLanes);
  }

  /// Lanes are terms of the reduction, and are added up at the end.
  void emitTransposedBlock(Scalar row, int64_t height, Scalar column) const {
    SmallVector<Value> sums(height * kTransposedColumns, b.broadcast(b.f32(0)));
    sums = b.loop(lhs.columns, kLanes, sums, [&](Scalar k, ValueRange old) {
      SmallVector<Value> left, next = old;
      for (int64_t i = 0; i < height; ++i)
        left.push_back(readAt(lhs, row, i, k, 0, kLanes));
      for (int64_t j = 0; j < kTransposedColumns; ++j) {
        Scalar right = readAt(rhs, column, j, k, 0, kLanes);
        for (int64_t i = 0; i < height; ++i) {
          Value &sum = next[i * kTransposedColumns + j];
          sum = right.fma(left[i], sum);
        }
      }
      return next;
    });

    for (int64_t i = 0; i < height; ++i) {
      Scalar total = sumLanes(
          b, ArrayRef(sums).slice(i * kTransposedColumns, kTransposedColumns));
      b.write(total + readAt(acc, row, i, column, 0, kTransposedColumns),
              result, row + i, column);
    }
  }

  /// Adds the constant offsets last, so that a block's reads share a pointer.
  Scalar readAt(const Tile &tile, Scalar row, int64_t down, Scalar column,
                int64_t across, int64_t lanes) const {
    Value corner = b.advance(b.getAddress(tile, row, column), tile.element,
                             b.i64(down * tile.pitch + across));
    return b.load(corner, tile.element, lanes);
  }
};
} // namespace

void cpu::emitDot(CpuBuilder &b, const Tile &lhs, const Tile &rhs,
                  bool transposed, const Tile &acc, const Tile &result) {
  Product product{b, lhs, rhs, acc, result};
  if (transposed) {
    b.loop(result.columns, kTransposedColumns, [&](Scalar column) {
      forEachRowBlock(b, result.rows, kAccumulators / kTransposedColumns,
                      [&](Scalar row, int64_t height) {
                        product.emitTransposedBlock(row, height, column);
                      });
    });
    return;
  }

  // A lower block is wider, as far as the registers hold its operands too.
  int64_t vectors = result.rows == 1 ? 8 : result.rows == 2 ? 4 : 2;
  while (result.columns % (vectors * kLanes) != 0)
    --vectors;
  b.loop(result.columns, vectors * kLanes, [&](Scalar column) {
    forEachRowBlock(b, result.rows, kPlainRows,
                    [&](Scalar row, int64_t height) {
                      product.emitPlainBlock(row, height, column, vectors);
                    });
  });
}
