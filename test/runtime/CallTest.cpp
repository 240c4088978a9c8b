//===- CallTest.cpp - Arguments, variants and the workspace ---------------===//

#include "TestBundle.h"

#include <thread>

using namespace attn;
using namespace attn::test;

#define EXPECT_REFUSED(change, cause)                                          \
  do {                                                                         \
    Call call(5);                                                              \
    change;                                                                    \
    EXPECT_EQ(call.run(load(makeScaleBundle())), ATTN_INVALID_ARGUMENT);       \
    EXPECT_THAT(attn_last_error(), HasSubstr(cause));                          \
    EXPECT_TRUE(call.gave(0));                                                 \
  } while (false)

TEST(Call, NamesAWrongTensor) {
  const int64_t shape[] = {5, 1}, zero = 0, two = 2, back = -1;
  const int64_t huge = INT64_MAX / 8;
  EXPECT_REFUSED((call.in.dtype = {ATTN_BFLOAT, 16, 1}),
                 "scale: argument 'in': expected elements of type f32, but "
                 "got bf16");
  EXPECT_REFUSED((call.in.rank = 2, call.in.shape = shape),
                 "expected shape [?], but got [5, 1]");
  EXPECT_REFUSED(call.in.shape = nullptr, "has no shape");
  EXPECT_REFUSED(call.inSize = 1LL << 31, "but got shape [2147483648]");
  EXPECT_REFUSED(call.inSize = -1, "but got shape [-1]");
  EXPECT_REFUSED(call.in.strides = &back, "no negative stride");
  EXPECT_REFUSED(call.in.strides = &huge, "more than 2^63 bytes");
  EXPECT_REFUSED(call.out.strides = &two,
                 "'out': expected strides [1], but dimension 0 has stride 2");
  EXPECT_REFUSED(call.out.strides = &zero, "has stride 0");
  EXPECT_REFUSED(call.in.data = nullptr, "its data is null");
  EXPECT_REFUSED(call.in.byte_offset = -4, "beyond the last address");
  EXPECT_REFUSED(call.in.byte_offset = 2, "aligned to 4 bytes");
  EXPECT_REFUSED((call.in.memory = {ATTN_MEMORY_CUDA, 1}),
                 "expected a tensor on the host, but got one on cuda:1");
  EXPECT_REFUSED(call.values[0] = attn_integer_value(1), "but got an integer");
  EXPECT_REFUSED(call.values[0] = attn_tensor_value(nullptr), "a null tensor");
}

TEST(Call, NamesAWrongScalar) {
  EXPECT_REFUSED(call.values[1] = call.values[0],
                 "'factor': expected a scalar of type f32, but got a tensor");
  EXPECT_REFUSED(call.values[1] = attn_real_value(1e39), "is too large");
  EXPECT_REFUSED(call.values[3] = attn_real_value(1), "but got a real number");
  EXPECT_REFUSED(call.values[3] = attn_integer_value(1LL << 31),
                 "i32, but 2147483648 does not fit");
}

TEST(Call, RefusesNullsAndWrongNames) {
  Call call(5);
  BundleHandle bundle = openBundle(serialize(makeScaleBundle()));
  EXPECT_FALSE(loadFunction(bundle, "other", "cpu"));
  EXPECT_THAT(attn_last_error(),
              HasSubstr("no function 'other'; it has scale"));
  for (const char *device : {"gpu", "cuda:", "cuda:1x", "cpu:0", ""}) {
    EXPECT_FALSE(loadFunction(bundle, "scale", device));
    EXPECT_THAT(attn_last_error(), HasSubstr("unknown device"));
  }
  EXPECT_FALSE(loadFunction(bundle, "scale", nullptr));
  EXPECT_STREQ(attn_last_error(), "'device' is null");
  EXPECT_EQ(call.run(nullptr), ATTN_INVALID_ARGUMENT);
  EXPECT_EQ(run(load(makeScaleBundle()), std::span(call.values).first(3)),
            ATTN_INVALID_ARGUMENT);
  EXPECT_THAT(attn_last_error(), HasSubstr("expected 4 arguments, but got 3"));
}

TEST(Call, KeepsAnErrorForEachThread) {
  EXPECT_FALSE(openBundle(static_cast<const char *>(nullptr)));
  std::thread([] {
    EXPECT_STREQ(attn_last_error(), "");
    EXPECT_FALSE(openBundle(std::span<const uint8_t>()));
  }).join();
  EXPECT_STREQ(attn_last_error(), "'path' is null");
}

TEST(Call, FollowsStridesAndOffsets) {
  Call call(9);
  const int64_t stride = 3;
  call.in.strides = &stride;
  call.in.byte_offset = sizeof(float);
  call.inSize = call.outSize = 3;
  call.values[1] = attn_integer_value(-2);
  ASSERT_EQ(call.run(load(makeScaleBundle())), ATTN_OK) << attn_last_error();
  EXPECT_THAT(std::vector(&call.output[0], &call.output[4]),
              testing::ElementsAre(-2, -8, -14, 0));
}

