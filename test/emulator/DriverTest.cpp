//===- DriverTest.cpp - The emulator through the runtime's C API ----------===//

#include "BundleFile.h"
#include "attn/runtime.h"

#include <gmock/gmock.h>

#include <numeric>

using namespace attn::bundle;
using testing::ElementsAre;
using testing::HasSubstr;

namespace {

/// Copies the 4 by 2 box at (4, 1) of a tensor map to the output.
constexpr const char *kPtx = R"(
.version 8.0
.target sm_90a
.extern .shared .align 128 .b8 smem[];
.visible .entry copy(.param .align 64 .b8 params[256]) {
  .reg .pred p;
  .reg .b32 r<4>;
  .reg .b64 map, out;
  elect.sync _|p, -1;
  @!p ret;
  mov.b64 map, params+64;
  cvta.param.u64 map, map;
  ld.param.b64 out, [params];
  mbarrier.init.shared.b64 [smem+32], 1;
  mbarrier.arrive.expect_tx.shared.b64 _, [smem+32], 32;
  cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
      [smem], [map, {4, 1}], [smem+32];
  mbarrier.try_wait.parity.shared.b64 p, [smem+32], 0;
  ld.shared.v4.b32 {r0, r1, r2, r3}, [smem];
  st.global.v4.b32 [out], {r0, r1, r2, r3};
  ld.shared.v4.b32 {r0, r1, r2, r3}, [smem+16];
  st.global.v4.b32 [out+16], {r0, r1, r2, r3};
})";

template <typename T>
T &append(std::vector<std::unique_ptr<T>> &list) {
  return *list.emplace_back(std::make_unique<T>());
}

/// A bundle for `copy(input, output)`, which are matrices of i32.
class Driver : public testing::Test {
protected:
  Driver() {
    std::iota(input.begin(), input.end(), 0);
    KernelT &kernel = append(bundle.kernels);
    kernel.name = "copy";
    kernel.target = "sm_90a";
    kernel.threads = 32;
    kernel.smem_bytes = 40;
    kernel.ptx = kPtx;

    FunctionT &function = append(bundle.functions);
    function.name = "copy";
    for (bool isOutput : {false, true}) {
      ArgumentT &argument = append(function.arguments);
      argument.name = isOutput ? "output" : "input";
      argument.element = Element::I32;
      argument.is_buffer = true;
      argument.is_written = isOutput;
      argument.shape = {-1, -1};
      argument.strides = {-1, 1};
    }

    VariantT &variant = append(function.variants);
    variant.target = "sm_90a";
    auto value = [&](Opcode opcode, int64_t a, int64_t b = 0) -> uint32_t {
      ValueT &added = append(variant.values);
      added.opcode = opcode;
      added.a = a;
      added.b = b;
      return variant.values.size() - 1;
    };
    variant.workspace_bytes = value(Opcode::Constant, 0);
    LaunchT &launch = append(variant.launches);
    launch.blocks = value(Opcode::Constant, 1);
    launch.parameter_bytes = 256;
    ParameterT &output = append(launch.parameters);
    output.value = value(Opcode::Address, 1);
    output.bytes = 8;

    map = &append(launch.tensor_maps);
    map->offset = 64;
    map->element = Element::I32;
    map->address = value(Opcode::Address, 0);
    map->sizes = {value(Opcode::Size, 0, 1), value(Opcode::Size, 0, 0)};
    map->strides = {value(Opcode::Mul, value(Opcode::Stride, 0, 0),
                          value(Opcode::Constant, 4))};
    map->box = {4, 2};
  }

