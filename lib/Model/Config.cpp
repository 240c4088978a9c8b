//===- Config.cpp - A model's attention, from its config.json -------------===//

#include "attn/Model/Config.h"
#include "Families.h"
#include "Fields.h"
#include "Sparsity.h"
#include "attn/Support/Json.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/SaveAndRestore.h"

#include <map>

using namespace llvm;
using namespace mlir::attn;
using enum Layer::Reach;

static constexpr size_t kMaxKinds = 16;

/// From the top of a file down to its language model, which is nested in a
/// model that also sees or hears.
static SmallVector<const json::Object *> getLevels(const json::Object &root) {
  for (StringRef name :
       {"text_config", "llm_config", "language_config", "thinker_config"})
    if (const json::Object *inner = root.getObject(name)) {
      SmallVector<const json::Object *> levels = getLevels(*inner);
      levels.insert(levels.begin(), &root);
      return levels;
    }
  return {&root};
}

//===----------------------------------------------------------------------===//
// Layers and element types
//===----------------------------------------------------------------------===//

namespace {
class Reader : Fields {
public:
  explicit Reader(const json::Object &root) : levels(getLevels(root)) {
    scopes = {levels.back()};
    if (const json::Object *more = levels.back()->getObject("attn_config"))
      scopes.push_back(more);
  }

  Expected<Model> read(StringRef element) {
    readFamily();
    refuseOtherSparsity();
    for (const json::Object *scope : scopes)
      refuseUnexplained(*scope);
    if (const auto *other = levels.back()->getObject("attention_other_setting"))
      refuseUnexplained(*other);
    scopes.push_back(&defaults);
    requireCausalDecoder();
    if (isSparse(*this, family))
      for (const Layer &layer :
           readSparseLayers(*this, family, readLayer(Full)))
        addLayer(layer);
    else
      readLayers();
    if (element.empty())
      readElements();
    else
      model.elements = {element.str()};
    if (!error.empty())
      return createStringError(error);
    return model;
  }

private:
  //===--------------------------------------------------------------------===//
  // What the reader can be sure of
  //===--------------------------------------------------------------------===//

  /// A file without a `model_type` means just what its fields say.
  void readFamily() {
    for (const json::Object *level : reverse(levels)) {
      const json::Value *type = level->get("model_type");
      if (!type || !isSet(*type))
        continue;
      family = type->getAsString().value_or("");
      family.consume_back("_text");
      // SGLang's copies of DeepSeek V4 go by another name.
      if (const json::Array *classes = level->getArray("architectures");
          family == "deepseek_ref" && classes &&
          is_contained(*classes, json::Value("DeepseekV4ForCausalLM")))
        family = "deepseek_v4";
      if (std::optional<json::Object> known = getFamilyDefaults(family))
        defaults = std::move(*known);
      else
        refuse("model_type", "a causal decoder that attnc knows", *type);
      return;
    }
  }

  /// Only the language model's own fields are read, save one without effect.
  void refuseOtherSparsity() {
    bool isKnown = isSparse(*this, family);
    for (const json::Object *level : levels) {
      StringRef name = findField(*level, [&](StringRef field) {
        bool isRead = level == levels.back() || field == "index_topk";
        return isAboutSparsity(field) &&
               !(isKnown && isRead && isKnownIn(field, family));
      });
      if (!name.empty())
        fail("'" + name.take_front(80) +
             "' asks for sparse attention in a way that attnc does not know "
             "of this 'model_type'");
    }
  }

  void refuseUnexplained(const json::Object &scope) {
    refuseUnknown(scope,
                  [&](StringRef name) { return isUnexplained(name, family); });
  }

  void requireCausalDecoder() {
    require("is_causal", isOn({"is_causal"}), "true");
    require("is_encoder_decoder", !isOn({"is_encoder_decoder"}), "false");
    // The tokens of an image see each other by a mask tensor.
    auto [name, bothWays] = find({"use_bidirectional_attention"});
    if (bothWays && isSet(*bothWays) && getString(name) != "vision")
      refuse(name, R"(false or "vision")", *bothWays);
    require("position_embedding_type",
            !getString("position_embedding_type").contains("relative"),
            "absolute, rotary or alibi");
    require("attn_type",
            is_contained({"multihead_attention", "multiquery_attention",
                          "grouped_query_attention"},
                         getString("attn_type")),
            "multi-head, multi-query or grouped-query attention");
  }

