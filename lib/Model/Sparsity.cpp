//===- Sparsity.cpp - The layers of a model that picks its keys -----------===//
//
// How many keys a query picks is the width of an argument, and selects no
// kernel. Nor does it matter which layers share their lists or their caches.
//
//===----------------------------------------------------------------------===//

#include "Sparsity.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace llvm;
using namespace mlir::attn;
using enum Layer::Reach;

static Layer::Reach getReach(StringRef family) {
  return StringSwitch<Layer::Reach>(family)
      .Cases({"axk2", "deepseek_v32", "glm5_next", "glm_moe_dsa", "hy_v4",
              "hy_v4_vl", "kimi_linear", "mistral_large4"},
             Tokens)
      .Cases({"deepseek_v4", "deepseek_v41"}, Compressed)
      .Cases({"qwen4", "qwen4_exp", "qwen4_moe"}, Blocks)
      .Cases({"minimax_m3", "minimax_m3_vl"}, BlocksOfEachHead)
      .Default(Full);
}

/// Refuses a type of layer other than `sparse`, full and linear attention.
/// Whether a full layer picks its keys too is up to the family.
static void checkLayerTypes(Fields &fields, StringRef sparse) {
  for (const json::Value &type : fields.getList({"layer_types"}))
    if (!is_contained<StringRef>(
            {sparse, "indexed_attention", "full_attention", "linear_attention"},
            type.getAsString().value_or("")))
      fields.refuse("layer_types", "indexed, full or linear attention", type);
}

/// With the limits of `attn.indexer_logits`.
static Indexer readIndexer(Fields &fields, StringRef headsName) {
  Indexer indexer;
  indexer.heads = fields.requireCount({headsName});
  indexer.headSize = fields.requireCount({"index_head_dim"});
  fields.require("index_head_dim",
                 indexer.headSize % 16 == 0 && indexer.headSize <= 256,
                 "a multiple of 16 up to 256");
  fields.require(headsName,
                 indexer.heads * std::max<int64_t>(indexer.headSize, 128) <=
                     128 * 128,
                 "at most 128 heads, of 16384 elements in all");
  return indexer;
}

static int64_t readBlockSize(Fields &fields, Fields::Names names) {
  int64_t size = fields.requireCount(names);
  fields.require(fields.find(names).first, size <= 128, "at most 128");
  return size;
}

//===----------------------------------------------------------------------===//
// DeepSeek V3.2 and its kin
//===----------------------------------------------------------------------===//

static Indexer readKimiIndexer(Fields &fields) {
  const json::Object *own = fields.getObject("dsa_config");
  if (!own)
    return {};
  fields.refuseUnknown(*own, [](StringRef name) {
    return !is_contained({"dsa_layers", "index_head_dim", "index_k_norm_type",
                          "index_num_heads", "index_rope_dim",
                          "index_skip_topk_offset", "index_topk",
                          "index_topk_freq", "indexer_use_fp8", "layers"},
                         name);
  });
  json::Object defaults{{"index_num_heads", 16}, {"index_head_dim", 64}};
  SaveAndRestore shared(fields.scopes, {own, &defaults});
  Indexer indexer = readIndexer(fields, "index_num_heads");
  indexer.isPadded = true;
  return indexer;
}

static SmallVector<Layer> readTokenLayers(Fields &fields, StringRef family,
                                          const Layer &dense) {
  checkLayerTypes(fields, "deepseek_sparse_attention");
  fields.requireCount({"kv_lora_rank"});
  Layer layer = dense;
  layer.reach = Tokens;
  if (family == "kimi_linear") {
    layer.indexer = readKimiIndexer(fields);
    return {layer, dense};
  }
  layer.indexer = readIndexer(fields, "index_n_heads");
  layer.hasSinks |= fields.isOn({"learnable_sink"});
  if (family == "glm5_next") {
    layer.granule = fields.requireCount({"index_kpool"});
    layer.indexer.isPadded = true;
  }
  return {layer};
}

//===----------------------------------------------------------------------===//
// DeepSeek V4 and V4.1
//===----------------------------------------------------------------------===//

