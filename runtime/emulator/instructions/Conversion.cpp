//===- Conversion.cpp - mov and cvt ---------------------------------------===//

#include "Fp8.h"
#include "Lanewise.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace attn::emulator {

/// `mov {a, b}, whole`: the first part is the lowest.
static Action decodeUnpack(Decoder &d, unsigned bits) {
  unsigned partBits = bits / d.listSize();
  std::vector<Register> parts = d.results(partBits, d.listSize());
  Register whole = d.source(bits);
  return [=](Warp &warp, LaneMask lanes) {
    Lanes<uint64_t> rest = warp.getBits(whole);
    for (Register part : parts) {
      warp.setBits(part, lanes, rest);
      for (uint64_t &value : rest)
        value >>= partBits;
    }
  };
}

static Action decodePack(Decoder &d, Register whole, unsigned bits) {
  Type partType{Type::Kind::Bits, bits / d.listSize()};
  std::vector<Register> parts = d.sources(partType.bits, d.listSize());
  return [=](Warp &warp, LaneMask lanes) {
    Lanes<uint64_t> value = {};
    for (unsigned i = 0; i < parts.size(); ++i)
      for (unsigned lane = 0; lane < kWarpSize; ++lane)
        value[lane] |= extend(warp.get<uint32_t>(parts[i], lane), partType)
                       << i * partType.bits;
    warp.setBits(whole, lanes, value);
  };
}

static Action decodeMov(Decoder &d) {
  Type type = d.type();
  if (d.listSize() > 1)
    return decodeUnpack(d, type.bits);
  Register result = d.result(type.bits);
  if (d.listSize() > 1)
    return decodePack(d, result, type.bits);
  Register source = d.source(type.bits);
  d.setCopy();
  return withUnsigned(d, type, [&]<typename T>(T) -> Action {
    return [=](Warp &warp, LaneMask lanes) {
      warp.set<T>(result, lanes,
                  [&](unsigned lane) { return warp.get<T>(source, lane); });
    };
  });
}

/// `convert` maps the source's bits to the result's.
template <typename Function>
static Action conversion(Decoder &d, Type to, Type from, Function convert) {
  Register result = d.looseResults(to.bits, 1).front();
  Register source = d.looseSources(from.bits, 1).front();
  return [=](Warp &warp, LaneMask lanes) {
    Lanes<uint64_t> values = warp.getBits(source);
    for (uint64_t &value : values)
      value = convert(value);
    warp.setBits(result, lanes, values);
  };
}

// An x87 long double holds every 64-bit integer and every float exactly, so a
// conversion through it rounds once.
using Exact = long double;

static Exact toExact(uint64_t bits, Type type) {
  if (type.kind == Type::Kind::Half)
    return widen(type.format, bits);
  if (type.isFloat())
    return type.bits == 64 ? fromWord<double>(bits) : fromWord<float>(bits);
  if (type.isSigned())
    return static_cast<int64_t>(extend(bits, type));
  return extend(bits, type);
}

static uint64_t fromExact(Exact value, Type type) {
  if (type.kind == Type::Kind::Half) {
    // Rounding to odd first keeps the second rounding from seeing a false tie.
    auto nearest = static_cast<float>(value);
    uint32_t bits = toWord(nearest);
    if (std::isfinite(nearest) && nearest != value)
      bits = (std::abs(nearest) > std::abs(value) ? bits - 1 : bits) | 1;
    return narrow(type.format, fromWord<float>(bits));
  }
  if (type.isFloat())
    return type.bits == 64 ? toWord(static_cast<double>(value))
                           : toWord(static_cast<float>(value));
  if (std::isnan(value))
    return 0;
  Exact end =
      std::ldexp(Exact{1}, static_cast<int>(type.bits) - type.isSigned());
  if (type.isSigned())
    return static_cast<int64_t>(std::clamp(value, -end, end - 1));
  return static_cast<uint64_t>(std::clamp(value, Exact{0}, end - 1));
}

/// The rounding to a whole number that a modifier asks for, if any.
static Exact (*takeIntegerRounding(Decoder &d))(Exact) {
  if (d.accept("rzi"))
    return [](Exact x) { return std::trunc(x); };
  if (d.accept("rni"))
    return [](Exact x) { return std::nearbyint(x); };
  if (d.accept("rmi"))
    return [](Exact x) { return std::floor(x); };
  if (d.accept("rpi"))
    return [](Exact x) { return std::ceil(x); };
  return nullptr;
}

static Action decodeNarrowToFp8(Decoder &d, Fp8 format) {
  d.requireArchitecture(89);
  d.expect({"f32"});
  return lanewise<uint16_t, float, float>(d, [=](float high, float low) {
    return format.encode(high) << 8 | format.encode(low);
  });
}

static Action decodeWidenE4M3(Decoder &d) {
  static const auto halves = [] {
    std::array<uint32_t, 256> table;
    std::ranges::transform(kE4M3.tabulate(), table.begin(),
                           [](float x) { return narrow(Half::F16, x); });
    return table;
  }();
  d.requireArchitecture(89);
  d.expect({"rn", "f16x2"});
  return lanewise<uint32_t, uint16_t>(d, [](uint16_t pair) {
    return halves[pair >> 8] << 16 | halves[pair & 0xFF];
  });
}

static Action decodeCvt(Decoder &d) {
  if (d.accept("satfinite")) {
    d.expect({"rn"});
    return decodeNarrowToFp8(d, d.choose({"e4m3x2", "e5m2x2"}) == 0 ? kE4M3
                                                                    : kE5M2);
  }
  if (d.accept("e4m3x2"))
    return decodeWidenE4M3(d);
  Type to = d.type();
  Type from = d.type();
  if (!to.isFloat() && !from.isFloat())
    return conversion(d, to, from, [=](uint64_t bits) {
      return extend(extend(bits, from), to);
    });

  d.accept("rn");
  if (to.kind == Type::Kind::Half && to.bits == 32)
    return lanewise<uint32_t, float, float>(d, [=](float high, float low) {
      return narrow(to.format, high) << 16 | narrow(to.format, low);
    });

  auto *round = takeIntegerRounding(d);
  bool flushes = d.accept("ftz") && from.kind == Type::Kind::Float;
  bool saturates = d.accept("sat") && to.isFloat();
  return conversion(d, to, from, [=](uint64_t bits) {
    Exact value = toExact(bits, from);
    if (flushes && std::abs(value) < FLT_MIN)
      value *= 0;
    if (round)
      value = round(value);
    if (saturates)
      value = value > 0 ? std::min(value, Exact{1}) : 0;
    return fromExact(value, to);
  });
}

void addConversionInstructions(InstructionSet &set) {
  set["mov"] = decodeMov;
  set["cvt"] = decodeCvt;
}

} // namespace attn::emulator
