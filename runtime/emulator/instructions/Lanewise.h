//===- Lanewise.h - Instructions that are a function of a lane --*- C++ -*-===//

#ifndef ATTN_EMULATOR_INSTRUCTIONS_LANEWISE_H
#define ATTN_EMULATOR_INSTRUCTIONS_LANEWISE_H

#include "Warp.h"

#include <utility>

namespace attn::emulator {

/// Decodes `result, sources...`, where `result = function(sources...)` in each
/// lane. Inactive lanes are computed too, so `function` must never trap.
template <typename Result, typename... Sources, typename Function>
Action lanewise(Decoder &d, Function function) {
  Register result = d.result(8 * sizeof(Result));
  std::array sources = {d.source(8 * sizeof(Sources))...};
  return [&]<size_t... I>(std::index_sequence<I...>) -> Action {
    return [=](Warp &warp, LaneMask lanes) {
      std::tuple inputs(warp.words<Sources>(sources[I]).data()...);
      warp.set<Result>(result, lanes, [&](unsigned lane) {
        return function(fromWord<Sources>(std::get<I>(inputs)[lane])...);
      });
    };
  }(std::index_sequence_for<Sources...>());
}

/// As `lanewise`, for a result and `Arity` sources that are all of type T.
template <typename T, unsigned Arity, typename Function>
Action uniform(Decoder &d, Function function) {
  if constexpr (Arity == 1)
    return lanewise<T, T>(d, function);
  else if constexpr (Arity == 2)
    return lanewise<T, T, T>(d, function);
  else
    return lanewise<T, T, T, T>(d, function);
}

/// Calls `decode` with a zero of the unsigned type that is as wide as `type`.
template <typename Function>
Action withUnsigned(Decoder &d, Type type, Function decode) {
  if (type.bits == 64)
    return decode(uint64_t{});
  if (type.bits == 16)
    return decode(uint16_t{});
  if (type.bits == 8)
    d.refuse();
  return decode(uint32_t{});
}

/// Calls `decode` with a zero of the C++ type for the integer type `type`.
template <typename Function>
Action withInteger(Decoder &d, Type type, Function decode) {
  if (type.isFloat())
    d.refuse();
  return withUnsigned(d, type, [&]<typename T>(T) {
    return type.isSigned() ? decode(std::make_signed_t<T>{}) : decode(T{});
  });
}

/// Extends the low `type.bits` bits of `value` as its signedness says.
inline uint64_t extend(uint64_t value, Type type) {
  unsigned spare = 64 - type.bits;
  if (type.isSigned())
    return static_cast<int64_t>(value << spare) >> spare;
  return value << spare >> spare;
}

} // namespace attn::emulator

#endif // ATTN_EMULATOR_INSTRUCTIONS_LANEWISE_H
