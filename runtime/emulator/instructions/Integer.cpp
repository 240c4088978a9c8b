//===- Integer.cpp - Instructions for integers and bits alone -------------===//

#include "Lanewise.h"

#include <algorithm>

namespace attn::emulator {

template <unsigned Arity, typename Function>
static Action decodeLogic(Decoder &d) {
  return withUnsigned(d, d.type(), [&]<typename T>(T) {
    return uniform<T, Arity>(d, Function());
  });
}

static Action decodeLop3(Decoder &d) {
  d.expect({"b32"});
  Register result = d.result(32);
  std::array inputs = {d.source(32), d.source(32), d.source(32)};
  uint64_t table = d.immediate();
  return [=](Warp &warp, LaneMask lanes) {
    warp.set<uint32_t>(result, lanes, [&](unsigned lane) {
      uint32_t value = 0;
      for (unsigned row = 0; row < 8; ++row) {
        uint32_t matches = (table >> row & 1) != 0 ? ~0U : 0;
        for (unsigned i = 0; i < 3; ++i) {
          auto input = warp.get<uint32_t>(inputs[i], lane);
          matches &= (row >> (2 - i) & 1) != 0 ? input : ~input;
        }
        value |= matches;
      }
      return value;
    });
  };
}

template <typename T>
static T shiftLeft(T value, uint32_t amount) {
  return amount < 8 * sizeof(T) ? Word<T>(value) << amount : 0;
}

template <typename T>
static T shiftRight(T value, uint32_t amount) {
  constexpr uint32_t kLast = 8 * sizeof(T) - 1;
  if (std::is_unsigned_v<T> && amount > kLast)
    return 0;
  return value >> std::min(amount, kLast);
}

static Action decodeShl(Decoder &d) {
  return withUnsigned(d, d.type(), [&]<typename T>(T) {
    return lanewise<T, T, uint32_t>(
        d, [](T value, uint32_t amount) { return shiftLeft(value, amount); });
  });
}

static Action decodeShr(Decoder &d) {
  return withInteger(d, d.type(), [&]<typename T>(T) {
    return lanewise<T, T, uint32_t>(
        d, [](T value, uint32_t amount) { return shiftRight(value, amount); });
  });
}

static Action decodeShf(Decoder &d) {
  d.expect({"b32"});
  bool left = d.choose({"l", "r"}) == 0;
  bool wraps = d.choose({"wrap", "clamp"}) == 0;
  return uniform<uint32_t, 3>(d, [=](uint64_t low, uint64_t high, uint32_t n) {
    n = wraps ? n % 32 : std::min(n, 32U);
    uint64_t both = high << 32 | low;
    return left ? both << n >> 32 : both >> n;
  });
}

static Action decodeBfe(Decoder &d) {
  return withInteger(d, d.type(), [&]<typename T>(T) {
    return lanewise<T, T, uint8_t, uint8_t>(
        d, [](T value, uint32_t start, uint32_t length) -> T {
          uint32_t spare =
              8 * sizeof(T) - std::min<uint32_t>(length, 8 * sizeof(T));
          return shiftRight(shiftLeft(shiftRight(value, start), spare), spare);
        });
  });
}

static Action decodeBfi(Decoder &d) {
  return withUnsigned(d, d.type(), [&]<typename T>(T) {
    return lanewise<T, T, T, uint8_t, uint8_t>(
        d, [](T field, T base, uint32_t start, uint32_t length) {
          T mask = shiftLeft<T>(shiftLeft<T>(1, length) - 1, start);
          return (base & ~mask) | (shiftLeft(field, start) & mask);
        });
  });
}

static Action decodePrmt(Decoder &d) {
  d.expect({"b32"});
  return uniform<uint32_t, 3>(d, [](uint64_t low, uint64_t high, uint32_t map) {
    uint32_t value = 0;
    for (unsigned i = 0; i < 4; ++i, map >>= 4) {
      uint32_t byte = (high << 32 | low) >> 8 * (map & 7) & 0xFF;
      if ((map & 8) != 0)
        byte = byte >= 0x80 ? 0xFF : 0;
      value |= byte << 8 * i;
    }
    return value;
  });
}

template <auto Count>
static Action decodeBitCount(Decoder &d) {
  return withUnsigned(d, d.type(), [&]<typename T>(T) {
    return lanewise<uint32_t, T>(d, Count);
  });
}

static Action decodeBrev(Decoder &d) {
  return withUnsigned(d, d.type(), [&]<typename T>(T) {
    return uniform<T, 1>(d, [](T x) {
      T reversed = 0;
      for (unsigned i = 0; i < 8 * sizeof(T); ++i)
        reversed = reversed << 1 | (x >> i & 1);
      return reversed;
    });
  });
}

/// `mul.lo`, `mad.lo`.
template <bool Adds>
static Action decodeLowProduct(Decoder &d) {
  return withUnsigned(d, d.type(), [&]<typename T>(T) {
    return uniform<T, Adds ? 3 : 2>(
        d, [](Word<T> a, Word<T> b, Word<T> c = 0) { return a * b + c; });
  });
}

/// `mul.hi`, `mad.hi`.
template <bool Adds>
static Action decodeHighProduct(Decoder &d) {
  return withInteger(d, d.type(), [&]<typename T>(T) {
    return uniform<T, Adds ? 3 : 2>(
        d, [](__uint128_t a, __uint128_t b, __uint128_t c = 0) {
          return static_cast<T>((a * b >> 8 * sizeof(T)) + c);
        });
  });
}

/// `mul.wide`, `mad.wide`.
template <bool Adds>
static Action decodeWideProduct(Decoder &d) {
  return withInteger(d, d.type(), [&]<typename T>(T) -> Action {
    using Wide = std::conditional_t<sizeof(T) == 2, uint32_t, uint64_t>;
    auto product = [](Wide a, Wide b, Wide c = 0) { return a * b + c; };
    if constexpr (sizeof(T) == 8)
      d.refuse();
    else if constexpr (Adds)
      return lanewise<Wide, T, T, Wide>(d, product);
    else
      return lanewise<Wide, T, T>(d, product);
  });
}

void addIntegerInstructions(InstructionSet &set) {
  set.insert({
      {"and", decodeLogic<2, std::bit_and<>>},
      {"or", decodeLogic<2, std::bit_or<>>},
      {"xor", decodeLogic<2, std::bit_xor<>>},
      {"not", decodeLogic<1, std::bit_not<>>},
      {"lop3", decodeLop3},
      {"shl", decodeShl},
      {"shr", decodeShr},
      {"shf", decodeShf},
      {"bfe", decodeBfe},
      {"bfi", decodeBfi},
      {"prmt", decodePrmt},
      {"popc", decodeBitCount<[](auto x) { return std::popcount(x); }>},
      {"clz", decodeBitCount<[](auto x) { return std::countl_zero(x); }>},
      {"brev", decodeBrev},
      {"mul.lo", decodeLowProduct<false>},
      {"mad.lo", decodeLowProduct<true>},
      {"mul.hi", decodeHighProduct<false>},
      {"mad.hi", decodeHighProduct<true>},
      {"mul.wide", decodeWideProduct<false>},
      {"mad.wide", decodeWideProduct<true>},
  });
}

} // namespace attn::emulator
