//===- HopperTest.cpp - mbarriers, bulk copies and wgmma ------------------===//

#include "Snippet.h"

using namespace attn::emulator;
using testing::HasSubstr;

static std::string replaced(std::string text, std::string_view part,
                            std::string_view by) {
  return text.replace(text.find(part), part.size(), by);
}

/// Warp 0 copies four boxes in turn into one buffer, and warp 1 sums a word of
/// each. The barriers at 1024 and 1032 say "full" and "empty".
static const std::string kRing = R"(
  setp.eq.u32 p, tid, 0;
  @p mbarrier.init.shared.b64 [smem+1024], 1;
  @p mbarrier.init.shared.b64 [smem+1032], 1;
  bar.sync 0;
  mov.b32 r1, 0;
  setp.ge.u32 q, tid, 32;
  @q bra CONSUME;
  @!p bra END;
PRODUCE:
  not.b32 r2, r1; and.b32 r2, r2, 1;
  mbarrier.try_wait.parity.shared.b64 q, [smem+1032], r2;
  mbarrier.arrive.expect_tx.shared.b64 _, [smem+1024], 512;
  mul.lo.u32 r2, r1, 4;
  cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
      [smem], [map, {0, r2}], [smem+1024];
  add.u32 r1, r1, 1; setp.lt.u32 q, r1, 4; @q bra PRODUCE;
  bra END;
CONSUME:
  and.b32 r2, r1, 1;
  mbarrier.try_wait.parity.shared.b64 q, [smem+1024], r2;
  ld.shared.b32 r3, [at+-512]; add.u32 r0, r0, r3;
  bar.warp.sync -1;
  elect.sync _|p, -1;
  @p mbarrier.arrive.shared.b64 _, [smem+1032];
  add.u32 r1, r1, 1; setp.lt.u32 q, r1, 4; @q bra CONSUME;
END:)";

TEST(Mbarrier, ARingWorks) {
  expectResults(kRing, 64,
                [](int t) { return t < 32 ? 0 : 16 * (t - 32) + 6 * 128; });
}

TEST(Mbarrier, TheConsumerMustWait) {
  expectReport(
      without(kRing, "mbarrier.try_wait.parity.shared.b64 q, [smem+1024], r2;"),
      64, "missing wait|uninitialised|race");
}

TEST(Mbarrier, OneLaneArrivesOnlyForItself) {
  expectReport(without(kRing, "bar.warp.sync -1;"), 64,
               "race: overwrites .* which thread 33 reads");
}

TEST(Mbarrier, InitialisationMustBePublished) {
  expectReport(without(kRing, "bar.sync 0;"), 64, "race|uninitialised");
}

TEST(Mbarrier, TheBytesMustAddUp) {
  expectReport(replaced(kRing, "], 512;", "], 528;"), 64, "deadlock");
  expectReport(replaced(kRing, "], 512;", "], 496;"), 64, "deadlock");
  expectReport(replaced(kRing, "], 512;", "], 0;"), 64,
               "missing wait|uninitialised");
}

TEST(Mbarrier, DataMustNotOverwriteIt) {
  expectReport("mbarrier.init.shared.b64 [at], 1; st.shared.b32 [at], 0;"
               "mbarrier.arrive.shared.b64 _, [at];",
               32, "there is no mbarrier at offset 0");
}

TEST(Mbarrier, TracksOnlyEarlierAsyncCopies) {
  std::string body =
      "setp.eq.u32 p, tid, 0; @p mbarrier.init.shared.b64 [smem+1024], 32;"
      "bar.sync 0; cp.async.cg.shared.global [at], [in], 16;"
      "cp.async.mbarrier.arrive.noinc.shared.b64 [smem+1024];"
      "cp.async.cg.shared.global [at+512], [in], 16;"
      "mbarrier.try_wait.parity.shared.b64 p, [smem+1024], 0;";
  expectResults(body + "ld.shared.b32 r0, [smem+20];", 32,
                [](int) { return 5; });
  expectReport(body + "ld.shared.b32 r0, [at+512];", 32, "missing wait");
}

TEST(BulkCopy, ChecksItsOperands) {
  expectReport(replaced(kRing, "[smem], [map", "[smem+64], [map"), 64,
               "misaligned: the destination");
  expectReport(replaced(kRing, "{0, r2}", "{1, r2}"), 64,
               "misaligned: the box");
  expectReport(replaced(kRing, "[map,", "[in,"), 64, "generic address");
}

