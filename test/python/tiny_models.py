"""Models of transformers with few, random weights, and inputs for them."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

TINY = {
    "vocab_size": 128,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    # Large weights make attention peaked, so that a wrong mask shows.
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
_EXPERTS = {"moe_intermediate_size": 32, "n_routed_experts": 4, "num_experts_per_tok": 2}
_INDEXER = {"index_topk": 8, "index_head_dim": 64, "index_n_heads": 8}
_LATENT = _EXPERTS | _INDEXER
_LATENT |= {"num_key_value_heads": 4, "q_lora_rank": 16, "kv_lora_rank": 16, "v_head_dim": 64}
_LATENT |= {"qk_nope_head_dim": 32, "qk_rope_head_dim": 32, "n_group": 1, "topk_group": 1}
_SHARED_LISTS = _LATENT | {"indexer_types": ["full", "shared"]}
_QWEN = {
    # Releases have different names for a sparse layer, and all take this one for it.
    "layer_types": ["full_attention", "linear_attention"],
    "indexer_n_heads": 8,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 64,
    "indexer_budget": 8,
    "indexer_compress_ratio": 4,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 32,
}
SPARSE = {
    # These pass `indices`.
    "axk2": _LATENT,
    "deepseek_v32": _LATENT,
    "dots3_note_text": _LATENT | {"layer_types": ["indexed_attention"] * 2},
    "glm5_next_text": _LATENT
    | {"qk_nope_head_dim": 64, "qk_rope_head_dim": 0, "head_dim": 0, "index_kpool": 4}
    | {"layer_types": _QWEN["layer_types"], "linear_num_heads": 2, "linear_head_dim": 16},
    "glm_moe_dsa": _SHARED_LISTS,
    "hy_v4": _SHARED_LISTS,
    "hy_v4_vl_text": _SHARED_LISTS
    | {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [6, 5, 5]}},
    "mistral_large4_text": _LATENT,
    "qwen4_exp_text": _QWEN,
    "qwen4_moe_text": _QWEN,
    "qwen4_text": _QWEN,
    # It passes `block_indices`, and withholds its mask.
    "minimax_m3_vl_text": {
        "sparse_attention_config": {"sparse_attention_freq": [1, 1]},
        "mlp_layer_types": ["dense"] * 2,
        "dense_intermediate_size": 64,
        "index_n_heads": 2,
        "index_head_dim": 64,
        "index_block_size": 3,
        "index_topk_blocks": 3,
    },
    # These pass only a mask.
    "deepseek_v4": _EXPERTS
    | _INDEXER
    | {"sliding_window": 6, "num_key_value_heads": 1, "index_topk": 2}
    | {"q_lora_rank": 16, "o_lora_rank": 16, "o_groups": 2}
    | {"layer_types": ["compressed_sparse_attention", "heavily_compressed_attention"]}
    | {"compress_rates": {"compressed_sparse_attention": 4, "heavily_compressed_attention": 8}},
    "kolibri1_1": {"layer_types": ["indexed_attention"] * 2, "index_layers": [0]}
    | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
    | {"index_topk": 4, "index_pool_size": 16, "index_compression": 4, "index_num_heads": 2}
    | {"index_num_local_tokens": 2, "index_num_sink_tokens": 1},
}
MODELS = SPARSE | {
    "llama": {},
    "gemma2": {"sliding_window": 6, "attn_logit_softcapping": 3.0, "query_pre_attn_scalar": 40},
    "gpt_oss": {"sliding_window": 6, "num_local_experts": 2, "num_experts_per_tok": 2},
    # Its layers do not pass their window.
    "phimoe": {"sliding_window": 6, "num_local_experts": 2},
    # It drops queries before the layers that share keys.
    "gemma4_text": {
        "sliding_window": 6,
        "num_hidden_layers": 4,
        "num_kv_shared_layers": 2,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "global_head_dim": 64,
        "vocab_size_per_layer_input": 128,
        "hidden_size_per_layer_input": 8,
        "initializer_range": 0.1,
    },
    # Its recurrent layer reads the results of padding.
    "recurrent_gemma": {"block_types": ["attention", "recurrent"], "attention_window_size": 32},
}
# These generate only beside a tower for images.
_TOWERS = {
    "glm5_next_text": {"depth": 1, "out_hidden_size": 64, "projection_intermediate_size": 64},
    "hy_v4_vl_text": {"num_hidden_layers": 1, "out_hidden_size": 64, "max_image_size": 64},
    "mistral_large4_text": {"model_type": "pixtral", "num_hidden_layers": 1, "image_size": 56},
}
PROMPTS = [list(range(3, 24)), [90, 7, 45], list(range(100, 60, -3))]
GREEDY = {"do_sample": False, "max_new_tokens": 8}


def tiny(backend, kind, auto=AutoModelForCausalLM, **changes):
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **TINY | MODELS.get(kind, {}) | changes)
    if kind in _TOWERS:
        tower = _TOWERS[kind] | {"hidden_size": 64, "intermediate_size": 64}
        whole = kind.removesuffix("_text")
        config = AutoConfig.for_model(whole, text_config=config, vision_config=tower)
        auto = AutoModelForImageTextToText
    return auto.from_config(config, attn_implementation="attnc").to(backend.memory).eval()


def through_both(model, run):
    got = run()
    model.set_attn_implementation("eager")
    assert model.config._attn_implementation == "eager"
    return got, run()


def padded(backend, side="left"):
    rows = [torch.tensor(prompt, device=backend.memory) for prompt in PROMPTS]
    ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_side=side)
    return {"input_ids": ids, "attention_mask": (ids != 0).long()}


def assert_close(got, want):
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)
