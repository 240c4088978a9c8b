//===- Program.h - The attn program that serves a model ---------*- C++ -*-===//

#ifndef ATTN_MODEL_PROGRAM_H
#define ATTN_MODEL_PROGRAM_H

#include "attn/Model/Config.h"

#include <optional>

namespace mlir::attn {

/// The formats of a paged cache. Records have the names that vLLM gives them.
enum class CacheFormat : uint8_t {
  /// Each that the model is published with.
  Usual,
  /// The model's own element type.
  Plain,
  E4M3,
  E5M2,
  Int8,
  /// Block-scaled records.
  Nvfp4,
  Mxfp4,
  Mxfp8,
  /// fp8_ds_mla
  Records,
  /// nvfp4_ds_mla
  Fp4Records
};

/// What a server decides, and config.json does not say.
struct Deployment {
  /// By default, what servers take for such a model.
  std::optional<int64_t> pageSize;
  /// The devices that share each layer's heads.
  int64_t tensorParallel = 1;
  std::vector<CacheFormat> cacheFormats = {CacheFormat::Usual};
};

/// A function for each call that the model makes through the Python package.
llvm::Expected<std::string> writeProgram(const Model &model,
                                         const Deployment &deployment);

} // namespace mlir::attn

#endif // ATTN_MODEL_PROGRAM_H
