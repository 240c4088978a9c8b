//===- Layer.h - The attention of one layer of a model ----------*- C++ -*-===//

#ifndef ATTN_MODEL_LAYER_H
#define ATTN_MODEL_LAYER_H

#include <cstdint>

namespace mlir::attn {

/// What scores the keys by `attn.indexer_logits`, if it has heads.
struct Indexer {
  int64_t heads = 0;
  int64_t headSize = 0;
  /// vLLM pads its heads to a count that DeepGEMM takes.
  bool isPadded = false;

  bool operator==(const Indexer &) const = default;
};

/// What tells the attention of one layer from another's.
struct Layer {
  enum class Reach : uint8_t {
    Full,
    Window,
    Chunk,
    /// Listed tokens of an MLA cache, as in DeepSeek V3.2.
    Tokens,
    /// A window, and listed entries of a compressed cache, as in DeepSeek V4.
    Compressed,
    /// Listed blocks, as in Qwen4.
    Blocks,
    /// Blocks that each KV head lists for itself, as in MiniMax M3.
    BlocksOfEachHead
  };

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
  /// The tokens of a block, of a compressed entry, or of one key of the
  /// indexer. 0 if the layer has no such groups.
  int64_t granule = 0;
  Indexer indexer = {};
  /// DeepSeek V4.1 has other records and pages than V4.
  bool isV41 = false;

  bool operator==(const Layer &) const = default;
};

} // namespace mlir::attn

#endif // ATTN_MODEL_LAYER_H
