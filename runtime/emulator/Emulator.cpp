//===- Emulator.cpp - Run a PTX kernel on the host ------------------------===//

#include "Emulator.h"

#include "Cluster.h"

#include <algorithm>
#include <numeric>

namespace attn::emulator {

Kernel::Kernel(std::string_view ptx)
    : program(std::make_shared<Program>(decode(ptx))) {}

void Kernel::run(const Launch &launch) const {
  if (launch.threads == 0 || launch.threads % kWarpSize != 0 ||
      launch.threads > program->maxThreads)
    fail("kernel ", program->name, ": a block must be whole warps and at most ",
         program->maxThreads, " threads, not ", launch.threads);
  if (launch.parameters.size() != program->parameterBytes)
    fail("kernel ", program->name, ": it takes ", program->parameterBytes,
         " bytes of parameters, not ", launch.parameters.size());

  if (program->clusterBlocks == 0 ||
      launch.blocks % program->clusterBlocks != 0)
    fail("kernel ", program->name, ": ", launch.blocks,
         " blocks do not make whole clusters of ", program->clusterBlocks);

  std::vector<uint32_t> order(launch.blocks / program->clusterBlocks);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937_64(launch.seed));
  Cluster cluster(*program, launch);
  for (uint32_t number : order)
    cluster.run(number);
}

} // namespace attn::emulator
