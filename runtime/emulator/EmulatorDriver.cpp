//===- EmulatorDriver.cpp - The emulator as a device of the runtime -------===//
//
// This is all that libattn_emulator.so exports: the driver, and hooks through
// which harness/emulator.py reaches into it. The hooks are internal.
//
//===----------------------------------------------------------------------===//

#include "Emulator.h"
#include "TensorMap.h"

#include "driver/Driver.h"

#include <charconv>
#include <iomanip>
#include <utility>

using namespace attn;
using runtime::failure;
using runtime::Status;

namespace {

using PtxPatch = const char *(*)(const char *ptx);

/// Each thread has its own, so that tests do not disturb each other.
struct Hooks {
  PtxPatch patch = nullptr;
  std::optional<emulator::Counters> counters;
  std::string countersJson;
};
thread_local Hooks hooks;

struct Options {
  uint64_t seed = 0;
  /// Few, so that small problems are neither split finely nor one wave.
  uint64_t processors = 4;
};

/// Keeps exceptions inside this library.
template <typename Function>
Status guard(attn_status code, Function function) {
  try {
    function();
    return {};
  } catch (const std::exception &error) {
    return failure(code, "emulator: ", error.what());
  }
}

class EmulatedKernel : public runtime::Kernel {
public:
  EmulatedKernel(const bundle::KernelT &code, std::string_view ptx,
                 uint64_t seed)
      : code(code), kernel(ptx), seed(seed) {}

  Status launch(const runtime::Launch &launch) const override {
    return guard(ATTN_DEVICE_ERROR, [&] {
      std::vector<emulator::Buffer> buffers;
      for (const runtime::Extent &extent : launch.extents)
        buffers.push_back({std::string(extent.name), extent.address,
                           extent.bytes, extent.writable});
      kernel.run({.blocks = launch.blocks,
                  .threads = code.threads,
                  .sharedBytes = code.smem_bytes,
                  .parameters = launch.parameters,
                  .buffers = buffers,
                  .dependent = code.dependent_launch,
                  .follows = launch.follows,
                  .seed = seed,
                  .counters = hooks.counters ? &*hooks.counters : nullptr});
    });
  }

private:
  const bundle::KernelT &code;
  emulator::Kernel kernel;
  uint64_t seed;
};

class EmulatorDriver : public runtime::Driver {
public:
  explicit EmulatorDriver(Options options) : seed(options.seed) {
    info = {"emulator",
            "PTX emulator",
            {ATTN_MEMORY_HOST, 0},
            static_cast<int32_t>(options.processors)};
  }

  /// It runs every GPU target, and prefers the newest.
  std::optional<int> rateTarget(std::string_view target) const override {
    if (!target.starts_with("sm_"))
      return std::nullopt;
    int number = 0;
    std::from_chars(target.begin() + 3, target.end(), number);
    return number;
  }

  Status load(const bundle::KernelT &code,
              std::unique_ptr<runtime::Kernel> &kernel) override {
    return guard(ATTN_NO_KERNEL, [&] {
      const char *ptx = hooks.patch ? hooks.patch(code.ptx.c_str()) : nullptr;
      kernel =
          std::make_unique<EmulatedKernel>(code, ptx ? ptx : code.ptx, seed);
    });
  }

  Status encode(const runtime::TensorMap &map,
                std::byte *encoded) const override {
    return guard(ATTN_DEVICE_ERROR, [&] {
      emulator::TensorMap::create(map.elementBytes, map.address, map.sizes,
                                  map.strides, map.box, map.swizzle)
          .encode(encoded);
    });
  }

private:
  uint64_t seed;
};

} // namespace

/// Reads text such as "seed=7,processors=132".
static Status parseOptions(std::string_view text, Options &options) {
  while (!text.empty()) {
    std::string_view option = text.substr(0, text.find(','));
    text.remove_prefix(std::min(option.size() + 1, text.size()));
    auto parse = [&](std::string_view key, uint64_t &value) {
      if (!option.starts_with(key))
        return false;
      auto [end, error] =
          std::from_chars(option.begin() + key.size(), option.end(), value);
      return error == std::errc() && end == option.end();
    };
    if (!parse("seed=", options.seed) &&
        !parse("processors=", options.processors))
      return failure(ATTN_INVALID_ARGUMENT, "bad emulator option '", option,
                     "': expected 'seed=N' or 'processors=N'");
  }
  if (options.processors < 1 || options.processors > 1024)
    return failure(ATTN_INVALID_ARGUMENT,
                   "the emulator has 1 to 1024 processors, not ",
                   options.processors);
  return {};
}

runtime::Driver *attnCreateEmulatorDriver(const char *options, Status *status) {
  Options parsed;
  *status = parseOptions(options, parsed);
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
    *status = failure(ATTN_DEVICE_ERROR, "the emulator needs AVX2 and FMA");
  return status->failed() ? nullptr : new EmulatorDriver(parsed);
}

/// Kernels that this thread loads run `patch(ptx)`, unless either is null.
extern "C" ATTN_API void attnEmulatorSetPatch(PtxPatch patch) {
  hooks.patch = patch;
}

/// Counts the launches of this thread from now on.
extern "C" ATTN_API void attnEmulatorStartCounting() {
  hooks.counters.emplace();
}

/// Returns the counts as JSON, valid until this thread's next such call.
extern "C" ATTN_API const char *attnEmulatorStopCounting() {
  emulator::Counters counters = hooks.counters.value_or(emulator::Counters());
  hooks.counters.reset();

  std::ostringstream json;
  const char *separator = "";
  json << R"({"lines": [)";
  for (const auto &[kernel, lines] : counters.lines)
    for (const auto &[number, line] : lines)
      json << std::exchange(separator, ", ") << '[' << std::quoted(kernel)
           << ", " << number << ", " << std::quoted(line.opcode) << ", "
           << line.executions << ", " << line.bankConflicts << ']';
  separator = "";
  json << R"(], "traffic": {)";
  for (const auto &[buffer, traffic] : counters.traffic)
    json << std::exchange(separator, ", ") << std::quoted(buffer) << ": ["
         << traffic.bytesRead << ", " << traffic.bytesReread << ']';
  json << "}}";
  hooks.countersJson = json.str();
  return hooks.countersJson.c_str();
}
