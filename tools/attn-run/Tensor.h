//===- Tensor.h - The values of a function, on the host ---------*- C++ -*-===//

#ifndef ATTN_TOOLS_RUN_TENSOR_H
#define ATTN_TOOLS_RUN_TENSOR_H

#include "Errors.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Value.h"
#include "llvm/ADT/APInt.h"

#include <unordered_map>

namespace mlir::attn::run {

using Index = ArrayRef<int64_t>;

/// A scalar. Its type says which member counts.
struct Number {
  Number() = default;
  Number(APInt integer) : integer(std::move(integer)) {}
  Number(double real) : real(real) {}
  /// Wraps around if `type` is too narrow.
  static Number get(Type type, int64_t value);
  /// Signed, except that an `i1` is 0 or 1.
  int64_t toArgument() const {
    return integer.getBitWidth() == 1 ? integer.getZExtValue()
                                      : integer.getSExtValue();
  }

  APInt integer;
  double real = 0;
};

unsigned getWidth(Type type);
/// Of a float type, or of `i8`.
double getLargest(Type type);
/// The nearest number of a float type.
double roundTo(Type type, double value);
APInt encodeFloat(Type type, double value);
double decodeFloat(Type type, uint64_t bits);

class Tensor {
public:
  /// Keeps the static extents and strides of `type`, takes the other extents
  /// from `shape`, and is otherwise dense. All bits start as ones, which in a
  /// float type is a NaN. An unaligned tensor starts one element late.
  Tensor(MemRefType type, Index shape, bool isUnaligned = false);
  /// A dense tensor of `f64`, full of NaN, with the shape of `other`.
  static Tensor getWideLike(const Tensor &other);
  /// A dense copy in `f64`.
  Tensor widen() const;

  Type getElementType() const { return element; }
  Index getShape() const { return shape; }
  Index getStrides() const { return strides; }
  int64_t getSize(unsigned dim) const { return shape[dim]; }
  size_t getRank() const { return shape.size(); }
  /// Of the first element, in `getBytes()`.
  size_t getOrigin() const { return origin; }
  bool contains(Index index) const;
  /// Calls `body` for each index into all but the last `skipped` dimensions
  /// that starts with `prefix`, in order.
  void forEachUnder(Index prefix, unsigned skipped,
                    function_ref<void(Index)> body) const;
  void forEachIndex(unsigned skipped, function_ref<void(Index)> body) const {
    forEachUnder({}, skipped, body);
  }

  // An index that is too short is padded with zeros; `column` is then added to
  // its last entry.
  Number get(Index index, int64_t column = 0) const;
  void set(Index index, const Number &value, int64_t column = 0);
  int64_t getInteger(Index index) const {
    return get(index).integer.getSExtValue();
  }
  void setInteger(Index index, int64_t value) {
    set(index, Number::get(element, value));
  }
  /// The numbers along the last dimension. Integers round and saturate.
  std::vector<double> getRow(Index index) const;
  void setRow(Index index, ArrayRef<double> row);
  /// Copies a row from `source`, whose elements are of the same type.
  void copyRow(Index index, Tensor &source, Index from);

  /// Aligned as a device's allocation would be.
  MutableArrayRef<char> getBytes();

private:
  struct alignas(256) Chunk {
    char bytes[256];
  };

  size_t getByteOffset(Index index, int64_t column) const;

  Type element;
  size_t elementBytes;
  bool isFloat;
  SmallVector<int64_t> shape, strides;
  size_t origin, byteCount = 0;
  std::vector<Chunk> storage;
};

struct ValueHash {
  size_t operator()(Value value) const { return hash_value(value); }
};

/// References to its entries stay valid as it grows.
template <typename T>
using ValueMap = std::unordered_map<Value, T, ValueHash>;

/// What the SSA values of a function stand for.
struct Environment {
  ValueMap<Number> scalars;
  ValueMap<Tensor> tensors;
};

} // namespace mlir::attn::run

#endif // ATTN_TOOLS_RUN_TENSOR_H
