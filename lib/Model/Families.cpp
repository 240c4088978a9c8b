//===- Families.cpp - What a config.json does not say ---------------------===//
//
// test/models holds these tables to the model classes of transformers.
//
//===----------------------------------------------------------------------===//

#include "Families.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace {
struct Trait {
  StringLiteral fields;
  /// Values of `model_type`, without a last "_text".
  StringLiteral families;
};
} // namespace

/// Whether `words`, which blanks separate, has `word`.
static bool isAmong(StringRef word, StringRef words) {
  return is_contained(split(words, ' '), word);
}

static bool containsAny(StringRef name, StringRef parts) {
  return any_of(split(parts, ' '),
                [&](StringRef part) { return name.contains(part); });
}

//===----------------------------------------------------------------------===//
// Defaults
//===----------------------------------------------------------------------===//

/// In JSON. A family is known if any row names it, and has the fields of all
/// that do.
static constexpr Trait kDefaults[] = {
    {"", "apertus apertus1p5 arcee aria biogpt codegen cohere ctrl "
         "diffllama flex_olmo gpt2 gpt_neox gptj granite "
         "granite4_vision granitemoe granitemoehybrid granitemoeshared "
         "hunyuan_v1_dense hunyuan_v1_moe hunyuan_vl hyperclovax jais2 "
         "nanochat nemotron olmo olmo2 olmo_hybrid olmoe opt persimmon phi "
         "phi3 xglm"},
    // Those whose code comes with their weights.
    {"", "RefinedWeb RefinedWebModel chatglm deci deepseek internlm internlm2 "
         "mimo minicpm nemotron-nas qwen"},

    {R"("num_attention_heads": 8)", "gemma2 gemma3"},
    {R"("num_attention_heads": 16)", "gemma"},
    {R"("num_attention_heads": 32, "hidden_size": 4096)",
     "llama mistral qwen2"},

    {R"("multi_query": true)", "falcon gpt_bigcode"},
    {R"("kv_n_heads": 1)", "dbrx"},
    {R"("num_key_value_heads": 2)",
     "ernie4_5 gemma3n glm glm4 glm4v internlm3 minicpm5_moe muse_glimmer "
     "paddleocr_vl qwen3_5_moe qwen3_next starcoder2 zaya"},
    {R"("num_key_value_heads": 4)",
     "dory ernie4_5_moe ernie4_5_vl_moe flint gemma2 gemma3 gemma4 "
     "gemma4_unified granite_docling granite_swa kolibri1 lara_mini lfm3 "
     "mellum mimo_v2_flash qwen2_5_omni qwen3_5 qwen3_moe qwen3_omni_moe "
     "sarvam_moe smollm3 vaultgemma"},
    {R"("num_key_value_heads": 5)", "bitnet"},
    {R"("num_key_value_heads": 8)",
     "bamba beam cosmos3_edge cwm emu3_text_model ergo exaone falcon_h1 "
     "glm4_moe glm4v_moe glm_ocr gpt_oss hy_v3 iquestcoder jamba laguna lfm2 "
     "lfm2_moe llama4 minimax minimax_m2 ministral ministral3 mistral mixtral "
     "molmo2 molmo3 nemotron_h param2moe phi4_multimodal phimoe qwen2_5_vl "
     "qwen2_vl seed_oss solar_open step3p5 step3p7"},
    {R"("num_key_value_heads": 16)", "gemma muse_spark qwen2_moe qwen3_vl_moe"},
    {R"("num_key_value_heads": 20)", "helium"},
    {R"("num_key_value_heads": 32)",
     "chameleon dots1 exaone4 exaone_moe qwen2 qwen3 qwen3_vl stablelm"},

    {R"("head_dim": 64)", "gpt_oss muse_spark param2moe sarvam_moe"},
    {R"("head_dim": 128)",
     "afmoe beam cohere2_moe cosmos3_edge cwm ernie4_5 flint glm glm4 helium "
     "hy_v3 internlm3 iquestcoder kolibri1 laguna lara_mini lfm3 llama4 "
     "mellum minicpm5_moe minimax_m2 ministral3 molmo2 molmo3 muse_glimmer "
     "nemotron_h paddleocr_vl qwen3 qwen3_vl seed_oss solar_open step3p5 "
     "step3p7 zaya"},
    {R"("head_dim": 192, "v_head_dim": 128)", "mimo_v2_flash"},
    {R"("head_dim": 256)", "dory gemma gemma2 gemma3 gemma3n gemma4 "
                           "gemma4_unified qwen3_5 qwen3_5_moe qwen3_next "
                           "vaultgemma"},
    {R"("global_head_dim": 512, "attention_k_eq_v": false)",
     "gemma4 gemma4_unified"},

    {R"("kv_lora_rank": 256)", "minicpm3"},
    {R"("kv_lora_rank": 256, "v_head_dim": 128)", "mistral4"},
    {R"("kv_lora_rank": 512, "v_head_dim": 128)",
     "axk1 bailing_hybrid deepseek_v2 deepseek_v3 kimi_k2 kimi_linear "
     "longcat_flash sarvam_mla youtu"},
    {R"("kv_lora_rank": 512, "v_head_dim": 256)", "glm4_moe_lite"},

    // The size of a window or a chunk is an argument, and selects no kernel.
    {R"("sliding_window": true)",
     "afmoe beam cohere2 cohere2_moe cohere_compass cwm dory dots1 ergo "
     "exaone4 exaone_moe flint gemma2 gemma3 gemma3n gemma4 gemma4_unified "
     "gpt_oss granite_swa granitemoe_swa kolibri1 laguna lara_mini lfm3 mellum "
     "mimo_v2_flash ministral mistral modernbert-decoder muse_glimmer "
     "muse_spark olmo3 recurrent_gemma vaultgemma"},
    {R"("sliding_window": true, "use_sliding_window": false)",
     "qwen2 qwen2_5_omni qwen2_5_vl qwen2_moe qwen2_vl qwen3 qwen3_moe"},
    {R"("attention_chunk_size": true)", "llama4"},

    {R"("attn_logit_softcapping": true)", "gemma2 vaultgemma"},
    {R"("alibi": true)", "bloom mpt"},
    {R"("attention_sinks": true)", "flint gpt_oss granite_swa granitemoe_swa"},
    {R"("add_swa_attention_sink_bias": true)", "mimo_v2_flash"},
    {R"("dtype": "bfloat16")", "gpt_oss"},

    // Sparse models. Sparsity.cpp has how each picks its keys.
    {R"("dtype": "bfloat16")",
     "axk2 deepseek_v32 deepseek_v4 deepseek_v41 glm5_next glm_moe_dsa hy_v4 "
     "hy_v4_vl minimax_m3 minimax_m3_vl mistral_large4 qwen4 qwen4_exp "
     "qwen4_moe"},
    {R"("kv_lora_rank": 128, "v_head_dim": 64)", "axk2"},
    {R"("kv_lora_rank": 512, "v_head_dim": 128)",
     "deepseek_v32 mistral_large4"},
    {R"("kv_lora_rank": 512, "v_head_dim": 256)",
     "glm5_next glm_moe_dsa hy_v4 hy_v4_vl"},
    {R"("index_n_heads": 16, "index_head_dim": 128)", "axk2 hy_v4"},
    {R"("index_n_heads": 32, "index_head_dim": 128)",
     "glm5_next glm_moe_dsa hy_v4_vl mistral_large4"},
    {R"("index_n_heads": 64, "index_head_dim": 128)",
     "deepseek_v32 deepseek_v4"},
    {R"("index_kpool": 16)", "glm5_next"},
    {R"("learnable_sink": true)", "hy_v4 hy_v4_vl"},
    {R"("num_key_value_heads": 1, "head_dim": 512)",
     "deepseek_v4 deepseek_v41"},
    {R"("num_key_value_heads": 2, "head_dim": 256)",
     "qwen4 qwen4_exp qwen4_moe"},
    {R"("indexer_compress_ratio": 4)", "qwen4 qwen4_moe"},
    {R"("num_key_value_heads": 4, "head_dim": 128, "index_n_heads": 4,
        "index_block_size": 128)",
     "minimax_m3 minimax_m3_vl"},
};

