//===- Config.cpp - A model's attention, from its config.json -------------===//

#include "attn/Model/Config.h"
#include "attn/Support/Json.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/SaveAndRestore.h"

#include <map>

using namespace llvm;
using mlir::attn::Layer;
using mlir::attn::Model;

static constexpr size_t kMaxKinds = 16;
static constexpr int64_t kMaxCount = 1 << 20;

/// What a family of models takes for granted. Nested configurations often leave
/// out whatever has its default.
static constexpr StringLiteral kDefaults = R"({
  "bloom": {"alibi": true},
  "falcon": {"multi_query": true},
  "gemma": {"num_attention_heads": 16, "num_key_value_heads": 16,
            "head_dim": 256},
  "gemma2": {"num_attention_heads": 8, "num_key_value_heads": 4,
             "head_dim": 256, "sliding_window": 4096,
             "attn_logit_softcapping": 50},
  "gemma3_text": {"num_attention_heads": 8, "num_key_value_heads": 4,
                  "head_dim": 256, "sliding_window": 4096},
  "gpt_bigcode": {"multi_query": true},
  "gpt_oss": {"head_dim": 64, "sliding_window": 128, "attention_sinks": true},
  "llama": {"num_attention_heads": 32, "hidden_size": 4096},
  "mistral": {"num_attention_heads": 32, "num_key_value_heads": 8,
              "hidden_size": 4096, "sliding_window": 4096},
  "qwen2": {"num_attention_heads": 32, "hidden_size": 4096},
  "qwen3": {"head_dim": 128}
})";

namespace {
using Names = std::initializer_list<StringRef>;

/// Reads fields that families name differently. After an error it carries on
/// with harmless values, and keeps the first message.
class Reader {
public:
  explicit Reader(const json::Object &root) {
    for (const json::Object *level = &root; level; level = getInner(*level))
      levels.push_back(level);
    scopes = {levels.back()};
    if (const json::Object *more = levels.back()->getObject("attn_config"))
      scopes.push_back(more);
    static const json::Value defaults = cantFail(json::parse(kDefaults));
    StringRef family = levels.back()->getString("model_type").value_or("");
    if (const json::Object *known = defaults.getAsObject()->getObject(family))
      scopes.push_back(known);
  }

  Expected<Model> read() {
    Model model{readElement(), {}};
    readOverrides();
    auto [name, types] = find({"layer_types"});
    if (!types) {
      guessLayers(model);
    } else if (const json::Array *list = types->getAsArray()) {
      for (auto [index, type] : enumerate(*list))
        if (std::optional<Layer::Reach> reach = readReach(type))
          addLayer(model, *reach, overrides[index]);
    } else {
      refuse(name, "a list", *types);
    }
    if (model.layers.empty())
      fail("none of its 'layer_types' is attention");
    if (!error.empty())
      return createStringError(error);
    return model;
  }

private:
  /// A model that also sees or hears nests its language model.
  static const json::Object *getInner(const json::Object &outer) {
    for (StringRef name :
         {"text_config", "llm_config", "language_config", "thinker_config"})
      if (const json::Object *inner = outer.getObject(name))
        return inner;
    return nullptr;
  }

  void fail(const Twine &message) {
    if (error.empty())
      error = message.str();
  }

  void refuse(StringRef name, StringRef expected, const json::Value &value) {
    fail("'" + name + "' must be " + expected + ", but is " +
         formatv("{0}", value).str().substr(0, 80));
  }

  /// The first of `names` that is set. A null overrides a default.
  std::pair<StringRef, const json::Value *> find(Names names) const {
    for (const json::Object *scope : scopes) {
      bool isNull = false;
      for (StringRef name : names) {
        const json::Value *value = scope->get(name);
        if (value && !value->getAsNull())
          return {name, value};
        isNull |= value != nullptr;
      }
      if (isNull)
        break;
    }
    return {};
  }

  std::optional<int64_t> getCount(Names names) {
    auto [name, value] = find(names);
    if (!value)
      return std::nullopt;
    int64_t count = value->getAsInteger().value_or(0);
    if (count >= 1 && count <= kMaxCount)
      return count;
    refuse(name, formatv("a whole number from 1 to {0}", kMaxCount).str(),
           *value);
    return 1;
  }

  int64_t requireCount(Names names) {
    std::optional<int64_t> count = getCount(names);
    if (!count)
      fail("it has no '" + *names.begin() + "'");
    return count.value_or(1);
  }

  /// Whether a switch is on, or a size is above 0.
  bool isOn(Names names, bool otherwise = false) {
    auto [name, value] = find(names);
    if (!value)
      return otherwise;
    if (const json::Array *each = value->getAsArray())
      return any_of(*each, [](const json::Value &entry) {
        return entry.getAsNumber() > 0;
      });
    if (!value->getAsBoolean() && !value->getAsNumber())
      refuse(name, "a number, true or false", *value);
    return value->getAsBoolean().value_or(value->getAsNumber() > 0);
  }

  std::string readElement() {
    for (const json::Object *level : reverse(levels))
      for (StringRef name : {"dtype", "torch_dtype"}) {
        const json::Value *value = level->get(name);
        if (!value || value->getAsNull())
          continue;
        StringRef element =
            mlir::attn::getElementName(value->getAsString().value_or(""));
        if (element.empty())
          refuse(name, "float16, bfloat16 or float32", *value);
        return element.str();
      }
    return "f32";
  }

