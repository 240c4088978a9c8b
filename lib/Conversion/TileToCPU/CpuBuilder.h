//===- CpuBuilder.h - Loops and vectors over tiles in memory ----*- C++ -*-===//
//
// On the CPU a tile is a buffer in the work item's scratch memory, and each op
// is a loop over its vectors. x86-64-v3 has no 16-bit arithmetic, so a 16-bit
// float is held as the `f32` of the same value everywhere but in the caller's
// buffers. An 8-bit number is held as its bits.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_LIB_CONVERSION_TILETOCPU_CPUBUILDER_H
#define ATTN_LIB_CONVERSION_TILETOCPU_CPUBUILDER_H

#include "attn/Dialect/Tile/IR/Tile.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::attn::cpu {

/// The 32-bit elements of an AVX2 register.
constexpr int64_t kLanes = 8;
constexpr int64_t kCacheLineBytes = 64;

/// A tile in scratch memory. The vectors of a tile of one column run down that
/// column, which is padded to whole vectors.
struct Tile {
  Value data;
  Type element;
  int64_t rows = 0;
  int64_t columns = 0;
  /// Elements from one row to the next.
  int64_t pitch = 0;

  bool isColumn() const { return columns == 1; }
};

/// A memref argument. Sizes and strides are `i64`.
struct Buffer {
  Value data;
  Type element;
  SmallVector<Scalar> sizes;
  SmallVector<Scalar> strides;
};

/// The type in which values of `type` are computed.
Type getHeldType(Type type);

class CpuBuilder : public ScalarBuilder {
public:
  using ScalarBuilder::ScalarBuilder;
  using Values = SmallVector<Value>;

  /// Runs `body` for the multiples of `step` below `end`, as `i64`.
  void loop(int64_t end, int64_t step, function_ref<void(Scalar)> body);
  /// The same, carrying values from each iteration to the next.
  Values loop(int64_t end, int64_t step, ValueRange initial,
              function_ref<Values(Scalar, ValueRange)> body);
  /// Runs `body` with the row and column at which each vector of `tile` starts.
  void forEachVector(const Tile &tile, function_ref<void(Scalar, Scalar)> body);

  /// Returns `value` itself if it is a vector.
  Scalar broadcast(Value value);
  Scalar zero(Type type);

  Value advance(Value pointer, Type element, Value count);
  /// Reads one element, or a vector of them, and gives it in its held type.
  Scalar load(Value pointer, Type element, int64_t lanes = 1);
  void store(Value value, Value pointer, Type element);

  Value getAddress(const Tile &tile, Scalar row, Scalar column);
  Scalar read(const Tile &tile, Scalar row, Scalar column, int64_t lanes);
  void write(Value value, const Tile &tile, Scalar row, Scalar column);
  void copy(const Tile &from, const Tile &to);

  /// Rounds to the 16-bit float `element`, and gives its bits.
  Scalar encode(Value value, Type element);
  Scalar decode(Value bits, Type element);
  Scalar round(Value value, Type element) {
    return decode(encode(value, element), element);
  }

  /// What the kernel's scalars and memrefs have become.
  IRMapping scalars;
  DenseMap<Value, Buffer> buffers;
  /// At least a cache line that is always safe to read.
  Value scratch;
};

// Access.cpp. `gather` is null if the op has none.
void emitLoad(CpuBuilder &b, attn_tile::LoadOp op, const Tile *gather,
              const Tile &result);
void emitStore(CpuBuilder &b, attn_tile::StoreOp op, const Tile *gather,
               const Tile &value);
/// Any of the indices may be a vector.
Value emitFetch(CpuBuilder &b, const Buffer &buffer, ValueRange indices);

// Dot.cpp. `result` may be `acc`.
void emitDot(CpuBuilder &b, const Tile &lhs, const Tile &rhs, bool transposed,
             const Tile &acc, const Tile &result);

// Elementwise.cpp. `result` may be an input of the same shape.
void emitMap(CpuBuilder &b, attn_tile::MapOp op, ArrayRef<Tile> inputs,
             const Tile &result);
void emitReduce(CpuBuilder &b, attn_tile::Reduction kind, const Tile &input,
                const Tile &result);
Value emitAny(CpuBuilder &b, const Tile &input);

// ScalarOps.cpp.
bool canEmitScalarOp(Operation *op);
/// Emits `op` on vectors if one of its operands has become a vector, and
/// records the results in `b.scalars`.
void emitScalarOp(CpuBuilder &b, Operation *op);

} // namespace mlir::attn::cpu

#endif // ATTN_LIB_CONVERSION_TILETOCPU_CPUBUILDER_H