std::optional<json::Object> mlir::attn::getFamilyDefaults(StringRef family) {
  std::optional<json::Object> defaults;
  for (const Trait &trait : kDefaults) {
    if (!isAmong(family, trait.families))
      continue;
    if (!defaults)
      defaults.emplace();
    json::Value row = cantFail(json::parse(("{" + trait.fields + "}").str()));
    for (const auto &[name, value] : *row.getAsObject())
      (*defaults)[name] = value;
  }
  return defaults;
}

//===----------------------------------------------------------------------===//
// Fields that the reader does not know
//===----------------------------------------------------------------------===//

/// Parts of names that stand for a variant of attention.
static constexpr StringLiteral kVariants =
    "alibi bidirectional causal dilat prefix_lm relative sink sliding soft_cap "
    "softcap sparsify swa_ window";

/// Parts of names that may be about attention, unless `kElsewhere` has a part
/// too: those are about what comes before or after it, or are its arguments.
static constexpr StringLiteral kHints =
    "attention attn chunk global head key kv layer_type local mla quer";
static constexpr StringLiteral kElsewhere =
    "_impl bias clip conv dropout expert factor flash fp32 gate linear lm_head "
    "mamba mlp moe mtp multiplier ngram norm output pdrop rope rotary scal ssm "
    "token_i";