  //===--------------------------------------------------------------------===//
  // Element types
  //===--------------------------------------------------------------------===//

  /// A nested model runs in the type of the whole, or alone in its own.
  void readElements() {
    for (const json::Object *level : levels)
      addElement(*level);
    if (model.elements.empty())
      addElement(defaults);
    if (!model.elements.empty())
      return;
    // The weights or the server decide, so any may come.
    model.elements = {"bf16", "f16"};
    if (all_of(model.layers,
               [](const Layer &layer) { return layer.latentSize == 0; }))
      model.elements.emplace_back("f32");
  }

  void addElement(const json::Object &level) {
    for (StringRef name : {"dtype", "torch_dtype"}) {
      const json::Value *value = level.get(name);
      if (!value || value->getAsNull())
        continue;
      StringRef element = getElementName(value->getAsString().value_or(""));
      if (element.empty())
        refuse(name, "float16, bfloat16 or float32", *value);
      else if (!is_contained(model.elements, element))
        model.elements.push_back(element.str());
      return;
    }
  }

  //===--------------------------------------------------------------------===//
  // The list of layers
  //===--------------------------------------------------------------------===//

  /// The fields that differ in some layers, by the index of their layer.
  std::map<size_t, json::Object> readOverrides() {
    std::map<size_t, json::Object> overrides;
    auto add = [&](StringRef name, size_t index, const json::Value &fields) {
      if (!fields.getAsObject())
        return refuse(name, "an object for each layer", fields);
      refuseUnexplained(*fields.getAsObject());
      overrides[index] = *fields.getAsObject();
    };
    if (auto [name, all] = find({"per_layer_config"}); all) {
      if (!all->getAsObject())
        refuse(name, "an object", *all);
      else
        for (const auto &[key, fields] : *all->getAsObject())
          if (size_t index = 0;
              !StringRef(key).getAsInteger(10, index) && index < kMaxLayers)
            add(name, index, fields);
          else
            refuse(name, "keyed by the numbers of layers", key.str());
    }
    for (auto [index, block] : enumerate(getList({"block_configs"}))) {
      const json::Value *attention =
          block.getAsObject() ? block.getAsObject()->get("attention") : nullptr;
      if (attention)
        add("block_configs", index, *attention);
      else
        refuse("block_configs", "an 'attention' for each layer", block);
    }
    for (StringRef field : {"num_attention_heads", "num_key_value_heads"}) {
      std::string name = (field + "_per_layer").str();
      for (auto [index, count] : enumerate(getList({name})))
        overrides[index][field] = toCount(name, count);
    }
    return overrides;
  }

  void readLayers() {
    ArrayRef<json::Value> types = getList({"layer_types", "layers_block_type"});
    std::map<size_t, json::Object> overrides = readOverrides();
    size_t count = types.size();
    if (types.empty()) {
      count = overrides.empty() ? 1 : overrides.rbegin()->first + 1;
      // This one lists only the layers that differ, so more may follow.
      count += find({"per_layer_config"}).second != nullptr;
    }
    for (size_t index = 0; index < count && error.empty(); ++index) {
      SaveAndRestore shared(scopes);
      scopes.insert(scopes.begin(), &overrides[index]);
      if (isOn({"no_op"}) || isOn({"replace_with_linear"}))
        continue;
      for (Layer::Reach reach :
           types.empty() ? getPossibleReaches() : readReach(types[index]))
        addLayer(readLayer(reach));
    }
    if (model.layers.empty())
      fail("none of its 'layer_types' or 'block_configs' is attention");
  }

  void addLayer(Layer layer) {
    if (!is_contained(model.layers, layer))
      model.layers.push_back(layer);
    if (model.layers.size() > kMaxKinds)
      fail(formatv("it has more than {0} kinds of attention layer", kMaxKinds));
    // The Gemma 3 of transformers ignores the softcap that its file may have.
    if (family == "gemma3" && std::exchange(layer.hasSoftcap, false))
      addLayer(layer);
  }