TEST(TensorMap, HasTheLimitsOfCuda) {
  auto refusal = [](uint64_t address, uint64_t size, uint64_t stride,
                    uint32_t box, unsigned swizzle) -> std::string {
    try {
      TensorMap::create(2, address, {{size, 4}}, {&stride, 1}, {{box, 4}},
                        swizzle);
      return "";
    } catch (const Fault &fault) {
      return fault.what();
    }
  };
  EXPECT_EQ(refusal(16, 64, 128, 64, 128), "");
  EXPECT_THAT(refusal(8, 64, 128, 64, 128), HasSubstr("address"));
  EXPECT_THAT(refusal(16, 0, 128, 64, 128), HasSubstr("size 0 is 0"));
  EXPECT_THAT(refusal(16, 64, 136, 64, 128), HasSubstr("stride 136"));
  EXPECT_THAT(refusal(16, 64, 1ULL << 40, 64, 128), HasSubstr("stride"));
  EXPECT_THAT(refusal(16, 64, 128, 264, 0), HasSubstr("not 1 to 256"));
  EXPECT_THAT(refusal(16, 64, 128, 4, 0), HasSubstr("multiple of 16"));
  EXPECT_THAT(refusal(16, 64, 128, 64, 64), HasSubstr("more than the swizzle"));
}

/// Multiplies ones in r4 by ones in shared memory, which gives 16.
static const std::string kProduct = R"(
  mov.b32 r4, 0x3C003C00;
  st.shared.v4.b32 [at], {r4, r4, r4, r4};
  fence.proxy.async;
  bar.sync 0;
  mov.b64 x, 0x80040;
  wgmma.fence.sync.aligned;
  wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {r0, r1, r2, r3},
      {r4, r4, r4, r4}, x, 0, 1, 1, 0;
  wgmma.commit_group.sync.aligned;
)";
static const std::string kWait = "wgmma.wait_group.sync.aligned 0;";
static uint32_t sixteen(int) { return std::bit_cast<uint32_t>(16.0F); }

TEST(Wgmma, RegistersAreOnLoanUntilTheWait) {
  expectResults(kProduct + kWait, 128, sixteen);
  expectReport(kProduct, 128, "reads the accumulator");
  expectReport(kProduct + "wgmma.wait_group.sync.aligned 1;", 128,
               "reads the accumulator");
  expectReport(kProduct + "add.u32 r4, tid, 1;" + kWait, 128,
               "overwrites a register of a wgmma");
}

TEST(Wgmma, ACopyOfTheAccumulatorIsOnLoanToo) {
  std::string copy = kProduct + "mov.b32 r5, r1;";
  std::string use = "abs.f32 r0, r5;";
  expectResults(copy + kWait + use, 128, sixteen);
  expectReport(copy + use + kWait, 128, "reads the accumulator");
}

TEST(Wgmma, SharedMemoryIsOnLoanUntilEveryWarpHasWaited) {
  std::string overwrite = "st.shared.b32 [at], 0;";
  expectResults(kProduct + kWait + "bar.sync 0;" + overwrite, 128, sixteen);
  expectReport(kProduct + "bar.sync 0;" + overwrite + kWait, 128,
               "overwrites .* a wgmma of warp");
  expectReport(kProduct + kWait + overwrite, 128, "race|missing wait");
}

/// Adds 32 products of one and one to `start`.
static std::string addFp8Ones(float start) {
  return "mov.b32 r0, " + std::to_string(std::bit_cast<uint32_t>(start)) + R"(;
  mov.b32 r1, r0; mov.b32 r2, r0; mov.b32 r3, r0;
  mov.b32 r4, 0x38383838;
  st.shared.v4.b32 [at], {r4, r4, r4, r4};
  fence.proxy.async;
  bar.sync 0;
  mov.b64 x, 0x80040;
  wgmma.fence.sync.aligned;
  wgmma.mma_async.sync.aligned.m64n8k32.f32.e4m3.e4m3 {r0, r1, r2, r3},
      {r4, r4, r4, r4}, x, 1, 1, 1;
  wgmma.commit_group.sync.aligned;
)" + kWait;
}

TEST(Wgmma, ASumOfFp8ProductsHas14Bits) {
  expectResults(addFp8Ones(0x1p13), 128,
                [](int) { return std::bit_cast<uint32_t>(0x1p13F + 32); });
  expectResults(addFp8Ones(0x1p14), 128,
                [](int) { return std::bit_cast<uint32_t>(0x1p14F); });
}

TEST(Wgmma, NeedsItsFences) {
  expectReport(without(kProduct, "fence.proxy.async;") + kWait, 128,
               "no fence.proxy.async");
  expectReport(without(kProduct, "wgmma.fence.sync.aligned;") + kWait, 128,
               "no wgmma.fence");
}

TEST(Setmaxnreg, CannotTakeMoreThanOthersGaveUp) {
  auto run = [](int kept) {
    Snippet snippet(concat("setp.lt.u32 p, tid, 128;"
                           "@p setmaxnreg.dec.sync.aligned.u32 ",
                           kept,
                           "; @!p setmaxnreg.inc.sync.aligned.u32 240; ret;"),
                    384);
    return snippet.run();
  };
  EXPECT_EQ(run(24), "");
  EXPECT_THAT(run(32), HasSubstr("deadlock"));
}
