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
