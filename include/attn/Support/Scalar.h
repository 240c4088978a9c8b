//===- Scalar.h - Scalar arithmetic that reads as arithmetic ----*- C++ -*-===//
//
// Index and softmax arithmetic is hard to follow as a list of `create` calls.
// A Scalar is a Value with operators, each of which builds and folds one op:
//
//   Scalar page = b.wrap(position) / pageSize;
//
// Integer division and remainder are unsigned; comparisons are signed. A vector
// works as a scalar does, lane by lane. The dialects that these ops are from
// come with this header.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_SUPPORT_SCALAR_H
#define ATTN_SUPPORT_SCALAR_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

#include <variant>

namespace mlir::attn {

class Scalar;

/// `element`, or a vector of it if `like` is a vector.
Type withElement(Type like, Type element);

class ScalarBuilder : public ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;
  /// Builds before `op`, with its location.
  explicit ScalarBuilder(Operation *op)
      : ImplicitLocOpBuilder(op->getLoc(), op) {}

  Scalar wrap(Value value);
  Scalar i1(bool value);
  Scalar i32(int64_t value);
  Scalar i64(int64_t value);
  Scalar index(int64_t value);
  Scalar f32(double value);
  /// Builds `condition ? yes() : no()` as an `scf.if`.
  SmallVector<Scalar, 4> choose(Value condition,
                                function_ref<SmallVector<Value>()> yes,
                                function_ref<SmallVector<Value>()> no);
  /// Builds `condition ? fresh() : old`.
  ValueRange renewIf(Value condition, ValueRange old,
                     function_ref<SmallVector<Value>()> fresh);
  /// Builds `if (condition) yes(); else no();`.
  scf::IfOp when(Value condition, function_ref<void()> yes,
                 function_ref<void()> no = nullptr);
  /// Goes on under `condition`; or builds `yes` there, and goes on in its
  /// `else`.
  void enterIf(Value condition);
  void enterElse(Value condition, function_ref<void()> yes);
  /// Builds `for (i = first; i < end; i += step) state = next(i, state)`.
  ValueRange
  forRange(Value first, Value end, Value step, ValueRange state,
           function_ref<SmallVector<Value>(Scalar, ValueRange)> next);
  /// The same without a state.
  void forEach(Value first, Value end, Value step,
               function_ref<void(Scalar)> body);
  /// Builds `while (holds(state)) state = next(state)`, and gives the last.
  SmallVector<Scalar, 4>
  iterate(ValueRange state, function_ref<Value(ArrayRef<Scalar>)> holds,
          function_ref<SmallVector<Value>(ArrayRef<Scalar>)> next);
  /// Runs `body` for the rounds 0, 1 and so on, until it gives false.
  void repeat(function_ref<Value(Scalar round)> body);
  /// An extent of a memref, as an index.
  Scalar dim(Value memref, int64_t dimension);
};

class Scalar : public Value {
public:
  /// A value, or a number that takes the type of the other operand.
  class Operand {
  public:
    Operand(Value value) : content(value) {}
    Operand(std::integral auto number) : content(int64_t(number)) {}
    template <typename Enum>
      requires std::is_enum_v<Enum>
    Operand(Enum number) : content(static_cast<int64_t>(number)) {}
    Operand(double number) : content(number) {}
    Value materialize(ScalarBuilder &builder, Type type) const;

  private:
    std::variant<Value, int64_t, double> content;
  };

  Scalar() = default;
  Scalar(ScalarBuilder &builder, Value value)
      : Value(value), builder(&builder) {}

  Scalar operator+(Operand other) const;
  Scalar operator-(Operand other) const;
  Scalar operator*(Operand other) const;
  Scalar operator/(Operand other) const;
  Scalar operator%(Operand other) const;
  Scalar operator&(Operand other) const;
  Scalar operator|(Operand other) const;
  Scalar operator^(Operand other) const;
  Scalar operator<<(Operand other) const;
  /// Shifts zeros in.
  Scalar operator>>(Operand other) const;
  Scalar operator<(Operand other) const;
  Scalar operator<=(Operand other) const;
  Scalar operator>(Operand other) const;
  Scalar operator>=(Operand other) const;
  Scalar operator-() const;
  /// Negates an i1, whereas `!` asks whether there is a value at all.
  Scalar operator~() const { return *this ^ builder->i1(true); }

  Scalar equals(Operand other) const;
  /// `0 <= this < limit`, for a limit that is not negative.
  Scalar below(Operand limit) const;
  Scalar min(Operand other) const;
  Scalar max(Operand other) const;
  Scalar clamp(Operand low, Operand high) const { return max(low).min(high); }
  Scalar ceilDiv(Operand divisor) const;
  /// `this ? yes : no`. At least one of the two is a value.
  Scalar select(Value yes, Operand no) const;
  Scalar select(double yes, Value no) const;

  /// Converts among the integer types and index, keeping the sign.
  Scalar to(Type type) const;
  Scalar toI32() const { return to(builder->getI32Type()); }
  Scalar toI64() const { return to(builder->getI64Type()); }
  /// To i64, for a value that is not negative.
  Scalar zeroExtend() const;
  /// The same bits as another type of the same width.
  Scalar reinterpret(Type element) const;
  /// From any float.
  Scalar toF32() const;

  Scalar abs() const;
  Scalar exp2() const;
  Scalar log2() const;
  /// These two go by base 2, which every target has.
  Scalar exp() const;
  Scalar log() const;
  Scalar fma(Operand factor, Operand addend) const;
  /// Accurate to a few units in the last place.
  Scalar reciprocal() const;

private:
  template <typename Op, typename... Args>
  Scalar build(Args... args) const;
  template <typename IntOp, typename FloatOp = IntOp>
  Scalar binary(Operand other) const;
  Value like(Operand other) const {
    return other.materialize(*builder, getType());
  }
  bool isFloat() const;

  ScalarBuilder *builder = nullptr;
};

} // namespace mlir::attn

#endif // ATTN_SUPPORT_SCALAR_H
