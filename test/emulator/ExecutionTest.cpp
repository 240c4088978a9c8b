//===- ExecutionTest.cpp - Syntax, control flow, seeds and counters -------===//
//
// What single instructions compute is pinned by test_fixtures.py.
//
//===----------------------------------------------------------------------===//

#include "Snippet.h"

#include <algorithm>
#include <set>

using namespace attn::emulator;
using testing::HasSubstr;

TEST(Decoding, RefusesByName) {
  EXPECT_EQ(Snippet("\n\nred.global.add.u32 [out], 1;").run(),
            "PTX line 3: unsupported instruction 'red.global.add.u32'");
  EXPECT_THAT(Snippet("add.rz.f32 r0, r0, r0;").run(),
              HasSubstr("'add.rz.f32': it has the modifier .rz"));
  EXPECT_THAT(Snippet("mov.u32 r0, %clock;").run(),
              HasSubstr("'%clock' is unknown"));
  EXPECT_THAT(Snippet(".local .b8 depot[8];").run(),
              HasSubstr("unsupported directive '.local'"));
}

TEST(Decoding, RefusesMalformedOperands) {
  EXPECT_THAT(Snippet("add.s32 r0, r1;").run(), HasSubstr("too few"));
  EXPECT_THAT(Snippet("not.b32 r0, r1, r2;").run(), HasSubstr("too many"));
  EXPECT_THAT(Snippet("add.s64 r0, x, x;").run(), HasSubstr("wrong width"));
  EXPECT_THAT(Snippet("bra NOWHERE;").run(), HasSubstr("'NOWHERE' is unknown"));
  EXPECT_THAT(Snippet("{").run(), HasSubstr("ends too soon"));
}

TEST(Decoding, RefusesWhatTheTargetLacks) {
  Snippet snippet("elect.sync _|p, -1;");
  snippet.target = "sm_80";
  EXPECT_THAT(snippet.run(), HasSubstr("it needs sm_90"));
}

TEST(Decoding, ReadsEveryDigitOfTheTarget) {
  for (const char *target : {"sm_90", "sm_90a", "sm_100", "sm_120a"}) {
    Snippet snippet("elect.sync _|p, -1;");
    snippet.target = target;
    EXPECT_EQ(snippet.run(), "") << target;
  }
}

TEST(Decoding, ScopesHideRegistersAndLabels) {
  std::string addThree = "{ .reg .b32 r1; mov.b32 r1, 0;"
                         "L: add.s32 r1, r1, 1; add.s32 r0, r0, 1;"
                         "setp.lt.s32 p, r1, 3; @p bra L; }";
  expectResults("mov.b32 r1, 10; /* , */" + addThree + addThree +
                    "add.s32 r0, r0, r1; // ;",
                32, [](int) { return 16; });
}

TEST(Arithmetic, ReluClampsAtZero) {
  expectResults("sub.s32 r1, tid, 9; min.relu.s32 r0, r1, 5;", 32,
                [](int thread) { return std::clamp(thread - 9, 0, 5); });
}

TEST(Memory, NarrowLoadsExtend) {
  expectResults(
      "st.shared.b16 [at+2], 0x80FF; ld.shared.s8 r1, [at+3];"
      "ld.shared.u8 x, [at+2]; cvt.u32.u64 r0, x; add.s32 r0, r0, r1;",
      32, [](int) { return 255 - 128; });
}

TEST(Memory, GenericAddressesReachEverySpace) {
  expectResults("cvt.u64.u32 x, at; cvta.shared.u64 x, x; ld.b32 r1, [in+4];"
                "st.b32 [x], r1; ld.shared.b32 r0, [at];"
                "ld.b64 x, [map+128]; ld.b32 r1, [x+28]; add.s32 r0, r0, r1;",
                32, [](int thread) { return 4 * thread + 1 + 7; });
}