  /// Empty for a layer without attention.
  SmallVector<Layer::Reach> readReach(const json::Value &value) {
    StringRef type = value.getAsString().value_or("");
    // MiniMax gives this name to each layer that is not linear.
    if (type == "full_attention" && family == "minimax")
      return getPossibleReaches();
    if (is_contained({"full_attention", "attention", "hybrid"}, type))
      return {Full};
    if (is_contained({"sliding_attention", "hybrid_sliding"}, type))
      return {Window};
    if (type == "chunked_attention")
      return {Chunk};
    if (!is_contained({"linear_attention", "mamba", "conv", "mlp", "moe"},
                      type))
      refuse("layer_types", "full, sliding or chunked attention, or none",
             value);
    return {};
  }

  /// Each family has its own way to say which layers slide, so all may.
  SmallVector<Layer::Reach> getPossibleReaches() {
    SmallVector<Layer::Reach> reaches = {Full};
    Names window = {"sliding_window", "sliding_window_size",
                    "attention_window_size", "local_attention_window",
                    "window_length"};
    const json::Value *size = find(window).second;
    bool isPerLayer = size && size->getAsArray();
    if ((isPerLayer || isOn(window)) && isOn({"use_sliding_window"}, true))
      reaches.push_back(Window);
    // MiMo repeats the size of its window there.
    if (isOn({"attention_chunk_size"}) && family != "mimo_v2_flash")
      reaches.push_back(Chunk);
    return reaches;
  }

  //===--------------------------------------------------------------------===//
  // One layer
  //===--------------------------------------------------------------------===//

  int64_t readKvHeads(int64_t heads) {
    if ((isOn({"multi_query"}) && !isOn({"new_decoder_architecture"})) ||
        getString("attn_type") == "multiquery_attention")
      return 1;
    if (isOn({"multi_query_attention"}))
      return getCount({"multi_query_group_num"}).value_or(1);
    if (std::optional<int64_t> group = getCount({"n_heads_in_group"})) {
      if (heads % *group == 0)
        return heads / *group;
      refuse("n_heads_in_group", "a divisor of the number of heads", *group);
    }
    return getCount({"num_kv_heads", "n_head_kv", "kv_n_heads",
                     "num_attention_groups", "num_key_value_heads"})
        .value_or(heads);
  }

  int64_t divideHiddenSize(int64_t heads) {
    int64_t hidden =
        requireCount({"hidden_size", "n_embd", "n_embed", "d_model"});
    if (hidden % heads != 0)
      fail(formatv("it has no 'head_dim', and {0} heads do not divide its "
                   "hidden size of {1}",
                   heads, hidden));
    return hidden / heads;
  }

  void readLatentShape(Layer &layer) {
    const json::Value *rope = find({"qk_rope_head_dim"}).second;
    if (!rope || rope->getAsInteger() != 0)
      layer.ropeSize = requireCount({"qk_rope_head_dim"});
    layer.kvHeads = layer.heads;
    layer.headSize = requireCount({"qk_nope_head_dim"}) + layer.ropeSize;
    layer.valueSize = family == "minicpm3" && !getCount({"v_head_dim"})
                          ? divideHiddenSize(layer.heads)
                          : requireCount({"v_head_dim"});
  }

  /// Gemma 4's full layers have wider heads.
  void adjustFullLayer(Layer &layer) {
    if (find({"per_layer_config"}).second)
      return;
    layer.headSize = getCount({"global_head_dim"}).value_or(layer.headSize);
    if (isOn({"attention_k_eq_v"}, true))
      layer.kvHeads =
          getCount({"num_global_key_value_heads"}).value_or(layer.kvHeads);
  }

  /// The sliding layers of MiMo and Step have more heads.
  void adjustSlidingLayer(Layer &layer) {
    auto adjust = [&](int64_t &count, Names names) {
      count = getCount(names).value_or(count);
    };
    if (family == "mimo_v2_flash")
      layer.kvHeads *= 2;
    if (const json::Object *other =
            levels.back()->getObject("attention_other_setting")) {
      SaveAndRestore shared(scopes, {other});
      adjust(layer.heads, {"num_attention_heads"});
      adjust(layer.kvHeads, {"num_attention_groups"});
      adjust(layer.headSize, {"head_dim"});
    }
    adjust(layer.heads,
           {"swa_num_attention_heads", "num_sliding_attention_heads"});
    adjust(layer.kvHeads, {"swa_num_key_value_heads"});
    adjust(layer.headSize, {"swa_head_dim"});
    adjust(layer.valueSize, {"swa_v_head_dim"});
  }

