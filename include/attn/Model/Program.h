//===- Program.h - The attn program that serves a model ---------*- C++ -*-===//

#ifndef ATTN_MODEL_PROGRAM_H
#define ATTN_MODEL_PROGRAM_H

#include "attn/Model/Config.h"

namespace mlir::attn {

/// What a server decides, and config.json does not say.
struct Deployment {
  int64_t pageSize = 16;
  /// The devices that share each layer's heads.
  int64_t tensorParallel = 1;
  /// The element types of a paged cache; an empty one is the model's.
  std::vector<std::string> cacheElements = {""};
};

/// A function for each call that the model makes through the Python package.
llvm::Expected<std::string> writeProgram(const Model &model,
                                         const Deployment &deployment);

} // namespace mlir::attn

#endif // ATTN_MODEL_PROGRAM_H