/// Each says how many tokens make one entry of a layer's compressed cache.
static SmallVector<int64_t> readRatios(Fields &fields, bool isV41) {
  SmallVector<int64_t, 3> known = {0, 4, 128};
  if (isV41)
    known = {0, 1, 2};
  // The layers that draft tokens have only a window, and may not be listed.
  SmallVector<int64_t> ratios = {0};
  for (const json::Value &ratio : fields.getList({"compress_ratios"})) {
    if (is_contained(known, ratio.getAsInteger().value_or(-1)))
      ratios.push_back(*ratio.getAsInteger());
    else
      fields.refuse("compress_ratios", isV41 ? "0, 1 or 2" : "0, 4 or 128",
                    ratio);
  }
  if (isV41)
    return ratios;

  // transformers says the same by the types of the layers.
  const json::Object usual{{"compressed_sparse_attention", 4},
                           {"heavily_compressed_attention", 128}};
  const json::Object *rates = fields.getObject("compress_rates");
  fields.require("compress_rates", !rates || *rates == usual, "4 and 128");
  for (const json::Value &value : fields.getList({"layer_types"})) {
    StringRef type = value.getAsString().value_or("");
    if (type != "sliding_attention" && !usual.get(type))
      fields.refuse("layer_types", "sliding or compressed attention", value);
    ratios.push_back(usual.getInteger(type).value_or(0));
  }
  if (ratios.size() == 1)
    return known;
  return ratios;
}

static SmallVector<Layer> readCompressedLayers(Fields &fields, bool isV41,
                                               Layer layer) {
  fields.require("num_key_value_heads", layer.kvHeads == 1, "1");
  fields.require("head_dim", layer.headSize == 512, "512, as in its records");
  fields.require("qk_rope_head_dim",
                 fields.getCount({"qk_rope_head_dim"}) == 64,
                 "64, as in its records");
  for (StringRef name : {"kv_lora_rank", "v_head_dim"})
    fields.require(name, false, "absent, as its keys are its values");
  layer.reach = Compressed;
  layer.hasSinks = true;
  layer.isV41 = isV41;
  Indexer indexer = readIndexer(fields, "index_n_heads");
  SmallVector<Layer> layers;
  for (int64_t ratio : readRatios(fields, isV41)) {
    layer.granule = ratio;
    // At the highest ratio a query sees every entry.
    layer.indexer = ratio == 0 || ratio == 128 ? Indexer() : indexer;
    layers.push_back(layer);
  }
  return layers;
}

//===----------------------------------------------------------------------===//
// Blocks. Their indexers have other formulas, and stay the server's.
//===----------------------------------------------------------------------===//

static SmallVector<Layer> readQwenLayers(Fields &fields, Layer layer) {
  checkLayerTypes(fields, "qwen_sparse_attention");
  layer.reach = Blocks;
  layer.granule = readBlockSize(fields, {"indexer_compress_ratio"});
  return {layer};
}

static SmallVector<Layer> readMiniMaxLayers(Fields &fields,
                                            const Layer &dense) {
  checkLayerTypes(fields, "minimax_m3_sparse");
  SaveAndRestore shared(fields.scopes);
  // The checkpoint's own names come before those of transformers.
  if (const json::Object *own = fields.getObject("sparse_attention_config")) {
    fields.refuseUnknown(*own, [](StringRef name) {
      return !is_contained({"sparse_attention_freq", "sparse_block_size",
                            "sparse_disable_index_value", "sparse_index_dim",
                            "sparse_init_block", "sparse_local_block",
                            "sparse_num_index_heads", "sparse_score_type",
                            "sparse_topk_blocks", "use_sparse_attention"},
                           name);
    });
    fields.scopes.insert(fields.scopes.begin(), own);
  }
  Fields::Names lists = {"sparse_num_index_heads", "index_n_heads"};
  fields.require(fields.find(lists).first,
                 fields.requireCount(lists) == dense.kvHeads,
                 "the number of KV heads");
  Layer layer = dense;
  layer.reach = BlocksOfEachHead;
  layer.granule =
      readBlockSize(fields, {"sparse_block_size", "index_block_size"});
  return {layer, dense};
}

bool mlir::attn::isSparse(Fields &fields, StringRef family) {
  if (family == "kimi_linear")
    return fields.find({"dsa_config"}).second != nullptr;
  return getReach(family) != Full;
}

SmallVector<Layer> mlir::attn::readSparseLayers(Fields &fields,
                                                StringRef family,
                                                const Layer &dense) {
  Layer::Reach reach = getReach(family);
  auto forbid = [&](StringRef name) {
    const json::Value *value = fields.find({name}).second;
    fields.require(name, !value || !isSet(*value), "off in this sparse model");
  };
  for (StringRef name :
       {"alibi", "attention_chunk_size", "attn_logit_softcapping",
        "block_configs", "num_attention_heads_per_layer",
        "num_key_value_heads_per_layer", "per_layer_config"})
    forbid(name);
  if (reach == Compressed)
    return readCompressedLayers(fields, family == "deepseek_v41", dense);
  forbid("sliding_window");
  forbid("sliding_window_size");
  if (reach == Tokens)
    return readTokenLayers(fields, family, dense);
  forbid("kv_lora_rank");
  return reach == Blocks ? readQwenLayers(fields, dense)
                         : readMiniMaxLayers(fields, dense);
}