TEST(Call, IgnoresStridesThatCannotMatter) {
  const int64_t stride = -77;
  for (int64_t size : {0, 1}) {
    Call call(size);
    call.in.strides = call.out.strides = &stride;
    EXPECT_EQ(call.run(load(makeScaleBundle())), ATTN_OK) << attn_last_error();
  }
}

TEST(Call, TakesExactlyTheAdvertisedWorkspaceAtAnyAddress) {
  FunctionHandle function = load(makeScaleBundle());
  Call query(528);
  query.in.data = query.out.data = nullptr;
  size_t bytes = 0;
  ASSERT_EQ(getWorkspaceBytes(function, query.values, bytes), ATTN_OK);

  for (size_t offset = 0; offset < 256; ++offset) {
    Call call(528);
    std::vector<char> space(offset + bytes + 1, 'x');
    EXPECT_EQ(run(function, call.values, &space[offset], bytes - 1),
              ATTN_INVALID_ARGUMENT);
    EXPECT_EQ(run(function, call.values, nullptr, bytes),
              ATTN_INVALID_ARGUMENT);
    EXPECT_EQ(run(function, call.values, &space[offset], bytes), ATTN_OK);
    EXPECT_TRUE(call.gave(3));
    EXPECT_EQ(space.back(), 'x');
  }
}

TEST(Call, TakesTheFirstVariantThatAppliesOrExplainsEach) {
  BundleT bundle = makeScaleBundle();
  VariantT &small = *bundle.functions[0]->variants[0];
  uint32_t limit = addValue(small, Opcode::Constant, 4);
  require(small, addValue(small, Opcode::LessEqual, 0, limit), "{1} < {0}",
          {0, limit});
  addVariant(bundle, "cpu", KERNEL_2);
  FunctionHandle function = load(bundle);

  for (auto [size, factor] : {std::pair(4, 3.0F), {5, 6.0F}}) {
    Call call(size);
    ASSERT_EQ(call.run(function), ATTN_OK);
    EXPECT_TRUE(call.gave(factor));
  }
  small.requirements.erase(small.requirements.begin());
  Call call(9);
  call.outSize = 8;
  EXPECT_EQ(call.run(load(bundle)), ATTN_NO_KERNEL);
  EXPECT_STREQ(attn_last_error(), "scale: no kernel for cpu applies:\n"
                                  "  variant 1: 4 < 9\n"
                                  "  variant 2: in has 9 rows, but out has 8");
}

/// The value of `a opcode b`, read from the message of a failed requirement.
static std::string evaluate(Opcode opcode, int64_t a, int64_t b) {
  BundleT bundle = makeScaleBundle();
  VariantT &variant = *bundle.functions[0]->variants[0];
  uint32_t never = addValue(variant, Opcode::Constant, 0);
  uint32_t left = addValue(variant, Opcode::Constant, a);
  uint32_t right = addValue(variant, Opcode::Constant, b);
  require(variant, never, "={0}", {addValue(variant, opcode, left, right, 0)});
  EXPECT_EQ(Call(5).run(load(bundle)), ATTN_NO_KERNEL);
  return strchr(attn_last_error(), '=') + 1;
}

TEST(Call, ComputesEachOpcode) {
  using enum Opcode;
  const std::tuple<Opcode, int64_t, int64_t, const char *> cases[] = {
      {Add, 2, 3, "5"},         {Sub, 2, 3, "-1"},
      {Mul, -2, 3, "-6"},       {Div, 7, 2, "3"},
      {CeilDiv, 7, 2, "4"},     {CeilDiv, 8, 2, "4"},
      {CeilDiv, -7, 2, "-3"},   {Rem, 7, 4, "3"},
      {Min, -1, 1, "-1"},       {Max, -1, 1, "1"},
      {And, 6, 3, "2"},         {Or, 6, 3, "7"},
      {Equal, 1, 1, "1"},       {NotEqual, 1, 1, "0"},
      {Less, 1, 1, "0"},        {LessEqual, 1, 1, "1"},
      {Select, 1, 9, "9"},      {Select, 0, 9, "5"},
      {Add, INT64_MAX, 1, "?"}, {Sub, INT64_MIN, 1, "?"},
      {Mul, INT64_MAX, 2, "?"}, {Div, INT64_MIN, -1, "?"},
      {CeilDiv, 1, 0, "?"},     {Rem, 1, 0, "?"}};
  for (auto [opcode, a, b, result] : cases)
    EXPECT_EQ(evaluate(opcode, a, b), result) << EnumNameOpcode(opcode);
}

TEST(Call, LaunchesNothingIfAnyLaunchIsImpossible) {
  for (auto [opcode, cause] : {std::pair(Opcode::Mul, "overflows"),
                               {Opcode::Max, "but a launch has at most"}}) {
    BundleT bundle = makeScaleBundle();
    VariantT &variant = *bundle.functions[0]->variants[0];
    uint32_t big = addValue(variant, Opcode::Constant, 1LL << 62);
    append(variant.launches).blocks = addValue(variant, opcode, 0, big);
    Call call(5);
    EXPECT_EQ(call.run(load(bundle)), ATTN_INVALID_ARGUMENT);
    EXPECT_THAT(attn_last_error(), HasSubstr(cause));
    EXPECT_TRUE(call.gave(0));
  }
}
