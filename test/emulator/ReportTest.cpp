//===- ReportTest.cpp - Mistakes are reported, and only mistakes ----------===//

#include "Snippet.h"

using namespace attn::emulator;
using testing::HasSubstr;

TEST(Bounds, AReportGivesLineAndThread) {
  EXPECT_EQ(Snippet("\nld.global.b32 r0, [in+3600];").run(),
            "kernel test, PTX line 2 (ld.global.b32), block 0, thread 31: out "
            "of bounds: reads 4 bytes at offset 4096 of 'input', which has "
            "4096");
}

TEST(Bounds, Global) {
  expectReport(
      "ld.global.b32 r0, [in+-4];", 32,
      "thread 0: out of bounds: reads 4 bytes at offset -4 of 'input'");
  expectReport("ld.global.v2.b32 {r0, r1}, [in+4];", 32, "misaligned");
  expectReport("st.global.b32 [in], 0;", 32, "read-only: writes .* 'input'");
  expectReport("cp.async.cg.shared.global [at], [in+8], 16;", 32, "misaligned");
  expectReport("ld.param.b32 r0, [params+144];", 32, "out of bounds");
}

TEST(Bounds, ACopyOfNothingMayNameAnyAddress) {
  expectResults("mov.b64 x, 0; cp.async.cg.shared.global [at], [x], 16, 0;"
                "cp.async.wait_all; ld.shared.b32 r0, [at];",
                32, [](int) { return 0; });
}

TEST(Bounds, Shared) {
  expectReport("st.shared.b32 [at+3600], 0;", 32,
               "thread 31: out of bounds: 4 bytes at offset 4096 of shared");
  expectReport("st.shared.b32 [at+-4], 0;", 32, "out of bounds");
  expectReport("st.shared.b32 [at+2], 0;", 32, "misaligned");
  expectReport("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {r0}, [at+8];", 32,
               "misaligned");
}

TEST(Uninitialised, EveryByteCounts) {
  expectReport("ld.shared.b32 r0, [at];", 32, "which nothing wrote");
  expectReport("st.shared.b16 [at], 1; st.shared.b8 [at+2], 1;"
               "ld.shared.b32 r0, [at];",
               32, "which nothing wrote");
}

TEST(Uninitialised, ABlockInheritsNothing) {
  Snippet snippet("ld.global.b32 r1, [out]; setp.eq.u32 p, r1, 0;"
                  "@p st.shared.b32 [at], 1; ld.shared.b32 r0, [at];");
  EXPECT_EQ(snippet.run(), "");
  snippet.output = {};
  snippet.launch.blocks = 2;
  EXPECT_THAT(snippet.run(), HasSubstr("which nothing wrote"));
}

/// Thread t stores t, and loads what thread t ^ `partner` stored.
static std::string exchange(int partner, std::string_view barrier) {
  return concat("st.shared.b32 [at], tid;", barrier, "xor.b32 r1, tid, ",
                partner,
                "; mad.lo.u32 r1, r1, 16, smem; ld.shared.b32 r0, [r1];");
}

TEST(Race, BetweenWarps) {
  expectResults(exchange(32, "bar.sync 0;"), 64, [](int t) { return t ^ 32; });
  expectReport("st.shared.b32 [at], 0; bar.sync 0;" +
                   exchange(32, "bar.warp.sync -1;"),
               64, "race: .* with no barrier between");
}

TEST(Race, BetweenLanes) {
  expectResults(exchange(1, "bar.warp.sync -1;"), 32,
                [](int t) { return t ^ 1; });
  expectReport(exchange(1, ""), 32,
               "thread 0: race: reads shared memory at offset 16, which thread "
               "1 writes at line 1");
  expectReport(exchange(1, "shfl.sync.idx.b32 r2, tid, 0, 31, -1;"), 32,
               "race");
}

TEST(Race, WriteAfterRead) {
  std::string start = exchange(32, "bar.sync 0;");
  for (const char *write : {"st.shared.b32 [at], 0;",
                            "cp.async.cg.shared.global [at], [in], 16;"}) {
    // The report depends on which of the two accesses comes first.
    expectReport(start + write, 64, "race|missing wait");
    expectResults(start + "bar.sync 0;" + write, 64,
                  [](int t) { return t ^ 32; });
  }
}

TEST(Race, NeighbouringHalvesOfAWordAreApart) {
  expectResults("mad.lo.u32 r1, tid, 2, smem; st.shared.b16 [r1], tid;"
                "ld.shared.u16 r0, [r1];",
                64, [](int t) { return t; });
}

TEST(Race, LanesMayStoreOneValueInOnePlace) {
  expectResults("st.shared.b32 [smem], 7; bar.warp.sync -1;"
                "ld.shared.b32 r0, [smem];",
                32, [](int) { return 7; });
  expectReport("st.shared.b32 [smem], tid;", 32, "race: overwrites");
}

