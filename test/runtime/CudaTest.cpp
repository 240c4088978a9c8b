//===- CudaTest.cpp - The CUDA driver, against a mock ---------------------===//

#include "MockCuda.h"
#include "TestBundle.h"

#include <bit>

using namespace attn;
using namespace attn::test;
using testing::ElementsAre;

namespace {
class Cuda : public testing::Test {
protected:
  Cuda() { mock = {}; }

  /// The code that runs on `device`, or why none does.
  std::string run(const BundleT &bundle, int device,
                  const char *target = nullptr) {
    std::string name = "cuda:" + std::to_string(device);
    FunctionHandle function = load(bundle, name.c_str(), target);
    if (!function || Call(5, {ATTN_MEMORY_CUDA, device}).run(function))
      return attn_last_error();
    return mock.launches.back().image;
  }

  MockCuda &mock = getMockCuda();
};
} // namespace

TEST_F(Cuda, ListsGpusBeforeTheCpu) {
  EXPECT_STREQ(attn_device_at(1)->name, "cuda:1");
  EXPECT_STREQ(attn_device_at(1)->description, "Mock, sm_86");
  EXPECT_EQ(attn_device_at(1)->processors, 132);
  EXPECT_STREQ(attn_device_at(4)->name, "cpu");
  EXPECT_EQ(attn_device_at(6), nullptr);
  EXPECT_THAT(run(makeScaleBundle({"sm_80"}), 4), HasSubstr("no cuda:4"));
}

TEST_F(Cuda, PassesTheLaunchOn) {
  Call call(7, {ATTN_MEMORY_CUDA, 0});
  ASSERT_EQ(call.run(load(makeScaleBundle({"sm_90a"}), "cuda"), &call),
            ATTN_OK);
  ASSERT_EQ(mock.launches.size(), 1U);
  const MockLaunch &launch = mock.launches[0];
  EXPECT_EQ(launch.blocks, 7U);
  EXPECT_EQ(launch.threads, 128U);
  EXPECT_EQ(launch.sharedBytes, 1024U);
  EXPECT_EQ(launch.stream, &call);
  EXPECT_FALSE(launch.overlaps);
  auto address = [](void *pointer) { return std::bit_cast<int64_t>(pointer); };
  EXPECT_THAT(launch.parameters,
              ElementsAre(address(call.in.data), address(call.out.data),
                          (address(call.workspace.data()) + 255) / 256 * 256, 1,
                          std::bit_cast<uint32_t>(3.0F)));
}

TEST_F(Cuda, EncodesTensorMapsIntoTheParameters) {
  BundleT bundle = makeScaleBundle({"sm_90a"});
  VariantT &variant = *bundle.functions[0]->variants[0];
  auto constant = [&](int n) { return addValue(variant, Opcode::Constant, n); };
  LaunchT &launch = *variant.launches[0];
  launch.parameters.clear();
  launch.parameter_bytes = tensorMapBytes;
  TensorMapT &map = append(launch.tensor_maps);
  map.element = Element::F32;
  map.address = constant(4096);
  map.sizes = {constant(32), addValue(variant, Opcode::Size, 0, 0)};
  map.strides = {constant(256)};
  map.box = {16, 8};
  map.swizzle = 64;
  ASSERT_EQ(run(bundle, 0), "cubin sm_90a");
  EXPECT_THAT(mock.launches[0].parameters, ElementsAre(4096, 32, 5, 256, 8));
}

TEST_F(Cuda, AnAlarmFailsTheNextCallOnItsDevice) {
  BundleT alarming = makeScaleBundle({"sm_80"});
  VariantT &variant = *alarming.functions[0]->variants[0];
  variant.launches[0]->parameters[0]->value = addValue(variant, Opcode::Alarm);
  ASSERT_EQ(run(alarming, 0), ".version 8.0\n.target sm_80");
  *std::bit_cast<int32_t *>(mock.launches[0].parameters[0]) = 1;

  BundleT plain = makeScaleBundle({"sm_86", "sm_90a"});
  EXPECT_EQ(run(plain, 1), "cubin sm_86");
  EXPECT_THAT(run(plain, 0), HasSubstr("an earlier call stored a wrong key"));
  EXPECT_EQ(mock.launches.size(), 2U);
  EXPECT_EQ(run(plain, 0), "cubin sm_90a");
}

TEST_F(Cuda, SkipsALaunchOfNoBlocks) {
  Call call(0, {ATTN_MEMORY_CUDA, 0});
  EXPECT_EQ(call.run(load(makeScaleBundle({"sm_90a"}), "cuda")), ATTN_OK);
  EXPECT_TRUE(mock.launches.empty());
}

TEST_F(Cuda, ChoosesTheBestCode) {
  BundleT all = makeScaleBundle({"cpu", "sm_80", "sm_90a", "sm_89", "sm_86"});
  EXPECT_EQ(run(all, 0), "cubin sm_90a");
  EXPECT_EQ(run(all, 1), "cubin sm_86");
  EXPECT_EQ(run(all, 2), ".version 8.0\n.target sm_89");
  EXPECT_THAT(run(all, 3), HasSubstr("(Mock, sm_75) cannot run code for cpu"));
  EXPECT_EQ(run(makeScaleBundle({"sm_80", "sm_89"}), 1), "cubin sm_80");

  EXPECT_EQ(run(all, 0, "sm_80"), ".version 8.0\n.target sm_80");
  EXPECT_THAT(run(all, 2, "sm_90a"), HasSubstr("cannot run code for sm_90a"));
  EXPECT_THAT(run(all, 0, "sm_75"), HasSubstr("not compiled for sm_75"));
}

