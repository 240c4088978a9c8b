//===- Function.cpp - A function loaded on a device -----------------------===//

#include "core/Function.h"

#include "Alarm.h"
#include "core/Evaluation.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <set>
#include <utility>

using namespace attn::runtime;
using attn_alarm::AlarmCause;

/// Kernels get a workspace with this alignment. The size that callers are told
/// has as much to spare, so they may pass any address.
static constexpr size_t workspaceAlignment = 256;

/// The state of one call. Each thread reuses its own, to avoid allocating.
struct Function::Call {
  Arguments arguments;
  Evaluation values;
  const bundle::VariantT *variant = nullptr;

  static Call &get() {
    thread_local Call call;
    return call;
  }

  size_t getUsedWorkspace() const { return values[variant->workspace_bytes]; }
  size_t getAdvertisedWorkspace() const {
    return getUsedWorkspace() ? getUsedWorkspace() + workspaceAlignment : 0;
  }
};

static std::string join(const std::set<std::string_view> &names) {
  std::string text;
  for (std::string_view name : names)
    text += concat(text.empty() ? "" : ", ", name);
  return text.empty() ? "none" : text;
}

Status Function::attribute(Status status) const {
  if (status.failed())
    status.message = concat(definition->name, ": ", status.message);
  return status;
}

Status Function::loadBestTarget(std::string_view wantedTarget) {
  std::set<std::string_view> targets;
  for (const auto &variant : definition->variants)
    targets.insert(variant->target);
  if (!wantedTarget.empty() && !targets.contains(wantedTarget))
    return failure(ATTN_NO_KERNEL, "it was not compiled for ", wantedTarget,
                   "; its targets are ", join(targets));
  if (!wantedTarget.empty())
    targets = {wantedTarget};

  std::multimap<int, std::string_view, std::greater<>> ranked;
  for (std::string_view target : targets)
    if (std::optional<int> rating = driver->rateTarget(target))
      ranked.emplace(*rating, target);
  if (ranked.empty())
    return failure(ATTN_NO_KERNEL, getDevice().name, " (",
                   getDevice().description, ") cannot run code for ",
                   join(targets));

  // Newer code may ask for more shared memory, or a newer driver, than there
  // is.
  Status best = loadTarget(ranked.begin()->second);
  if (best.code == ATTN_NO_KERNEL)
    for (auto next = std::next(ranked.begin()); next != ranked.end(); ++next)
      if (!loadTarget(next->second).failed())
        return {};
  return best;
}

Status Function::loadTarget(std::string_view target) {
  variants.clear();
  kernels.clear();
  kernels.resize(owner->kernels.size());
  for (const auto &variant : definition->variants) {
    if (variant->target != target)
      continue;
    variants.push_back(variant.get());
    for (const auto &launch : variant->launches)
      if (!kernels[launch->kernel])
        ATTN_TRY(driver->load(*owner->contents->kernels[launch->kernel],
                              kernels[launch->kernel]));
    for (const auto &value : variant->values)
      if (value->opcode == bundle::Opcode::Alarm && !variant->launches.empty())
        ATTN_TRY(driver->connectAlarm());
  }
  return {};
}

Status Function::load(std::shared_ptr<const Bundle> from, std::string_view name,
                      std::string_view deviceName,
                      std::string_view wantedTarget) {
  owner = std::move(from);
  std::set<std::string_view> names;
  for (size_t i = 0; i < owner->functions.size(); ++i) {
    names.insert(owner->functions[i].name);
    if (owner->functions[i].name == name) {
      definition = owner->contents->functions[i].get();
      signature = owner->arguments[i];
    }
  }
  if (!definition)
    return failure(ATTN_INVALID_ARGUMENT, "the bundle has no function '", name,
                   "'; it has ", join(names));

  ATTN_TRY(findDevice(deviceName, driver));
  return attribute(loadBestTarget(wantedTarget));
}

static std::string_view describe(AlarmCause cause) {
  switch (cause) {
  case AlarmCause::RotaryPosition:
    return "stored a wrong key in an INT8 cache: its position is outside the "
           "rotary tables";
  case AlarmCause::DecreasingOffsets:
    return "gave wrong rows: the offsets of its queries decrease";
  }
  return "met a bad index";
}

Status Function::checkAlarm(std::string_view culprit) const {
  std::atomic<int32_t> &alarm = driver->getAlarm();
  int32_t cause = alarm == 0 ? 0 : alarm.exchange(0);
  if (cause == 0)
    return {};
  return attribute(failure(ATTN_DEVICE_ERROR, culprit, " ",
                           describe(static_cast<AlarmCause>(cause))));
}