  void readOverrides() {
    const json::Object *all = levels.back()->getObject("per_layer_config");
    if (!all)
      return;
    for (const auto &[key, fields] : *all)
      if (size_t index = 0; !StringRef(key).getAsInteger(10, index))
        overrides[index] = fields.getAsObject();
  }

  /// None for a layer without attention.
  std::optional<Layer::Reach> readReach(const json::Value &value) {
    using enum Layer::Reach;
    StringRef type = value.getAsString().value_or("");
    auto reach = StringSwitch<std::optional<Layer::Reach>>(type)
                     .Cases({"full_attention", "attention", "hybrid"}, Full)
                     .Case("sliding_attention", Window)
                     .Case("chunked_attention", Chunk)
                     .Default(std::nullopt);
    if (!reach &&
        !is_contained({"linear_attention", "mamba", "conv", "mlp", "moe"},
                      type))
      refuse("layer_types", "full, sliding or chunked attention, or none",
             value);
    return reach;
  }

  /// Each family has its own way to say which layers slide, so all may.
  void guessLayers(Model &model) {
    using enum Layer::Reach;
    auto add = [&](Layer::Reach reach) {
      addLayer(model, reach, nullptr);
      for (const json::Object *own : make_second_range(overrides))
        addLayer(model, reach, own);
    };
    add(Full);
    if (isOn({"sliding_window"}) && isOn({"use_sliding_window"}, true))
      add(Window);
    if (isOn({"attention_chunk_size"}))
      add(Chunk);
  }

  /// `own` holds the fields that differ in this layer, if any do.
  void addLayer(Model &model, Layer::Reach reach, const json::Object *own) {
    if (!error.empty())
      return;
    SaveAndRestore shared(scopes);
    if (own)
      scopes.insert(scopes.begin(), own);
    if (Layer layer = readLayer(reach); !is_contained(model.layers, layer))
      model.layers.push_back(layer);
    if (model.layers.size() > kMaxKinds)
      fail(formatv("it has more than {0} kinds of attention layer", kMaxKinds));
  }

  int64_t readKvHeads(int64_t heads) {
    if (isOn({"multi_query"}) && !isOn({"new_decoder_architecture"}))
      return 1;
    if (isOn({"multi_query_attention"}))
      return getCount({"multi_query_group_num"}).value_or(1);
    return getCount({"num_key_value_heads", "num_kv_heads", "n_head_kv",
                     "kv_n_heads"})
        .value_or(heads);
  }

  int64_t readHeadSize(int64_t heads) {
    if (std::optional<int64_t> size = getCount({"head_dim", "kv_channels"}))
      return *size;
    int64_t hidden =
        requireCount({"hidden_size", "n_embd", "n_embed", "d_model"});
    if (hidden % heads != 0)
      fail(formatv("it has no 'head_dim', and {0} heads do not divide its "
                   "hidden size of {1}",
                   heads, hidden));
    return hidden / heads;
  }

  Layer readLayer(Layer::Reach reach) {
    Layer layer{.reach = reach};
    layer.heads = requireCount({"num_attention_heads", "n_head", "n_heads",
                                "num_heads", "attention_heads"});
    if (std::optional<int64_t> latent = getCount({"kv_lora_rank"})) {
      layer.latentSize = *latent;
      layer.ropeSize = requireCount({"qk_rope_head_dim"});
      layer.kvHeads = layer.heads;
      layer.headSize = requireCount({"qk_nope_head_dim"}) + layer.ropeSize;
    } else {
      layer.kvHeads = readKvHeads(layer.heads);
      layer.headSize = readHeadSize(layer.heads);
    }
    // Gemma 4's full layers have wider heads.
    if (reach == Layer::Reach::Full) {
      layer.headSize = getCount({"global_head_dim"}).value_or(layer.headSize);
      if (isOn({"attention_k_eq_v"}, true))
        layer.kvHeads =
            getCount({"num_global_key_value_heads"}).value_or(layer.kvHeads);
    }
    layer.valueSize = getCount({"v_head_dim"}).value_or(layer.headSize);
    if (layer.heads % layer.kvHeads != 0)
      fail(formatv("its {0} heads are no multiple of its {1} KV heads",
                   layer.heads, layer.kvHeads));

    layer.hasSoftcap = isOn({"attn_logit_softcapping"});
    layer.hasSinks = isOn({"attention_sinks"});
    layer.hasAlibi = isOn({"alibi"}) ||
                     levels.back()->getString("position_embedding_type") ==
                         StringRef("alibi");
    return layer;
  }

  /// From the file's top down to the language model.
  std::vector<const json::Object *> levels;
  /// Where a field is looked for, in order.
  std::vector<const json::Object *> scopes;
  /// By the index of their layer.
  std::map<size_t, const json::Object *> overrides;
  std::string error;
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

Expected<Model> mlir::attn::readModel(StringRef json) {
  Expected<json::Value> config = mlir::attn::parseJsonObject(json);
  if (!config)
    return config.takeError();
  return Reader(*config->getAsObject()).read();
}
