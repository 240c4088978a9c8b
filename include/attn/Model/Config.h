//===- Config.h - A model's attention, from its config.json -----*- C++ -*-===//
//
// Needs only LLVM's support library.
//
//===----------------------------------------------------------------------===//

#ifndef ATTN_MODEL_CONFIG_H
#define ATTN_MODEL_CONFIG_H

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <string>
#include <vector>

namespace mlir::attn {

/// What tells the attention of one layer from another's.
struct Layer {
  enum class Reach : uint8_t { Full, Window, Chunk };

  Reach reach = Reach::Full;
  int64_t heads = 0;
  int64_t kvHeads = 0;
  int64_t headSize = 0;
  int64_t valueSize = 0;
  /// In MLA the cache holds one head instead: the latent, then the rotary part.
  int64_t latentSize = 0;
  int64_t ropeSize = 0;
  bool hasSoftcap = false;
  bool hasAlibi = false;
  bool hasSinks = false;

  bool operator==(const Layer &) const = default;
};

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

/// The element type that a config.json or a hf_quant_config.json declares for
/// the cache, or an empty string.
llvm::Expected<llvm::StringRef> readCacheElement(llvm::StringRef json);

/// The element type that torch calls `dtype`, or an empty string.
llvm::StringRef getElementName(llvm::StringRef dtype);

} // namespace mlir::attn

#endif // ATTN_MODEL_CONFIG_H
