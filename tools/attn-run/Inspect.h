//===- Inspect.h - What a bundle holds --------------------------*- C++ -*-===//

#ifndef ATTN_TOOLS_RUN_INSPECT_H
#define ATTN_TOOLS_RUN_INSPECT_H

#include "BundleFile.h"
#include "mlir/Support/LLVM.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::attn::run {

namespace bundle = ::attn::bundle;

/// The kernels that `function` may launch on `target`.
SetVector<const bundle::KernelT *> getKernels(const bundle::BundleT &contents,
                                              const bundle::FunctionT &function,
                                              StringRef target);

void printAsJson(const bundle::BundleT &contents, raw_ostream &out);

} // namespace mlir::attn::run

#endif // ATTN_TOOLS_RUN_INSPECT_H