  /// Runs on a `rows` by 6 input. Returns the error, if any.
  std::string run(const char *device, int64_t rows = 3, int64_t stride = 8,
                  int64_t outputRows = 2) {
    int64_t shapes[][2] = {{rows, 6}, {outputRows, 4}};
    int64_t strides[] = {stride, 1};
    attn_memory host = {ATTN_MEMORY_HOST, 0};
    attn_dtype i32 = {ATTN_INT, 32, 1};
    attn_tensor tensors[] = {
        {input.data(), host, 2, i32, shapes[0], strides, 0},
        {output.data(), host, 2, i32, shapes[1], nullptr, 0}};
    attn_value arguments[] = {attn_tensor_value(&tensors[0]),
                              attn_tensor_value(&tensors[1])};

    std::vector<uint8_t> file = serialize(bundle);
    attn_bundle *opened = nullptr;
    attn_function *function = nullptr;
    bool failed =
        attn_bundle_open_memory(file.data(), file.size(), &opened) ||
        attn_function_load(opened, "copy", device, nullptr, &function) ||
        attn_function_run(function, arguments, 2, nullptr, 0, nullptr);
    if (function)
      processors = attn_function_device(function)->processors;
    attn_function_release(function);
    attn_bundle_close(opened);
    return failed ? attn_last_error() : "";
  }

  BundleT bundle;
  TensorMapT *map;
  int processors = 0;
  alignas(16) std::array<int32_t, 32> input;
  alignas(16) std::array<int32_t, 8> output = {};
};

} // namespace

TEST_F(Driver, EncodesTensorMapsFromTheArguments) {
  EXPECT_EQ(run("emulator"), "");
  EXPECT_THAT(output, ElementsAre(12, 13, 0, 0, 20, 21, 0, 0));
}

TEST_F(Driver, RefusesATensorThatAGpuWould) {
  EXPECT_THAT(run("emulator", 3, 7), HasSubstr("the stride 28"));
}

TEST_F(Driver, AnEmptyTensorHasNoMap) {
  EXPECT_THAT(run("emulator", 0), HasSubstr("there is no tensor map"));
}

TEST_F(Driver, ChecksAgainstTheBuffersOfTheCall) {
  EXPECT_THAT(run("emulator", 3, 8, 1),
              HasSubstr("writes 16 bytes at offset 16 of 'output'"));
}

TEST_F(Driver, ChecksAgainstTheSharedMemoryOfTheLaunch) {
  bundle.kernels[0]->smem_bytes = 39;
  EXPECT_THAT(run("emulator"), HasSubstr("of shared memory, which has 39"));
}

TEST_F(Driver, TensorMapsAreValidated) {
  TensorMapT valid = *map;
  auto refusal = [&](auto TensorMapT::*field, const auto &value) {
    *map = valid;
    map->*field = value;
    return run("emulator");
  };
  using List = std::vector<uint32_t>;
  EXPECT_THAT(refusal(&TensorMapT::offset, 32), HasSubstr("misaligned"));
  EXPECT_THAT(refusal(&TensorMapT::offset, 192), HasSubstr("outside"));
  EXPECT_THAT(refusal(&TensorMapT::address, 99), HasSubstr("value 99"));
  EXPECT_THAT(refusal(&TensorMapT::sizes, List{0, 99}), HasSubstr("value 99"));
  EXPECT_THAT(refusal(&TensorMapT::strides, List{}), HasSubstr("one stride"));
  EXPECT_THAT(refusal(&TensorMapT::box, List{4, 257}), HasSubstr("1 to 256"));
  EXPECT_THAT(refusal(&TensorMapT::box, List{2, 2}), HasSubstr("8 bytes"));
  EXPECT_THAT(refusal(&TensorMapT::swizzle, 16), HasSubstr("no swizzle"));
}

TEST_F(Driver, TakesOptions) {
  EXPECT_EQ(run("emulator:seed=7,processors=132"), "");
  EXPECT_EQ(processors, 132);
  EXPECT_THAT(run("emulator:seed=x"),
              HasSubstr("bad emulator option 'seed=x'"));
  EXPECT_THAT(run("emulator:processors=0"), HasSubstr("1 to 1024 processors"));
}