TEST(Race, ANamedBarrierOrdersOnlyItsMembers) {
  std::string body = "st.shared.b32 [at], 0; bar.sync 0;"
                     "shr.u32 r2, tid, 6; add.u32 r2, r2, 1;";
  expectResults(body + exchange(32, "bar.sync r2, 64;"), 128,
                [](int t) { return t ^ 32; });
  expectReport(body + exchange(64, "bar.sync r2, 64;"), 128, "race");
}

TEST(Race, ArrivingReleasesButDoesNotAcquire) {
  std::string body = "st.shared.b32 [at], 0; bar.sync 0;"
                     "st.shared.b32 [at], 5; setp.lt.u32 p, tid, 32;"
                     "@p bar.arrive 1, 64; @!p bar.sync 1, 64;";
  expectResults(body + "@!p ld.shared.b32 r0, [at+-512];", 64,
                [](int t) { return t < 32 ? 0 : 5; });
  expectReport(body + "@p ld.shared.b32 r0, [at+512];", 64, "race");
}

static const std::string kTwoGroups =
    "cp.async.cg.shared.global [at], [in], 16; cp.async.commit_group;"
    "cp.async.cg.shared.global [at+512], [in+512], 16; cp.async.commit_group;";

TEST(AsyncCopy, AWaitCoversOnlyOlderGroups) {
  std::string body = kTwoGroups + "cp.async.wait_group 1;";
  expectResults(body + "ld.shared.b32 r0, [at];", 32,
                [](int t) { return 4 * t; });
  expectReport(body + "ld.shared.b32 r0, [at+512];", 32,
               "missing wait: reads .* a cp.async of thread 0 writes");
  expectReport(body + "bar.sync 0; st.shared.b32 [at+512], 0;", 32,
               "missing wait: overwrites");
}

TEST(AsyncCopy, AnUncommittedCopyIsInNoGroup) {
  expectReport("cp.async.cg.shared.global [at], [in], 16;"
               "cp.async.wait_group 0; ld.shared.b32 r0, [at];",
               32, "missing wait");
}

TEST(AsyncCopy, OtherThreadsNeedABarrierAfterTheWait) {
  std::string read = "ld.shared.b32 r0, [smem+20];";
  expectResults(kTwoGroups + "cp.async.wait_all; bar.warp.sync -1;" + read, 32,
                [](int) { return 5; });
  expectReport(kTwoGroups + "bar.warp.sync -1; cp.async.wait_all;" + read, 32,
               "race");
}

TEST(Deadlock, NamesWhereEachWarpWaits) {
  expectReport("setp.lt.u32 p, tid, 32;\n@p bar.sync 1, 64;\n"
               "@!p bar.sync 2, 64;",
               64,
               "deadlock:\n  thread 0 is at PTX line 2 .*\n"
               "  thread 32 is at PTX line 3");
}

TEST(Deadlock, WithinAWarp) {
  expectReport("setp.lt.u32 p, tid, 3; @p bra A; bar.sync 0; bra END;"
               "A: bar.warp.sync -1; END:",
               32, "deadlock");
  expectReport("setp.lt.u32 p, tid, 3; @p bar.warp.sync -1;", 32,
               "thread 3: deadlock");
}

TEST(Deadlock, AnEndlessLoopIsStopped) {
  Snippet snippet("L: bra L;");
  snippet.launch.instructionLimit = 10000;
  EXPECT_THAT(snippet.run(), HasSubstr("no end after 10000 instructions"));
}

TEST(DependentLaunch, AfterAnotherOfItsCallMayReadOnlyInputsEarly) {
  Snippet good("ld.global.b32 r0, [in]; griddepcontrol.wait;");
  Snippet bad("ld.global.b32 r0, [out]; griddepcontrol.wait;");
  for (Snippet *snippet : {&good, &bad})
    snippet->launch.dependent = snippet->launch.follows = true;
  EXPECT_EQ(good.run(), "");
  EXPECT_THAT(bad.run(), HasSubstr("before griddepcontrol.wait"));
}

TEST(DependentLaunch, MayGuessBeforeItWaits) {
  std::string read = "ld.relaxed.gpu.global.b32 r0, [in];";
  Snippet early(read + "griddepcontrol.wait;");
  Snippet late("griddepcontrol.wait;" + read);
  for (Snippet *snippet : {&early, &late}) {
    snippet->launch.dependent = true;
    EXPECT_EQ(snippet->run(), "");
  }
  for (uint32_t thread = 0; thread < 32; ++thread)
    EXPECT_EQ(late.output[thread], 4 * thread);
  EXPECT_NE(early.output, late.output);
}

TEST(DependentLaunch, MustWaitBeforeItReads) {
  std::string body = "griddepcontrol.wait; ld.global.b32 r0, [in];";
  Snippet good(body);
  Snippet bad(without(body, "griddepcontrol.wait;"));
  good.launch.dependent = bad.launch.dependent = true;
  EXPECT_EQ(good.run(), "");
  EXPECT_THAT(bad.run(), HasSubstr("before griddepcontrol.wait"));
}
