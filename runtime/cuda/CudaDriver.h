//===- CudaDriver.h - Running kernels on an NVIDIA GPU ----------*- C++ -*-===//

#ifndef ATTN_RUNTIME_CUDA_CUDADRIVER_H
#define ATTN_RUNTIME_CUDA_CUDADRIVER_H

#include "driver/Driver.h"

namespace attn::runtime {

/// Makes no context until the driver loads a kernel.
Status createCudaDriver(int ordinal, std::unique_ptr<Driver> &driver);

} // namespace attn::runtime

#endif // ATTN_RUNTIME_CUDA_CUDADRIVER_H
