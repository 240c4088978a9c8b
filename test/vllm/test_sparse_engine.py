"""Whole engines of DeepSeek V3.2, with the model's classes for CUDA, as on a GPU of sm_80."""

import pytest
import torch
import v32
from engines import serving

BLOCKS, TOPK = 16, 128
# FP8 moves a score by about 0.04 deviations of its row. A list of other keys is about 3 away.
NEAR_TIE = 0.3

CLASSES = {
    "DeepseekV32ForCausalLM": "vllm.models.deepseek_v32.nvidia.model:DeepseekV32ForCausalLM",
    "DeepseekV32MTPModel": "vllm.models.deepseek_v32.nvidia.mtp:DeepseekV32MTP",
}


@pytest.mark.parametrize(
    ("kv_cache_dtype", "drafts", "changes"),
    [
        ("auto", 0, {}),
        ("fp8_ds_mla", 1, {"indexer_rope_interleave": True}),
        ("auto", 2, {}),
    ],
)
def test_probabilities_and_lists(tmp_path, kv_cache_dtype, drafts, changes):
    config = v32.configure(layers=2, hidden=64, heads=4, index_heads=8, topk=TOPK, **changes)
    model = v32.Model(tmp_path, config, torch.bfloat16)
    options = {"kv_cache_dtype": kv_cache_dtype, "model_class_overrides": CLASSES}
    options |= {"block_size": v32.BLOCK, "num_gpu_blocks_override": BLOCKS}
    options |= {"max_model_len": 256, "max_num_batched_tokens": 96}
    if drafts:
        options["speculative_config"] = v32.speculate(drafts)
    with (
        v32.Lists(model, BLOCKS).noting() as lists,
        serving(tmp_path, "ATTNC_MLA", torch.bfloat16, **options) as llm,
    ):
        # The first is divided among steps. Prompts within the top-k take vLLM's dense path.
        results = v32.generate(llm, [range(3, 240), [90, 7, 45], range(250, 125, -1)])
        results += v32.generate(llm, [[*range(3, 140), 5, 9]])
    assert results[-1].num_cached_tokens >= v32.BLOCK
    figures = v32.compare(model, results, lists, kv_cache_dtype != "auto")
    assert figures["distance"] < NEAR_TIE
    assert figures["engine_mean"] < 2 * figures["torch_mean"]
    assert figures["engine_max"] < 2 * figures["torch_max"]
