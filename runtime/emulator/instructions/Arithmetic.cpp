//===- Arithmetic.cpp - Arithmetic and comparisons ------------------------===//
//
// An `.approx` instruction gives the host's result, which is at least as exact
// as a GPU's.
//
//===----------------------------------------------------------------------===//

#include "Lanewise.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <limits>

namespace attn::emulator {

static float flushSubnormal(float x) {
  return std::abs(x) < FLT_MIN ? std::copysign(0.0F, x) : x;
}

/// Applies `function`, which takes floats or doubles, to any float type.
template <unsigned Arity, typename Function>
static Action floatwise(Decoder &d, Type type, Function function) {
  if (!type.isFloat())
    d.refuse();
  d.accept("rn");
  if (type.kind == Type::Kind::Half) {
    return uniform<uint32_t, Arity>(d, [=](auto... words) {
      auto half = [&](unsigned shift) {
        float value = function(widen(type.format, words >> shift)...);
        return narrow(type.format, value) << shift;
      };
      return half(0) | half(16);
    });
  }
  if (type.bits == 64)
    return uniform<double, Arity>(d, function);
  if (!d.accept("ftz"))
    return uniform<float, Arity>(d, function);
  return uniform<float, Arity>(d, [=](auto... x) {
    return flushSubnormal(function(flushSubnormal(x)...));
  });
}

template <unsigned Arity, auto Function>
static Action decodeFloat(Decoder &d) {
  return floatwise<Arity>(d, d.type(), Function);
}

template <auto Function>
static Action decodeApproximate(Decoder &d) {
  d.accept("approx");
  return decodeFloat<1, Function>(d);
}

/// For functions whose integer result is the same signed and unsigned.
template <unsigned Arity, typename Function>
static Action decodeWrapping(Decoder &d) {
  Type type = d.type();
  if (type.isFloat())
    return floatwise<Arity>(d, type, Function());
  return withUnsigned(
      d, type, [&]<typename T>(T) { return uniform<T, Arity>(d, Function()); });
}

template <typename T>
static T negate(T x) {
  return static_cast<T>(Word<T>{0} - static_cast<Word<T>>(x));
}

static Action decodeAbs(Decoder &d) {
  Type type = d.type();
  if (type.isFloat())
    return floatwise<1>(d, type, [](auto x) { return std::abs(x); });
  return withInteger(d, type, [&]<typename T>(T) {
    return uniform<T, 1>(d, [](T x) { return x > 0 ? x : negate(x); });
  });
}

/// `min` and `max`: `Prefers` tells whether its first argument wins.
template <typename Prefers>
static Action decodeExtremum(Decoder &d) {
  Type type = d.type();
  if (!type.isFloat())
    return withInteger(d, type, [&]<typename T>(T) {
      T least = d.accept("relu") ? 0 : std::numeric_limits<T>::min();
      return uniform<T, 2>(d, [=](T a, T b) {
        return std::max(Prefers()(a, b) ? a : b, least);
      });
    });
  bool keepsNan = d.accept("NaN");
  return floatwise<2>(d, type, [=]<typename T>(T a, T b) {
    T one = 1;
    bool wins = a == b ? Prefers()(std::copysign(one, a), std::copysign(one, b))
                       : Prefers()(a, b);
    return wins || std::isnan(keepsNan ? a : b) ? a : b;
  });
}

// PTX leaves the result of a division by zero open; a GPU gives all ones.
template <bool Remainder>
static Action decodeIntegerDivision(Decoder &d, Type type) {
  return withInteger(d, type, [&]<typename T>(T) {
    return uniform<T, 2>(d, [](T a, T b) -> T {
      if (b == 0)
        return ~T{0};
      if (std::is_signed_v<T> && b == static_cast<T>(-1))
        return Remainder ? 0 : negate(a);
      return Remainder ? a % b : a / b;
    });
  });
}

static Action decodeDiv(Decoder &d) {
  Type type = d.type();
  if (!type.isFloat())
    return decodeIntegerDivision<false>(d, type);
  d.ignore({"approx", "full"});
  return floatwise<2>(d, type, std::divides());
}

static Action decodeSetp(Decoder &d) {
  // A comparison is the set of relations for which it holds.
  constexpr unsigned kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8;
  unsigned holds =
      1 + d.choose({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu",
                    "equ", "leu", "gtu", "neu", "geu"});
  auto compare = [=](auto a, auto b) {
    unsigned relation = a < b    ? kLess
                        : a == b ? kEqual
                        : a > b  ? kGreater
                                 : kUnordered;
    return (relation & holds) != 0;
  };

  Type type = d.type();
  auto decode = [&]<typename T>(T) { return lanewise<bool, T, T>(d, compare); };
  if (!type.isFloat())
    return withInteger(d, type, decode);
  if (type.bits == 16)
    return lanewise<bool, uint16_t, uint16_t>(d, [=](uint16_t a, uint16_t b) {
      return compare(widen(type.format, a), widen(type.format, b));
    });
  if (type.kind == Type::Kind::Half)
    d.refuse();
  if (d.accept("ftz"))
    return lanewise<bool, float, float>(d, [=](float a, float b) {
      return compare(flushSubnormal(a), flushSubnormal(b));
    });
  return type.bits == 64 ? decode(0.0) : decode(0.0F);
}

static Action decodeSelp(Decoder &d) {
  return withUnsigned(d, d.type(), [&]<typename T>(T) {
    return lanewise<T, T, T, bool>(
        d, [](T a, T b, bool first) { return first ? a : b; });
  });
}

void addArithmeticInstructions(InstructionSet &set) {
  set["add"] = decodeWrapping<2, std::plus<>>;
  set["sub"] = decodeWrapping<2, std::minus<>>;
  set["neg"] = decodeWrapping<1, std::negate<>>;
  set["abs"] = decodeAbs;
  set["min"] = decodeExtremum<std::less<>>;
  set["max"] = decodeExtremum<std::greater<>>;
  set["mul"] = decodeFloat<2, std::multiplies{}>;
  set["fma"] = decodeFloat<3, [](auto... x) { return std::fma(x...); }>;
  set["div"] = decodeDiv;
  set["rem"] = [](Decoder &d) {
    return decodeIntegerDivision<true>(d, d.type());
  };
  set["copysign"] =
      decodeFloat<2, [](auto sign, auto x) { return std::copysign(x, sign); }>;
  set["setp"] = decodeSetp;
  set["selp"] = decodeSelp;

  set["rcp"] = decodeApproximate<[](auto x) { return 1 / x; }>;
  set["sqrt"] = decodeApproximate<[](auto x) { return std::sqrt(x); }>;
  set["rsqrt"] = decodeApproximate<[](auto x) { return 1 / std::sqrt(x); }>;
  set["ex2"] = decodeApproximate<[](auto x) { return std::exp2(x); }>;
  set["lg2"] = decodeApproximate<[](auto x) { return std::log2(x); }>;
  set["sin"] = decodeApproximate<[](auto x) { return std::sin(x); }>;
  set["cos"] = decodeApproximate<[](auto x) { return std::cos(x); }>;
  set["tanh"] = decodeApproximate<[](auto x) { return std::tanh(x); }>;
}

} // namespace attn::emulator
