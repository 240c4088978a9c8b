//===- Bundle.cpp - An open bundle ----------------------------------------===//

#include "core/Bundle.h"

using namespace attn::runtime;

Bundle::Bundle(std::unique_ptr<bundle::BundleT> parsed)
    : contents(std::move(parsed)),
      info{contents->producer.c_str(), contents->source.c_str(),
           contents->functions.size(), contents->kernels.size()} {
  for (const auto &function : contents->functions) {
    functions.push_back({function->name.c_str(), function->arguments.size()});
    std::vector<attn_argument_info> &signature = arguments.emplace_back();
    for (const auto &argument : function->arguments)
      signature.push_back({.name = argument->name.c_str(),
                           .dtype = getDtype(argument->element),
                           .is_tensor = argument->is_buffer,
                           .is_written = argument->is_written,
                           .rank = static_cast<int32_t>(argument->shape.size()),
                           .shape = argument->shape.data(),
                           .strides = argument->strides.data()});
  }
  for (const auto &kernel : contents->kernels)
    kernels.push_back({.name = kernel->name.c_str(),
                       .target = kernel->target.c_str(),
                       .schedule = kernel->schedule.c_str(),
                       .ptx = kernel->ptx.c_str(),
                       .binary_bytes = kernel->binary.size(),
                       .threads = kernel->threads,
                       .smem_bytes = kernel->smem_bytes,
                       .registers = kernel->registers,
                       .spill_bytes = kernel->spill_bytes});
}

KernelCode Bundle::getCode(size_t kernel) const {
  const bundle::KernelT &code = *contents->kernels[kernel];
  return {.name = code.name,
          .target = code.target,
          .ptx = code.ptx,
          .binary = code.binary,
          .threads = code.threads,
          .smemBytes = code.smem_bytes,
          .dependentLaunch = code.dependent_launch};
}

Status Bundle::open(std::span<const uint8_t> file,
                    std::shared_ptr<const Bundle> &result) {
  std::string error;
  std::unique_ptr<bundle::BundleT> parsed = bundle::parse(file, error);
  if (!parsed)
    return {ATTN_INVALID_BUNDLE, error};
  result = std::make_shared<Bundle>(std::move(parsed));
  return {};
}

Status Bundle::open(const char *path, std::shared_ptr<const Bundle> &result) {
  std::error_code unreadable;
  std::string error;
  std::unique_ptr<bundle::BundleT> parsed =
      bundle::read(path, unreadable, error);
  if (unreadable)
    return failure(ATTN_SYSTEM_ERROR, "cannot read ", path, ": ",
                   unreadable.message());
  if (!parsed)
    return failure(ATTN_INVALID_BUNDLE, path, ": ", error);
  result = std::make_shared<Bundle>(std::move(parsed));
  return {};
}