  void readShape(Layer &layer) {
    layer.kvHeads = readKvHeads(layer.heads);
    std::optional<int64_t> size =
        getCount({"head_dim", "attention_head_dim", "kv_channels"});
    layer.headSize = size ? *size : divideHiddenSize(layer.heads);
    layer.valueSize = getCount({"v_head_dim"}).value_or(0);
    if (layer.reach == Full)
      adjustFullLayer(layer);
    if (layer.reach == Window)
      adjustSlidingLayer(layer);
    if (layer.valueSize == 0)
      layer.valueSize = layer.headSize;
    if (layer.heads % layer.kvHeads != 0)
      fail(formatv("its {0} heads are no multiple of its {1} KV heads "
                   "('num_key_value_heads')",
                   layer.heads, layer.kvHeads));
  }

  Layer readLayer(Layer::Reach reach) {
    Layer layer{.reach = reach};
    layer.heads = requireCount({"num_attention_heads", "n_head", "n_heads",
                                "num_heads", "attention_heads"});
    layer.latentSize = getCount({"kv_lora_rank"}).value_or(0);
    if (layer.latentSize != 0)
      readLatentShape(layer);
    else
      readShape(layer);
    layer.hasSoftcap = isOn({"attn_logit_softcapping"});
    layer.hasSinks = isOn({"attention_sinks"}) ||
                     isOn({reach == Window ? "add_swa_attention_sink_bias"
                                           : "add_full_attention_sink_bias"});
    layer.hasAlibi =
        isOn({"alibi"}) || getString("position_embedding_type") == "alibi";
    return layer;
  }

  SmallVector<const json::Object *> levels;
  StringRef family;
  json::Object defaults;
  Model model;
};
} // namespace

StringRef mlir::attn::getElementName(StringRef dtype) {
  dtype.consume_front("torch.");
  return StringSwitch<StringRef>(dtype)
      .Cases({"float16", "half"}, "f16")
      .Case("bfloat16", "bf16")
      .Cases({"float32", "float"}, "f32")
      .Default("");
}

Expected<Model> mlir::attn::readModel(StringRef json, StringRef element) {
  Expected<json::Value> config = parseJsonObject(json);
  if (!config)
    return config.takeError();
  return Reader(*config->getAsObject()).read(element);
}

//===----------------------------------------------------------------------===//
// The cache's quantisation
//===----------------------------------------------------------------------===//

/// As ModelOpt, AutoFP8 and compressed-tensors say it. The scales must be
/// fixed, and be one for a tensor or a head.
static bool isFp8Scheme(const json::Value &scheme) {
  const json::Object *fields = scheme.getAsObject();
  if (!fields)
    return is_contained({"fp8", "fp8_e4m3", "static"},
                        scheme.getAsString().value_or("").lower());
  return fields->getString("type") == StringRef("float") &&
         fields->getInteger("num_bits") == 8 &&
         !fields->getBoolean("dynamic").value_or(false) &&
         is_contained({"tensor", "attn_head"},
                      fields->getString("strategy").value_or("tensor"));
}

Expected<bool> mlir::attn::declaresFp8Cache(StringRef json) {
  Expected<json::Value> config = parseJsonObject(json);
  if (!config)
    return config.takeError();
  bool isFp8 = false;
  SmallVector<const json::Object *> pending = getLevels(*config->getAsObject());
  while (!pending.empty()) {
    const json::Object &scope = *pending.pop_back_val();
    for (StringRef name :
         {"quantization_config", "compression_config", "quantization"})
      if (const json::Object *inner = scope.getObject(name))
        pending.push_back(inner);
    for (StringRef name :
         {"kv_cache_scheme", "kv_cache_quant_algo", "kv_cache_quant_config"}) {
      const json::Value *scheme = scope.get(name);
      if (!scheme || !isSet(*scheme) ||
          scheme->getAsString().value_or("").equals_insensitive("none"))
        continue;
      if (!isFp8Scheme(*scheme))
        return createStringError(
            explain(name, "FP8 with fixed scales", *scheme) +
            "; choose a cache with --kv-cache-dtype");
      isFp8 = true;
    }
  }
  return isFp8;
}