/// What Config.cpp reads.
static constexpr StringLiteral kRead =
    "add_full_attention_sink_bias add_swa_attention_sink_bias alibi "
    "attention_chunk_size attention_head_dim attention_heads attention_k_eq_v "
    "attention_other_setting attention_sinks attention_window_size attn_config "
    "attn_logit_softcapping attn_type global_head_dim head_dim is_causal "
    "kv_channels kv_lora_rank kv_n_heads layer_types local_attention_window "
    "multi_query multi_query_attention multi_query_group_num n_head n_head_kv "
    "n_heads n_heads_in_group num_attention_groups num_attention_heads "
    "num_attention_heads_per_layer num_global_key_value_heads num_heads "
    "num_key_value_heads num_key_value_heads_per_layer num_kv_heads "
    "num_sliding_attention_heads qk_nope_head_dim "
    "sliding_window sliding_window_size "
    "swa_head_dim swa_num_attention_heads swa_num_key_value_heads "
    "swa_v_head_dim use_bidirectional_attention use_sliding_window v_head_dim "
    "window_length";

/// What selects no kernel. Most say which layers are of which kind.
static constexpr StringLiteral kWithoutEffect =
    "_sliding_window_pattern alibi_bias_max attn_layer_indices "
    "attn_layer_offset attn_layer_period chunk_size_feed_forward "
    "final_logit_softcapping full_attention_interval full_attn_idxs "
    "global_attention_every_n_layers global_attn_every_n_layers "
    "max_window_layers moe_router_logit_softcapping num_kv_shared_layers "
    "num_ln_in_parallel_attn parallel_attn prefix_dense_sliding_window_pattern "
    "qk_head_dim reorder_and_upcast_attn sliding_window_pattern swa_rope_theta";

/// What is read, or selects no kernel, in some families only.
static constexpr Trait kKnownIn[] = {
    {"attention_type", "step3p5 step3p7"},
    {"attn_res_block_size mla_use_nope", "kimi_linear"},
    {"attn_temperature_tuning", "llama4"},
    {"attn_type_list", "minimax minimax_m2"},
    {"chunk_size", "nemotron_h"},
    {"local_attention", "modernbert-decoder"},
    {"logits_soft_cap", "recurrent_gemma"},
    {"recurrent_kv_cache_mode", "dory"},

    {"index_head_dim index_n_heads index_share_for_mtp_iteration "
     "index_skip_topk_offset index_topk index_topk_freq index_topk_pattern "
     "indexer_rope_interleave indexer_types",
     "axk2 deepseek_v32 glm5_next glm_moe_dsa hy_v4 hy_v4_vl mistral_large4"},
    {"index_kpool index_kpool_always_select_tail", "glm5_next"},
    {"learnable_sink learnable_sink_init", "hy_v4 hy_v4_vl"},
    {"kv_source_layers", "mistral_large4"},
    {"dsa_config index_topk", "kimi_linear"},
    {"hc_sinkhorn_iters", "deepseek_v4 deepseek_v41 glm5_next"},
    {"compress_ratios index_head_dim index_n_heads index_topk",
     "deepseek_v4 deepseek_v41"},
    {"compress_rates", "deepseek_v4"},
    {"index_source_layer_ids kv_source_layer_ids", "deepseek_v41"},
    {"indexer_budget indexer_compress_ratio indexer_head_dim indexer_kv_heads "
     "indexer_n_heads",
     "qwen4 qwen4_exp qwen4_moe"},
    {"index_block_size index_head_dim index_local_blocks index_n_heads "
     "index_topk_blocks sparse_attention_config",
     "minimax_m3 minimax_m3_vl"},
};

bool mlir::attn::isAboutSparsity(StringRef field) {
  return field.starts_with("index_") ||
         containsAny(field, "blocksparse compress_rat dsa_config indexer "
                            "sparse_att sparse_config");
}

bool mlir::attn::isKnownIn(StringRef field, StringRef family) {
  return any_of(kKnownIn, [&](const Trait &trait) {
    return isAmong(field, trait.fields) && isAmong(family, trait.families);
  });
}

bool mlir::attn::isUnexplained(StringRef field, StringRef family) {
  bool isSuspect =
      isAboutSparsity(field) || containsAny(field, kVariants) ||
      (containsAny(field, kHints) && !containsAny(field, kElsewhere));
  return isSuspect && !isAmong(field, kRead) &&
         !isAmong(field, kWithoutEffect) && !isKnownIn(field, family);
}
