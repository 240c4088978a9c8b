"""Whole engines, with the model runner that GPUs use, against transformers' eager attention."""

import pytest
import torch
from engines import NEW_TOKENS, TINY, check, generate, serving
from transformers import AttentionInterface, AutoConfig, AutoModelForCausalLM
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from attnc import cache, records

# With 32 tokens a step, the first is divided, and steps mix prompts with decodes.
PROMPTS = [
    {"prompt_token_ids": list(tokens)} for tokens in (range(3, 80), [90, 7, 45], range(100, 60, -3))
]

MODELS = {
    "llama": {"head_dim": 64, "num_key_value_heads": 1},
    "gemma2": {
        "head_dim": 64,
        "num_key_value_heads": 2,
        "sliding_window": 20,
        "attn_logit_softcapping": 3.0,
    },
    "gemma4_text": {
        "head_dim": 256,
        "global_head_dim": 512,
        "num_key_value_heads": 1,
        "sliding_window": 20,
        "num_hidden_layers": 4,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "num_kv_shared_layers": 2,
        "vocab_size_per_layer_input": 128,
        "hidden_size_per_layer_input": 16,
    },
    "deepseek_v3": {"num_key_value_heads": 4, "q_lora_rank": 32, "initializer_range": 0.08},
}


def save(folder, kind, dtype, **changes):
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **TINY | MODELS[kind] | changes)
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    model.to(dtype).save_pretrained(folder)
    return model.float()


@pytest.mark.parametrize(
    ("kind", "ranks"),
    [(kind, 1) for kind in ("llama", "gemma2", "gemma4_text", "deepseek_v3")]
    + [("llama", 2), ("deepseek_v3", 2)],
)
def test_greedy_tokens_and_their_probabilities(tmp_path, kind, ranks):
    is_mla = kind == "deepseek_v3"
    dtype = torch.float16 if is_mla else torch.float32
    model = save(tmp_path, kind, dtype)
    with serving(tmp_path, "ATTNC_MLA" if is_mla else "ATTNC", dtype, ranks) as llm:
        results = generate(llm, PROMPTS)
    for result in results:
        check(result, lambda tokens: model(tokens).logits, dtype)


def test_mla_with_an_fp8_cache_compiles_nothing_later(tmp_path):
    model = save(tmp_path, "deepseek_v3", torch.float16)
    # On a CPU, vLLM cannot read earlier parts of a prompt from such a cache.
    options = {"kv_cache_dtype": "fp8", "max_num_batched_tokens": 128}
    with serving(tmp_path, "ATTNC_MLA", torch.float16, **options) as llm:
        results = generate(llm, PROMPTS)
        firsts = generate(llm, [{"prompt_token_ids": [5, 6, 7, 8]}], count=1)
    assert all(len(result.outputs[0].token_ids) == NEW_TOKENS for result in results)
    check(firsts[0], lambda tokens: model(tokens).logits, torch.float16)


def attend_in_nvfp4(module, query, key, value, mask, **options):
    def round_trip(rows):
        record, slots = records.nvfp4(64), torch.arange(rows.shape[2])
        pool = torch.empty(1, len(slots), 1, record.size, dtype=torch.uint8)
        cache.write_records(rows[0, 0].half(), pool, slots, record)
        return cache.gather_records(pool, record, slots).float().view(rows.shape)

    return sdpa_attention_forward(
        module, query, round_trip(key), round_trip(value), mask, **options
    )


@pytest.mark.parametrize("ranks", [1, 2])
def test_an_nvfp4_cache(tmp_path, ranks):
    # In a deeper model, small errors would tip the rounding of later layers' keys.
    model = save(tmp_path, "llama", torch.float16, num_hidden_layers=1, initializer_range=0.08)
    AttentionInterface.register("nvfp4", attend_in_nvfp4)
    model.set_attn_implementation("nvfp4")
    with serving(tmp_path, "ATTNC", torch.float16, ranks, kv_cache_dtype="nvfp4") as llm:
        results = generate(llm, PROMPTS)
    for result in results:
        check(result, lambda tokens: model(tokens).logits, torch.float16)


def test_a_window_with_context_parallelism(tmp_path):
    model = save(tmp_path, "gemma2", torch.float32, num_key_value_heads=1)
    # vLLM cannot free the blocks behind a window when they are sharded.
    options = {"disable_hybrid_kv_cache_manager": True}
    with serving(tmp_path, "ATTNC", torch.float32, 2, **options) as llm:
        results = generate(llm, PROMPTS)
    for result in results:
        check(result, lambda tokens: model(tokens).logits, torch.float32)


def test_a_reference_window(tmp_path):
    model = save(tmp_path, "llama", torch.float32, rswa_window=4)
    with serving(tmp_path, "ATTNC", torch.float32) as llm:
        results = generate(llm, PROMPTS[1:], count=36)
    for result in results:

        def get_logits(tokens, prompt=result.prompt_token_ids):
            kpos = torch.arange(tokens.shape[1])
            qpos = kpos[:, None]
            visible = (kpos <= qpos) & ((kpos < len(prompt)) | (qpos - kpos < 4))
            return model(tokens, attention_mask=visible.log()[None, None]).logits

        check(result, get_logits, torch.float32)