/// Checks what the chosen variant computed, before anything is launched.
static Status checkValues(const attn::bundle::VariantT &variant,
                          const Evaluation &values) {
  if (values.size() < variant.values.size())
    return failure(ATTN_INVALID_ARGUMENT,
                   "with these arguments, launch arithmetic overflows or ",
                   "divides by zero (value ", values.size(), ")");
  if (values[variant.workspace_bytes] < 0)
    return failure(ATTN_INVALID_ARGUMENT,
                   "these arguments give a workspace of ",
                   values[variant.workspace_bytes], " bytes");
  for (const auto &launch : variant.launches)
    if (int64_t blocks = values[launch->blocks];
        blocks < 0 || blocks > INT32_MAX)
      return failure(ATTN_INVALID_ARGUMENT, "these arguments need ", blocks,
                     " blocks, but a launch has at most ", INT32_MAX);
  return {};
}

Status Function::prepare(Call &call, std::span<const attn_value> values,
                         const attn_memory *memory, uintptr_t workspace) const {
  ATTN_TRY(call.arguments.bind(signature, values, memory));
  Inputs inputs{call.arguments, static_cast<int64_t>(workspace),
                getDevice().processors,
                reinterpret_cast<int64_t>(&driver->getAlarm())};
  for (const bundle::VariantT *variant : variants) {
    call.values.run(*variant, inputs);
    call.variant = variant;
    if (!call.values.findUnmet(*variant))
      return checkValues(*variant, call.values);
  }

  std::string causes;
  for (size_t i = 0; i < variants.size(); ++i) {
    call.values.run(*variants[i], inputs);
    causes += variants.size() == 1 ? " " : concat("\n  variant ", i + 1, ": ");
    causes += call.values.explain(*call.values.findUnmet(*variants[i]));
  }
  return failure(ATTN_NO_KERNEL, "no kernel for ", getTarget(),
                 " applies:", causes);
}

Status Function::getWorkspaceBytes(std::span<const attn_value> values,
                                   size_t &bytes) const {
  Call &call = Call::get();
  ATTN_TRY(attribute(prepare(call, values, /*memory=*/nullptr, 0)));
  bytes = call.getAdvertisedWorkspace();
  return {};
}

static Status encodeTensorMap(const attn::bundle::TensorMapT &map,
                              const Evaluation &values, const Driver &driver,
                              std::byte *block) {
  std::array<uint64_t, attn::bundle::maxTensorMapRank> sizes{}, strides{};
  size_t rank = map.sizes.size();
  for (size_t i = 0; i < rank; ++i) {
    sizes[i] = values[map.sizes[i]];
    if (sizes[i] == 0)
      return {};
    if (i > 0)
      strides[i - 1] = values[map.strides[i - 1]];
  }
  return driver.encode({.elementBytes = getDtype(map.element).bits / 8U,
                        .address = static_cast<uint64_t>(values[map.address]),
                        .sizes = {sizes.data(), rank},
                        .strides = {strides.data(), rank - 1},
                        .box = map.box,
                        .swizzle = map.swizzle},
                       block + map.offset);
}

Status Function::launch(const Call &call, const bundle::LaunchT &launch,
                        void *stream, bool follows) const {
  alignas(64) std::byte block[bundle::maxParameterBytes];
  std::memset(block, 0, launch.parameter_bytes);
  for (const auto &parameter : launch.parameters) {
    int64_t value = call.values[parameter->value];
    std::memcpy(block + parameter->offset, &value, parameter->bytes);
  }
  for (const auto &map : launch.tensor_maps)
    ATTN_TRY(encodeTensorMap(*map, call.values, *driver, block));
  return kernels[launch.kernel]->launch(
      {.blocks = static_cast<uint32_t>(call.values[launch.blocks]),
       .parameters = {block, launch.parameter_bytes},
       .extents = call.arguments.extents,
       .stream = stream,
       .follows = follows});
}

Status Function::run(std::span<const attn_value> values, void *workspace,
                     size_t workspaceBytes, void *stream) const {
  uintptr_t aligned =
      (reinterpret_cast<uintptr_t>(workspace) + workspaceAlignment - 1) &
      ~(workspaceAlignment - 1);
  ATTN_TRY(checkAlarm("an earlier call"));
  Call &call = Call::get();
  ATTN_TRY(attribute(prepare(call, values, &getDevice().memory, aligned)));

  size_t given = workspace ? workspaceBytes : 0;
  if (given < call.getAdvertisedWorkspace())
    return attribute(failure(ATTN_INVALID_ARGUMENT, "the call needs ",
                             call.getAdvertisedWorkspace(),
                             " bytes of workspace, but got ", given));
  call.arguments.extents.push_back(
      {"workspace", aligned, call.getUsedWorkspace(), /*writable=*/true});
  ATTN_TRY(attribute(
      call.arguments.checkOverlap(*definition, call.arguments.extents.back())));
  call.arguments.extents.push_back(
      {"alarm", reinterpret_cast<uintptr_t>(&driver->getAlarm()),
       sizeof(int32_t), /*writable=*/true});

  bool follows = false;
  for (const auto &step : call.variant->launches)
    if (call.values[step->blocks] != 0)
      ATTN_TRY(
          attribute(launch(call, *step, stream, std::exchange(follows, true))));
  return getTarget() == "cpu" ? checkAlarm("the call") : Status();
}
