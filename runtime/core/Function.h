//===- Function.h - A function loaded on a device ---------------*- C++ -*-===//

#ifndef ATTN_RUNTIME_CORE_FUNCTION_H
#define ATTN_RUNTIME_CORE_FUNCTION_H

#include "core/Bundle.h"
#include "core/Devices.h"

namespace attn::runtime {

/// Immutable once loaded, so any number of threads may call it.
class Function {
public:
  /// An empty `wantedTarget` takes the best.
  Status load(std::shared_ptr<const Bundle> from, std::string_view name,
              std::string_view deviceName, std::string_view wantedTarget);

  const std::string &getTarget() const { return variants.front()->target; }
  const attn_device_info &getDevice() const { return driver->getInfo(); }

  Status getWorkspaceBytes(std::span<const attn_value> values,
                           size_t &bytes) const;
  Status run(std::span<const attn_value> values, void *workspace,
             size_t workspaceBytes, void *stream) const;

private:
  struct Call;

  Status loadBestTarget(std::string_view wantedTarget);
  Status loadTarget(std::string_view target);
  Status prepare(Call &call, std::span<const attn_value> values,
                 const attn_memory *memory, uintptr_t workspace) const;
  Status launch(const Call &call, const bundle::LaunchT &launch, void *stream,
                bool follows) const;
  Status checkAlarm(std::string_view culprit) const;
  /// Prefixes a failure with the function's name.
  Status attribute(Status status) const;

  std::shared_ptr<const Bundle> owner;
  const bundle::FunctionT *definition = nullptr;
  std::span<const attn_argument_info> signature;
  Driver *driver = nullptr;
  /// Those of the chosen target, in order of preference.
  std::vector<const bundle::VariantT *> variants;
  /// By index in the bundle; null where no variant launches it.
  std::vector<std::unique_ptr<Kernel>> kernels;
};

} // namespace attn::runtime

#endif // ATTN_RUNTIME_CORE_FUNCTION_H
