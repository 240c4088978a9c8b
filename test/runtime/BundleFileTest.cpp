//===- BundleFileTest.cpp - Opening good and bad bundles ------------------===//

#include "TestBundle.h"

#include <unistd.h>
#include <xxhash.h>

#include <cstring>

using namespace attn;
using namespace attn::test;

static std::string refusal(std::span<const uint8_t> file) {
  attn_bundle *bundle = nullptr;
  EXPECT_EQ(attn_bundle_open_memory(file.data(), file.size(), &bundle),
            ATTN_INVALID_BUNDLE);
  EXPECT_EQ(bundle, nullptr);
  return attn_last_error();
}

static std::vector<uint8_t> makeFile() {
  return serialize(makeScaleBundle({"sm_80"}));
}

static std::vector<uint8_t> withRightChecksum(std::vector<uint8_t> file) {
  uint64_t checksum = XXH3_64bits(&file[32], file.size() - 32);
  std::memcpy(&file[24], &checksum, sizeof(checksum));
  return file;
}

TEST(BundleFile, SurvivesARoundTripAtAnyAlignment) {
  std::vector<uint8_t> shifted = makeFile();
  shifted.insert(shifted.begin(), 0);
  std::string error;
  auto parsed = parse(std::span(shifted).subspan(1), error);
  ASSERT_TRUE(parsed) << error;
  EXPECT_EQ(serialize(*parsed), makeFile());
}

TEST(BundleFile, HasARowForEachElementType) {
  for (Element element : EnumValuesElement()) {
    const ElementType &row = elementTypes[size_t(element)];
    EXPECT_EQ(row.element, element);
    EXPECT_STRCASEEQ(std::string(row.name).c_str(), EnumNameElement(element));
    EXPECT_EQ(findElementType(row.name), &row);
  }
  EXPECT_EQ(findElementType("f8E4M3FNUZ"), nullptr);
}

TEST(BundleFile, RefusesScalarsOfNarrowFloats) {
  for (auto [element, cause] : {std::pair(Element::BF16, "be a 16-bit float"),
                                {Element::F8E5M2, "be an 8-bit float"}}) {
    BundleT bundle = makeScaleBundle({"sm_80"});
    for (auto &argument : bundle.functions[0]->arguments)
      if (!argument->is_buffer)
        argument->element = element;
    EXPECT_THAT(refusal(serialize(bundle)), testing::HasSubstr(cause));
  }
}

TEST(BundleFile, DescribesItself) {
  BundleHandle bundle = openBundle(makeFile());
  const attn_bundle_info *info = attn_bundle_describe(bundle.get());
  EXPECT_STREQ(info->source, "// none");
  EXPECT_EQ(info->function_count, 1U);
  EXPECT_EQ(attn_bundle_function(bundle.get(), 0)->argument_count, 4U);
  const attn_argument_info *out = attn_bundle_argument(bundle.get(), 0, 2);
  EXPECT_STREQ(out->name, "out");
  EXPECT_TRUE(out->is_written);
  EXPECT_EQ(out->strides[0], 1);
  EXPECT_EQ(attn_bundle_kernel(bundle.get(), 0)->smem_bytes, 1024U);

  EXPECT_EQ(attn_bundle_function(bundle.get(), 1), nullptr);
  EXPECT_EQ(attn_bundle_argument(bundle.get(), 0, 4), nullptr);
  EXPECT_EQ(attn_bundle_argument(bundle.get(), 1, 0), nullptr);
  EXPECT_EQ(attn_bundle_kernel(bundle.get(), 1), nullptr);
}

