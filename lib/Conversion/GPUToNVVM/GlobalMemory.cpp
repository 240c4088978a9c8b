//===- GlobalMemory.cpp - Loads and stores of tiles in registers ----------===//

#include "TileLocator.h"

#include <numeric>

using namespace mlir;
using namespace mlir::attn;

/// What the L2 cache reads from memory at once.
static constexpr int64_t kPrefetchBytes = 64;

static Type getRegisterType(ShapedType tile) {
  Type element = tile.getElementType();
  return element.isF32() ? element : IntegerType::get(tile.getContext(), 32);
}

/// How many of a thread's adjacent columns move together: whole registers, or
/// else single elements.
static int64_t getWidth(attn_tile::AccessOpInterface access,
                        const Distribution &tile) {
  int64_t width = std::min({tile.columns.vector, tile.columns.extent,
                            attn_gpu::getVectorWidth(access)});
  return width < tile.packing || access.getTransposed() ? 1 : width;
}

static Values lowerLoad(ThreadBuilder &b, attn_tile::LoadOp op,
                        Converted<attn_tile::LoadOp> operands) {
  Distribution tile(op.getType());
  TileLocator locator(b, op, operands);
  int64_t width = getWidth(op, tile);
  bool isByElements = width < tile.packing;
  Type type = isByElements
                  ? b.getIntegerType(op.getType().getElementTypeBitWidth())
                  : getRegisterType(op.getType());
  Values loaded;
  for (int64_t index : llvm::seq(tile.rows.getCount())) {
    Position row = tile.rows.getPosition(b, index);
    for (int64_t column = 0; column < tile.columns.getCount();
         column += width) {
      Place place = locator.locate(row, tile.columns.getPosition(b, column));
      loaded.append(ptx::loadGlobal(b, place.address, type,
                                    llvm::divideCeilSigned(width, tile.packing),
                                    place.isPresent));
    }
  }
  if (!isByElements)
    return loaded;
  Values registers;
  for (size_t first = 0; first < loaded.size(); first += tile.packing)
    registers.push_back(
        ptx::packWord(b, ArrayRef(loaded).slice(first, tile.packing)));
  return registers;
}

/// Four lanes hold a pair each of four blocks; afterwards each holds one block.
static Values transposeQuad(ScalarBuilder &b, Values pairs) {
  for (int64_t distance : {1, 2}) {
    Scalar isLow = (ptx::getLane(b) & distance).equals(0);
    for (int64_t low : {int64_t(0), 3 - distance}) {
      Value &first = pairs[low], &second = pairs[low + distance];
      Value received =
          ptx::shuffleAcross(b, isLow.select(second, first), distance);
      first = isLow.select(first, received);
      second = isLow.select(received, second);
    }
  }
  return pairs;
}

/// Of one word or of four.
static Value packLowBytes(ScalarBuilder &b, ValueRange words) {
  Values bytes = llvm::map_to_vector(words, [&](Value word) -> Value {
    return b.wrap(word).to(b.getI8Type());
  });
  return bytes.size() == 1 ? bytes.front() : ptx::packWord(b, bytes);
}

static Values lowerStore(ThreadBuilder &b, attn_tile::StoreOp op,
                         Converted<attn_tile::StoreOp> operands) {
  Distribution tile(op.getValue().getType());
  TileLocator locator(b, op, operands);
  int64_t width = getWidth(op, tile);
  // Pairs alone would fill only half of each 32-byte sector.
  bool holdsPairs = tile.columns.vector == 2 && tile.packing == 2 &&
                    width == 2 && attn_gpu::getVectorWidth(op) == 8;
  int64_t quads = holdsPairs ? tile.columns.getPartExtent() / 32 : 0;
  Scalar isFirst = tile.rows.isFirstCopy(b);
  isFirst = isFirst & tile.columns.isFirstCopy(b);

  for (int64_t index : llvm::seq(tile.rows.getCount())) {
    Position row = tile.rows.getPosition(b, index);
    auto store = [&](Position column, ValueRange values) {
      Place place = locator.locate(row, column);
      ptx::storeGlobal(b, place.address, values, place.isPresent & isFirst);
    };
    ValueRange values =
        operands.getValue().drop_front(tile.getRegister(index, 0));
    for (int64_t quad : llvm::seq(quads)) {
      Values block = transposeQuad(b, values.slice(4 * quad, 4));
      // A lane now starts at 8 times its number in the quad, not twice.
      Position pair = tile.columns.getPosition(b, 0);
      store({pair.base + ptx::getLane(b) % 4 * 6, pair.bound + 18, 32 * quad},
            block);
    }
    for (int64_t column = 8 * quads; column < tile.columns.getCount();
         column += width) {
      Values part = values.slice(column / tile.packing,
                                 llvm::divideCeilSigned(width, tile.packing));
      if (width < tile.packing)
        part = {ptx::unpackWord(b, part.front(),
                                tile.packing)[column % tile.packing]};
      if (op.getValue().getType().getElementType().isInteger(32) &&
          getElementTypeOrSelf(op.getMemref()).isInteger(8))
        part = {packLowBytes(b, part)};
      store(tile.columns.getPosition(b, column), part);
    }
  }
  return {};
}

/// Neighbouring lanes take neighbouring lines of a row.
static Values lowerPrefetch(ThreadBuilder &b, attn_gpu::PrefetchOp op,
                            Converted<attn_gpu::PrefetchOp> operands) {
  auto access = cast<attn_tile::AccessOpInterface>(*op);
  int64_t line = countElements(kPrefetchBytes, access.getStoredElement());
  int64_t lines = llvm::divideCeilSigned(access.getCoveredColumns(), line);
  // Spare lanes share the rows, even if that leaves some without a line.
  int64_t spare = llvm::bit_floor<uint64_t>(std::min(
      op.getWarpsAttr().getInt() * kWarpSize / access.getCoveredRows(), lines));
  int64_t across = std::clamp(spare, std::gcd(lines, kWarpSize), kWarpSize);
  Axis rows{.extent = access.getCoveredRows(),
            .lanes = kWarpSize / across,
            .laneStride = across,
            .warps = op.getWarpsAttr().getInt()};
  Axis columns{.extent = lines * line, .vector = line, .lanes = across};
  TileLocator locator(b, op, operands);
  for (int64_t index : llvm::seq(rows.getCount())) {
    Position row = rows.getPosition(b, index);
    for (int64_t column = 0; column < columns.getCount(); column += line) {
      Place place = locator.locate(row, columns.getPosition(b, column));
      ptx::prefetch(b, place.address, place.isPresent);
    }
  }
  return {};
}

void attn::addGlobalMemoryLowerings(Lowerings &lowerings) {
  lowerings.add(lowerPrefetch);
  lowerings.add(lowerLoad);
  lowerings.add(lowerStore);
}
