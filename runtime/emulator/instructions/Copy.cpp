//===- Copy.cpp - Asynchronous copies into shared memory ------------------===//
//
// A copy moves its bytes when it is issued, but in the name of an asynchronous
// agent (see Ordering.h). Touching them before the wait is therefore reported
// however soon the copy might have finished.
//
//===----------------------------------------------------------------------===//

#include "Block.h"
#include "TensorMap.h"

#include <algorithm>
#include <cstring>

namespace attn::emulator {

using Chunk = std::array<std::byte, 16>;

static Action decodeAsyncCopy(Decoder &d) {
  bool bypassesL1 = d.choose({"cg", "ca"}) == 0;
  d.choose({"shared", "shared::cta"});
  d.expect({"global"});
  d.ignore({"L2::64B", "L2::128B", "L2::256B"});
  bool hasCacheHint = d.accept("L2::cache_hint");
  Address to = d.address();
  Address from = d.address();
  unsigned bytes = d.immediate();
  if (bytes != 16 && (bypassesL1 || (bytes != 4 && bytes != 8)))
    d.refuse(concat("it cannot copy ", bytes, " bytes"));
  Register sourceSize = d.operandsLeft() > unsigned{hasCacheHint}
                            ? d.source(32)
                            : d.constant(bytes);
  if (hasCacheHint)
    d.source(64);

  return [=](Warp &warp, LaneMask lanes) {
    Lanes<uint64_t> destinations = warp.getAddresses(to);
    Lanes<uint64_t> sources = warp.getAddresses(from);
    for (unsigned lane : lanes) {
      LaneMask who = LaneMask::only(lane);
      auto size = warp.get<uint32_t>(sourceSize, lane);
      // In its place may stand a predicate that says to read nothing.
      if (sourceSize.isPredicate)
        size = fromWord<bool>(size) ? 0 : bytes;
      if (size > bytes)
        warp.report(who, "out of bounds: reads ", size, " bytes for a copy of ",
                    bytes);
      Chunk data = {};
      if (size != 0)
        std::memcpy(
            data.data(),
            warp.block.global.read(warp, lane, sources[lane], size, bytes),
            size);
      warp.block.shared.write(warp, who,
                              warp.access(Access::Kind::AsyncCopy, who),
                              destinations[lane], data.data(), bytes);
    }
    warp.countBankConflicts(destinations, lanes, bytes);
  };
}

static Action decodeCommit(Decoder &) {
  return [](Warp &warp, LaneMask lanes) { warp.ordering.commitCopies(lanes); };
}

static Action decodeWait(Decoder &d) {
  unsigned pending = d.immediate();
  return [=](Warp &warp, LaneMask lanes) {
    warp.ordering.waitForCopies(lanes, pending);
  };
}

static Action decodeWaitAll(Decoder &) {
  return [](Warp &warp, LaneMask lanes) {
    warp.ordering.commitCopies(lanes);
    warp.ordering.waitForCopies(lanes, 0);
  };
}

//===----------------------------------------------------------------------===//
// Bulk tensor copies
//===----------------------------------------------------------------------===//

using Coordinates = std::array<int64_t, TensorMap::kMaxRank>;

static TensorMap readTensorMap(const Warp &warp, unsigned lane,
                               uint64_t address, unsigned rank) {
  LaneMask who = LaneMask::only(lane);
  if (address >> 32 != kParameterWindow >> 32)
    warp.report(who, "a tensor map must be given as the generic address of a "
                     "parameter");
  std::optional<TensorMap> map = TensorMap::decode(
      warp.block.readParameters(warp, lane, address - kParameterWindow,
                                TensorMap::kBytes, TensorMap::kAlignment));
  if (!map || map->rank != rank)
    warp.report(who, "there is no tensor map of rank ", rank, " at offset ",
                address - kParameterWindow, " of the parameters");
  return *map;
}

/// The 16 bytes of the tensor from `at` on, with zeros for what is outside it.
static Chunk readChunk(const Warp &warp, unsigned lane, const TensorMap &map,
                       const Coordinates &at) {
  Chunk chunk = {};
  uint64_t address = map.address;
  for (unsigned i = 0; i < map.rank; ++i) {
    if (static_cast<uint64_t>(at[i]) >= map.sizes[i])
      return chunk;
    address += at[i] * map.strides[i];
  }
  unsigned bytes =
      std::min<uint64_t>((map.sizes[0] - at[0]) * map.strides[0], chunk.size());
  std::memcpy(chunk.data(),
              warp.block.global.read(warp, lane, address, bytes, chunk.size()),
              bytes);
  return chunk;
}

/// Copies the box at `corner`, and returns its size in bytes.
static unsigned copyBox(Warp &warp, unsigned lane, const TensorMap &map,
                        const Coordinates &corner, uint64_t destination,
                        const Access &access) {
  LaneMask who = LaneMask::only(lane);
  auto elementBytes = static_cast<int64_t>(map.strides[0]);
  unsigned rowBytes = map.box[0] * elementBytes;
  if (destination % 128 != 0)
    warp.report(who, "misaligned: the destination is not a multiple of 128");
  if (corner[0] * elementBytes % 16 != 0)
    warp.report(who, "misaligned: the box does not start on 16 bytes");
  // A row that is narrower than the swizzle leaves the rest of its span alone.
  uint64_t pitch = std::max<unsigned>(rowBytes, map.swizzle);

  unsigned rows = 1;
  for (unsigned i = 1; i < map.rank; ++i)
    rows *= map.box[i];
  for (unsigned row = 0; row < rows; ++row) {
    Coordinates at = corner;
    for (unsigned i = 1, rest = row; i < map.rank; rest /= map.box[i++])
      at[i] += rest % map.box[i];
    for (unsigned byte = 0; byte < rowBytes; byte += 16) {
      Chunk chunk = readChunk(warp, lane, map, at);
      uint64_t to = swizzled(destination + row * pitch + byte, map.swizzle);
      warp.block.shared.write(warp, who, access, to, &chunk, 16);
      at[0] += 16 / elementBytes;
    }
  }
  return rows * rowBytes;
}

static Action decodeTensorCopy(Decoder &d) {
  d.requireArchitecture(90);
  unsigned rank = 1 + d.choose({"1d", "2d", "3d", "4d", "5d"});
  d.choose({"shared::cluster", "shared::cta"});
  d.expect({"global", "mbarrier::complete_tx::bytes"});
  d.accept("tile");
  Address to = d.address();
  auto [mapAddress, coordinates] = d.tensorAddress(rank);
  Address barrierAddress = d.address();
  if (d.accept("L2::cache_hint"))
    d.source(64);

  return [=](Warp &warp, LaneMask lanes) {
    Block &block = warp.block;
    for (unsigned lane : lanes) {
      LaneMask who = LaneMask::only(lane);
      TensorMap map =
          readTensorMap(warp, lane, warp.getAddresses(mapAddress)[lane], rank);
      Coordinates corner = {};
      for (unsigned i = 0; i < rank; ++i)
        corner[i] = warp.get<int32_t>(coordinates[i], lane);
      Mbarrier &barrier = block.findMbarrier(
          warp, who, warp.getAddresses(barrierAddress)[lane]);
      unsigned bytes =
          copyBox(warp, lane, map, corner, warp.getAddresses(to)[lane],
                  barrier.bulkCopy(warp.here(lane).instruction->line));
      block.postBytes(barrier, bytes, warp.here(lane));
    }
  };
}

void addCopyInstructions(InstructionSet &set) {
  set["cp.async"] = decodeAsyncCopy;
  set["cp.async.commit_group"] = decodeCommit;
  set["cp.async.wait_group"] = decodeWait;
  set["cp.async.wait_all"] = decodeWaitAll;
  set["cp.async.bulk.tensor"] = decodeTensorCopy;
}

} // namespace attn::emulator