TEST(BundleFile, OpensByPath) {
  std::string path = testing::TempDir() + "attn $(opens) 'by' path;" +
                     std::to_string(getpid());
  BundleT longerThanOneRead = makeScaleBundle();
  longerThanOneRead.source.resize(200'000, ' ');
  std::vector<uint8_t> file = serialize(longerThanOneRead);
  std::ofstream(path) << std::string(file.begin(), file.end());
  EXPECT_TRUE(openBundle(path.c_str())) << attn_last_error();
  std::remove(path.c_str());
  EXPECT_FALSE(openBundle(path.c_str()));
  EXPECT_THAT(attn_last_error(), HasSubstr(path + ": No such file"));
  EXPECT_FALSE(openBundle(testing::TempDir().c_str()));
  EXPECT_THAT(attn_last_error(), HasSubstr("Is a directory"));
}

TEST(BundleFile, RefusesAForeignFileWithoutReadingItAll) {
  EXPECT_FALSE(openBundle("/dev/zero"));
  EXPECT_THAT(attn_last_error(), HasSubstr("/dev/zero: not a bundle"));
}

TEST(BundleFile, RefusesEveryPrefix) {
  std::vector<uint8_t> file = makeFile();
  EXPECT_THAT(refusal({}), HasSubstr("it is empty"));
  for (size_t size = 1; size < file.size(); ++size)
    EXPECT_THAT(refusal(std::span(file).first(size)), HasSubstr("cut short"));
  file.push_back(0);
  EXPECT_THAT(refusal(file), HasSubstr("more bytes follow its end"));
}

TEST(BundleFile, RefusesEveryChangedByte) {
  std::vector<uint8_t> file = makeFile();
  for (size_t i = 0; i < file.size(); ++i) {
    file[i] ^= 0x80;
    const char *cause = i < 8    ? "not a bundle"
                        : i < 16 ? "newer than this runtime's 1"
                        : i < 24 ? "the bundle is c"
                                 : "checksum";
    EXPECT_THAT(refusal(file), HasSubstr(cause)) << i;
    file[i] ^= 0x80;
  }
}

TEST(BundleFile, RefusesMalformedTablesUnderARightChecksum) {
  std::vector<uint8_t> file = makeFile();
  std::memset(&file[32], 0x7F, 4);
  EXPECT_THAT(refusal(withRightChecksum(file)),
              HasSubstr("tables are malformed"));
}

TEST(BundleFile, RefusesAMisalignedShape) {
  std::vector<uint8_t> file = makeFile();
  // Lets the first shape start 4 bytes later.
  const Argument *argument =
      GetBundle(&file[32])->functions()->Get(0)->arguments()->Get(0);
  auto *later = const_cast<uint8_t *>(argument->shape()->Data());
  auto *table =
      reinterpret_cast<flatbuffers::Table *>(const_cast<Argument *>(argument));
  uint32_t length = 1;
  std::memcpy(later, &length, sizeof(length));
  ASSERT_TRUE(table->SetPointer(Argument::VT_SHAPE, later));
  EXPECT_THAT(refusal(withRightChecksum(file)),
              HasSubstr("tables are malformed"));
}

#define EXPECT_INVALID(change, cause)                                          \
  do {                                                                         \
    BundleT bundle = makeScaleBundle({"sm_80"});                               \
    [[maybe_unused]] VariantT &variant = *bundle.functions[0]->variants[0];    \
    [[maybe_unused]] LaunchT &launch = *variant.launches[0];                   \
    change;                                                                    \
    EXPECT_THAT(refusal(serialize(bundle)), HasSubstr(cause));                 \
  } while (false)

TEST(BundleFile, RefusesBadValues) {
  EXPECT_INVALID(addValue(variant, Opcode::Add, 0, 10), "operand 10");
  EXPECT_INVALID(addValue(variant, Opcode::Select, 0, 0, -1), "operand -1");
  EXPECT_INVALID(addValue(variant, Opcode::Address, 4), "argument 4");
  EXPECT_INVALID(addValue(variant, Opcode::Size, 0, 1), "dimension 1");
  EXPECT_INVALID(addValue(variant, Opcode::Scalar, 0), "'in' is not a scalar");
  EXPECT_INVALID(addValue(variant, Opcode::Stride, 1), "is not a buffer");
  EXPECT_INVALID(addValue(variant, Opcode(200)), "needs a newer runtime");
  EXPECT_INVALID(require(variant, 99, "r"), "requirement 'r': value 99");
  EXPECT_INVALID(require(variant, 0, "r", {99}), "requirement 'r': value 99");
  EXPECT_INVALID(variant.workspace_bytes = 99, "workspace size: value 99");
  EXPECT_INVALID(variant.workspace_bytes = addValue(variant, Opcode::Min, 0, 5),
                 "depends on an address");
}

TEST(BundleFile, RefusesBadLaunchesAndDeclarations) {
  EXPECT_INVALID(launch.kernel = 1, "launch 0: kernel 1");
  EXPECT_INVALID(launch.blocks = 99, "launch 0: value 99");
  EXPECT_INVALID(launch.parameter_bytes = 35, "at offset 32 of a block of 35");
  EXPECT_INVALID(launch.parameter_bytes = 4097, "exceeds 4096");
  EXPECT_INVALID(launch.parameters[0]->value = 99, "value 99");
  EXPECT_INVALID(launch.parameters[0]->bytes = 9, "a parameter of 9 bytes");
  EXPECT_INVALID(launch.parameters[0]->offset = UINT32_MAX, "cannot lie at");
  EXPECT_INVALID(variant.target = "sm_86", "'scale' is for sm_80");
  EXPECT_INVALID(bundle.kernels[0]->threads = 0, "cannot have 0 threads");
  EXPECT_INVALID(append(bundle.kernels).name = "k", "'k': it has no code");
  EXPECT_INVALID(append(bundle.functions).name = "scale", "defined twice");
  EXPECT_INVALID(bundle.functions[0]->arguments[0]->strides.clear(),
                 "differ in rank");
}
