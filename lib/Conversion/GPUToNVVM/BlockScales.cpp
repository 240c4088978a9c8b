//===- BlockScales.cpp - The scales of what ldmatrix deals out ------------===//

#include "BlockScales.h"
#include "Blocks.h"

#include <numeric>

using namespace mlir;
using namespace mlir::attn;
using namespace mlir::attn_gpu;

const Values &BlockScales::loadRows(int64_t first) {
  Values &words = rows[first];
  if (!words.empty())
    return words;
  auto load = [&](Position row, int64_t bytes) {
    int64_t width = std::gcd(bytes, kVectorBytes);
    for (int64_t at = 0; at < bytes; at += width)
      words.append(ptx::loadShared(
          b, getScaleAddress(b, type, buffer, row, {b.i32(0), 1, at}),
          b.getI32Type(), width / 4));
  };
  int64_t count = type.getPacking().getScales().getCount();
  Scalar lane = ptx::getLane(b);
  if (transpose)
    load({lane % 4 * 2, 7, first}, 2 * count);
  else
    for (int64_t row : {first, first + 8})
      load({lane / 4, 8, row}, count);
  return words;
}

Value BlockScales::get(int64_t row, int64_t chunk) {
  int64_t columns = 8 * kVectorBytes / type.getStoredBits();
  int64_t group = type.getPacking().getGroup();
  // A lane has one scale of a chunk, and widens it with that of the next.
  int perChunk = columns > group ? 2 : 1;
  int64_t number = chunk * columns / group / perChunk;
  int64_t firstRow = transpose ? row : row / 16 * 16;
  int64_t firstScale = number / 2 * 2 * perChunk;

  Values &pairs = widened[{firstRow, firstScale}];
  if (pairs.empty()) {
    ArrayRef<Value> words = loadRows(firstRow);
    Scalar lane = ptx::getLane(b);
    Scalar part = transpose ? lane / 16 : lane % 4 / 2;
    int at = static_cast<int>(firstScale % 4), next = at + perChunk;
    pairs = widenScales(
        b,
        ptx::permuteBytes(b, words[firstScale / 4],
                          words[words.size() / 2 + firstScale / 4],
                          {at, 4 + at, next, 4 + next}, part % perChunk),
        type);
  }
  Value pair = pairs[number % 2];
  if (transpose)
    return pair;
  Value own = ptx::unpackWord(b, pair, 2)[row / 8 % 2];
  return ptx::packWord(b, {own, own});
}
