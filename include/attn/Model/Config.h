//===- Config.h - A model's attention, from its config.json -----*- C++ -*-===//
//
// Needs only LLVM's support library.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_MODEL_CONFIG_H
#define ATTN_MODEL_CONFIG_H

#include "attn/Model/Layer.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <string>
#include <vector>

namespace mlir::attn {

struct Model {
  /// Those of "f16", "bf16" and "f32" that it may run in.
  std::vector<std::string> elements;
  /// Each kind once.
  std::vector<Layer> layers;
};

/// Reads the config.json of a Hugging Face model, or names the field that it
/// cannot be sure of. An `element` takes the place of the file's.
llvm::Expected<Model> readModel(llvm::StringRef json,
                                llvm::StringRef element = "");

/// Whether a config.json or a hf_quant_config.json declares an e4m3 cache. Any
/// other quantisation of the cache is an error.
llvm::Expected<bool> declaresFp8Cache(llvm::StringRef json);

/// The element type that torch calls `dtype`, or an empty string.
llvm::StringRef getElementName(llvm::StringRef dtype);

} // namespace mlir::attn

#endif // ATTN_MODEL_CONFIG_H
