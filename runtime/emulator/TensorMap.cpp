//===- TensorMap.cpp - What a bulk tensor copy reads ----------------------===//

#include "TensorMap.h"

#include "Emulator.h"

#include <cstring>

namespace attn::emulator {

constexpr std::string_view kSignature = "emulated map";
static_assert(kSignature.size() + sizeof(TensorMap) <= TensorMap::kBytes);

template <typename... Parts>
static void require(bool holds, const Parts &...parts) {
  if (!holds)
    fail("invalid tensor map: ", parts...);
}

TensorMap TensorMap::create(unsigned elementBytes, uint64_t address,
                            std::span<const uint64_t> sizes,
                            std::span<const uint64_t> strides,
                            std::span<const uint32_t> box, unsigned swizzle) {
  size_t rank = sizes.size();
  require(rank >= 1 && rank <= kMaxRank, "the rank is ", rank, ", not 1 to 5");
  require(box.size() == rank && strides.size() == rank - 1,
          "its sizes, strides and box disagree on the rank");
  require(address % 16 == 0, "the address is not a multiple of 16");
  require(swizzle == 0 || swizzle == 32 || swizzle == 64 || swizzle == 128,
          "the swizzle is ", swizzle, ", not 0, 32, 64 or 128");

  TensorMap map;
  map.address = address;
  map.rank = rank;
  map.swizzle = swizzle;
  for (size_t i = 0; i < rank; ++i) {
    require(sizes[i] >= 1 && sizes[i] <= uint64_t{1} << 32, "size ", i, " is ",
            sizes[i], ", not 1 to 2^32");
    require(box[i] >= 1 && box[i] <= 256, "box size ", i, " is ", box[i],
            ", not 1 to 256");
    map.sizes[i] = sizes[i];
    map.box[i] = box[i];
    map.strides[i] = i == 0 ? elementBytes : strides[i - 1];
  }
  for (uint64_t stride : strides)
    require(stride % 16 == 0 && stride < uint64_t{1} << 40, "the stride ",
            stride, " is not a multiple of 16 below 2^40");

  unsigned rowBytes = box[0] * elementBytes;
  require(rowBytes % 16 == 0, "a row of the box has ", rowBytes,
          " bytes, not a multiple of 16");
  require(swizzle == 0 || rowBytes <= swizzle, "a row of the box has ",
          rowBytes, " bytes, more than the swizzle of ", swizzle);
  return map;
}

void TensorMap::encode(std::byte *to) const {
  std::memcpy(to, kSignature.data(), kSignature.size());
  std::memcpy(to + kSignature.size(), this, sizeof(*this));
}

std::optional<TensorMap> TensorMap::decode(const std::byte *from) {
  if (std::memcmp(from, kSignature.data(), kSignature.size()) != 0)
    return std::nullopt;
  TensorMap map;
  std::memcpy(&map, from + kSignature.size(), sizeof(map));
  return map;
}

} // namespace attn::emulator