TEST(Divergence, LoopsOfUnequalLengthRejoin) {
  expectResults("mov.b32 r1, 0;"
                "L: add.s32 r0, r0, r1; add.s32 r1, r1, 1;"
                "setp.le.s32 p, r1, tid; @p bra L;"
                "shfl.sync.bfly.b32 r0, r0, 1, 31, -1;",
                64, [](int t) { return (t ^ 1) * ((t ^ 1) + 1) / 2; });
}

TEST(Divergence, AnArmMayLieAfterTheJoin) {
  expectResults("setp.lt.u32 p, tid, 5; @p bra COLD; mov.b32 r0, 1;"
                "JOIN: redux.sync.add.s32 r0, r0, -1; bra.uni END;"
                "COLD: mov.b32 r0, 100; bra.uni JOIN; END:",
                32, [](int) { return 527; });
}

TEST(Divergence, ExitedThreadsAreNotWaitedFor) {
  expectResults("setp.ge.u32 p, tid, 40; @p bra OUT;"
                "st.shared.b32 [at], tid; bar.sync 0;"
                "ld.shared.b32 r0, [smem+624]; bra END; OUT: ret; END:",
                96, [](int thread) { return thread < 40 ? 39 : 0; });
}

TEST(Seed, DecidesTheOrderOfWarpsAndBlocks) {
  auto lastWriter = [](uint64_t seed) {
    Snippet snippet("ld.param.b64 x, [params+136];"
                    "mad.lo.u32 r1, %ctaid.x, %ntid.x, tid;"
                    "st.global.b32 [x+1020], r1;",
                    64);
    snippet.launch.blocks = 2;
    EXPECT_EQ(snippet.run(seed), "");
    return snippet.output.back() / 32;
  };
  std::set<uint32_t> warps;
  for (uint64_t seed = 0; seed < 50; ++seed) {
    EXPECT_EQ(lastWriter(seed), lastWriter(seed));
    warps.insert(lastWriter(seed));
  }
  EXPECT_EQ(warps.size(), 4U);
}

static Counters count(const std::string &body) {
  Counters counters;
  Snippet snippet(body);
  snippet.launch.counters = &counters;
  EXPECT_EQ(snippet.run(), "");
  return counters;
}

/// Of `access`, when lane l's `at` is l times `stride`.
static uint64_t bankConflicts(const std::string &access, int stride) {
  return count(concat("mad.lo.u32 at, tid, ", stride, ", smem;",
                      "st.shared.v4.b32 [at], {0, 0, 0, 0}; bar.sync 0;\n",
                      access))
      .lines["test"][2]
      .bankConflicts;
}

TEST(Counters, BankConflicts) {
  std::string word = "ld.shared.b32 r0, [at];";
  EXPECT_EQ(bankConflicts(word, 0), 0U);
  EXPECT_EQ(bankConflicts(word, 16), 3U);
  EXPECT_EQ(bankConflicts(word, 128), 31U);
  for (const char *rows :
       {"st.shared.v4.b32 [at], {0, 0, 0, 0};",
        "cp.async.cg.shared.global [at], [in], 16;",
        "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {r0, r1, r2, r3}, [at];"}) {
    EXPECT_EQ(bankConflicts(rows, 16), 0U) << rows;
    EXPECT_EQ(bankConflicts(rows, 48), 0U) << rows;
    EXPECT_EQ(bankConflicts(rows, 128), 28U) << rows;
  }
}

TEST(Counters, BytesReadAndReread) {
  Counters counters = count("cp.async.cg.shared.global [at], [in], 16, 6;"
                            "ld.global.b32 r0, [in+4];");
  EXPECT_EQ(counters.traffic["input"].bytesRead, 32U * 10);
  EXPECT_EQ(counters.traffic["input"].bytesReread, 32U * 2);
  EXPECT_FALSE(counters.traffic.contains("output"));
}

TEST(Counters, ExecutionsByLine) {
  Counters counters =
      count("\nL: add.s32 r0, r0, 1;\nsetp.lt.s32 p, r0, 7; @p bra L;");
  EXPECT_EQ(counters.lines["test"][2].opcode, "add.s32");
  EXPECT_EQ(counters.lines["test"][2].executions, 7U);
}