TEST_F(Cuda, ChoosesBlackwellsOwnCode) {
  BundleT all = makeScaleBundle({"sm_89", "sm_90a", "sm_100", "sm_120"});
  EXPECT_EQ(run(all, 0), "cubin sm_90a");
  EXPECT_EQ(run(all, 2), "cubin sm_100");
  EXPECT_THAT(run(all, 2, "sm_120"), HasSubstr("cannot run code for sm_120"));
}

TEST_F(Cuda, PassesOverATargetThatDoesNotLoad) {
  BundleT bundle = makeScaleBundle({"sm_80", "sm_86"});
  bundle.kernels[1]->smem_bytes = 200000;
  EXPECT_EQ(run(bundle, 1), "cubin sm_80");
  EXPECT_THAT(run(bundle, 1, "sm_86"), HasSubstr("needs 200000 bytes"));
  bundle.kernels[0]->smem_bytes = 150000;
  EXPECT_THAT(run(bundle, 1), HasSubstr("needs 200000 bytes"));
}

TEST_F(Cuda, FallsBackToPtx) {
  BundleT bundle = makeScaleBundle({"sm_90a"});
  KernelT &kernel = *bundle.kernels[0];
  kernel.binary = {'t', 'o', 'o', ' ', 'n', 'e', 'w'};
  EXPECT_EQ(run(bundle, 0), kernel.ptx);
  kernel.binary.clear();
  EXPECT_EQ(run(bundle, 0), kernel.ptx);
  kernel.ptx = ".version 9.9\n";
  EXPECT_THAT(run(bundle, 0), HasSubstr("is PTX 9.9, which is too new for this "
                                        "driver of CUDA 12.4"));
}

TEST_F(Cuda, OptsInToSharedMemoryUpToTheDevicesLimit) {
  BundleT bundle = makeScaleBundle({"sm_80"});
  bundle.kernels[0]->smem_bytes = 101376;
  EXPECT_EQ(run(bundle, 1), "cubin sm_80");
  bundle.kernels[0]->smem_bytes = 101377;
  EXPECT_THAT(run(bundle, 1), HasSubstr("needs 101377 bytes of shared memory, "
                                        "but cuda:1 has 101376"));
}

TEST_F(Cuda, OverlapsLaunchesWhereTheDeviceCan) {
  BundleT bundle = makeScaleBundle({"sm_80"});
  bundle.kernels[0]->dependent_launch = true;
  run(bundle, 0);
  run(bundle, 1);
  ASSERT_EQ(mock.launches.size(), 2U);
  EXPECT_TRUE(mock.launches[0].overlaps);
  EXPECT_FALSE(mock.launches[1].overlaps);
}

TEST_F(Cuda, LeavesTheCurrentDeviceAlone) {
  BundleT bundle = makeScaleBundle({"sm_80"});
  mock.contexts = {0};
  EXPECT_EQ(run(bundle, 1), "cubin sm_80");
  EXPECT_EQ(mock.launches.back().context, 1);
  mock.failLaunches = true;
  EXPECT_EQ(run(bundle, 1), "scale: cannot launch kernel 'scale': no (MOCK)");
  EXPECT_THAT(mock.contexts, ElementsAre(0));

  Call elsewhere(5, {ATTN_MEMORY_CUDA, 0});
  EXPECT_EQ(elsewhere.run(load(bundle, "cuda:1")), ATTN_INVALID_ARGUMENT);
  EXPECT_THAT(attn_last_error(), HasSubstr("on cuda:1, but got one on cuda:0"));
}

TEST_F(Cuda, TakesImplicitStreamsFromAGreenContext) {
  mock.contexts = {greenContext};
  auto launchedIn = [&](int device, uintptr_t stream) {
    std::string name = "cuda:" + std::to_string(device);
    FunctionHandle function = load(makeScaleBundle({"sm_80"}), name.c_str());
    Call call(5, {ATTN_MEMORY_CUDA, device});
    EXPECT_EQ(call.run(function, std::bit_cast<void *>(stream)), ATTN_OK);
    EXPECT_THAT(mock.contexts, ElementsAre(greenContext));
    return mock.launches.at(mock.launches.size() - 1).context;
  };
  for (uintptr_t stream : {0, 1, 2}) {
    EXPECT_EQ(launchedIn(1, stream), greenContext);
    EXPECT_EQ(launchedIn(0, stream), 0);
  }
  EXPECT_EQ(launchedIn(1, 0x1000), 1);
}

TEST_F(Cuda, LoadsEqualCodeOnce) {
  BundleT bundle = makeScaleBundle({"sm_90a"});
  bundle.kernels[0]->binary = {'o', 'n', 'c', 'e'};
  EXPECT_EQ(run(bundle, 0), "once");
  EXPECT_EQ(run(bundle, 0), "once");
  EXPECT_EQ(mock.moduleLoads, 1U);
}
