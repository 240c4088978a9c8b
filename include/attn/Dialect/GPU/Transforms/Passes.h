//===- Passes.h - Passes towards the GPU ------------------------*- C++ -*-===//

#ifndef ATTN_DIALECT_GPU_TRANSFORMS_PASSES_H
#define ATTN_DIALECT_GPU_TRANSFORMS_PASSES_H

#include "attn/Dialect/GPU/IR/GPU.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::attn_gpu {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "attn/Dialect/GPU/Transforms/Passes.h.inc"

} // namespace mlir::attn_gpu

#endif // ATTN_DIALECT_GPU_TRANSFORMS_PASSES_H
