//===- OverlapTest.cpp - Buffers that share memory ------------------------===//

#include "core/Overlap.h"
#include "TestBundle.h"

#include <random>
#include <set>

using namespace attn::runtime;
using namespace attn::test;

/// Every byte, once for each element that has it.
static std::multiset<uintptr_t> listBytes(Strided buffer) {
  std::multiset<uintptr_t> bytes;
  if (buffer.dims.empty()) {
    for (int64_t byte = 0; byte < buffer.elementBytes; ++byte)
      bytes.insert(buffer.address + byte);
    return bytes;
  }
  Dim outer = buffer.dims.front();
  for (int64_t index = 0; index < outer.size; ++index)
    bytes.merge(
        listBytes({buffer.address + index * outer.stride * buffer.elementBytes,
                   buffer.elementBytes, buffer.dims.subspan(1)}));
  return bytes;
}

TEST(Overlap, AgreesWithListingEveryByte) {
  // NOLINTNEXTLINE(bugprone-random-generator-seed): a failure must repeat.
  std::mt19937 random(0);
  auto draw = [&](int64_t least, int64_t most) {
    return std::uniform_int_distribution<int64_t>(least, most)(random);
  };
  auto drawBuffer = [&](std::vector<Dim> &dims) {
    dims.resize(draw(0, 3));
    for (Dim &dim : dims) {
      dim.size = draw(1, 4);
      dim.stride = dim.size == 1 ? 0 : draw(1, 20);
    }
    return Strided{static_cast<uintptr_t>(draw(0, 60)), 1 << draw(0, 2), dims};
  };
  std::vector<Dim> first, second;
  for (int trial = 0; trial < 3000; ++trial) {
    Strided a = drawBuffer(first), b = drawBuffer(second);
    std::multiset<uintptr_t> own = listBytes(a), others = listBytes(b);
    auto isShared = [&](uintptr_t byte) { return others.contains(byte); };
    ASSERT_EQ(mayOverlap(a, b), std::ranges::any_of(own, isShared));
    ASSERT_EQ(mayOverlapItself(a),
              std::ranges::adjacent_find(own) != own.end());
  }
}

TEST(Overlap, TellsTheHalvesOfALargeCacheApart) {
  const Dim dims[] = {{1 << 24, 32768}, {16, 256}, {8, 4096}, {128, 1}};
  EXPECT_FALSE(mayOverlap({0, 2, dims}, {256, 2, dims}));
  EXPECT_TRUE(mayOverlap({0, 2, dims}, {254, 2, dims}));
}

TEST(Overlap, RefusesACallBeforeItWrites) {
  BundleT bundle = makeScaleBundle();
  Call call(5);
  call.out.data = call.in.data;
  // Without the flag, as in older bundles, a result may be exactly an input.
  EXPECT_EQ(call.run(load(bundle)), ATTN_OK);
  const std::vector<float> before = call.input;
  EXPECT_GT(before[1], 1);

  bundle.functions[0]->arguments[2]->is_exclusive = true;
  EXPECT_EQ(call.run(load(bundle)), ATTN_INVALID_ARGUMENT);
  EXPECT_THAT(attn_last_error(),
              HasSubstr("'out': it is written, but overlaps 'in'"));
  EXPECT_EQ(call.input, before);
}
