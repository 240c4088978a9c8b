"""The attention layers of DeepSeek V4 and V4.1, from their queries on, against float64."""

import importlib
from unittest import mock

import pytest
import torch
from layers import STEP_TOKENS, Step, attend, building
from vllm.models.deepseek_v41.common.ops.cache_utils import dequantize_and_gather_k_cache_triton
from vllm.platforms.interface import DeviceCapability

import attnc
from attnc import cache, records
from harness.tolerance import check_rows

WINDOW, TOPK, HEADS, INDEX_HEADS = 32, 16, 8, 16
SEQUENCES = [(1, 270), (1, 1), (20, 140), (5, 5)]

COMMON = {
    "hidden_size": 128,
    "vocab_size": 128,
    "num_hidden_layers": 3,
    "num_attention_heads": HEADS,
    "num_key_value_heads": 1,
    "head_dim": 512,
    "qk_rope_head_dim": 64,
    "q_lora_rank": 128,
    "o_lora_rank": 128,
    "o_groups": 1,
    "sliding_window": WINDOW,
    "index_topk": TOPK,
    "index_n_heads": INDEX_HEADS,
    "index_head_dim": 128,
    "rms_norm_eps": 1e-6,
    "max_position_embeddings": 1024,
    "rope_theta": 10000,
    "compress_rope_theta": 160000,
    "rope_scaling": {"type": "yarn", "factor": 4, "original_max_position_embeddings": 256},
}
V4 = COMMON | {
    "architectures": ["DeepseekV4ForCausalLM"],
    "model_type": "deepseek_v4",
    "compress_ratios": [0, 4, 128],
}
SOURCES = {"kv_source_layer_ids": [1, 3], "index_source_layer_ids": [1, 3]}
V41 = {
    "architectures": ["DeepseekV41ForCausalLM"],
    "model_type": "deepseek_v41",
    "text_config": COMMON | SOURCES | {"compress_ratios": [0, 2, 2, 1], "num_hidden_layers": 4},
}
RECORDS = {584: records.DEEPSEEK_V4, 528: records.DEEPSEEK_V41, 288: records.DEEPSEEK_V41_FP4}


def select(config):
    model = config.model_config.hf_config.model_type
    return importlib.import_module(f"vllm.models.{model}.nvidia.model")._select_dsv4_attn_cls(
        config
    )


def make_layers(config):
    lists = torch.full((STEP_TOKENS, TOPK), -1, dtype=torch.int32)
    names = [
        f"model.layers.{i}.attn" for i in range(config.model_config.hf_config.num_hidden_layers)
    ]
    return [select(config)(config, name, lists) for name in names]


def fill(own, lengths):
    """Writes random keys. Returns each sequence's, as vLLM's own kernel reads them."""
    for sequence, length in enumerate(lengths.tolist()):
        slots = own.find_slots(sequence, torch.arange(length))
        cache.write_records(
            torch.randn(length, 512), own.tensor, slots, RECORDS[own.tensor.shape[-1]]
        )
    keys = torch.empty(len(lengths), int(lengths.max()), 512)
    page = own.spec.num_states
    dequantize_and_gather_k_cache_triton(keys, own.tensor, lengths, None, own.table, page, 0)
    return keys


def run_indexer(layer, step):
    """Through the layer's own op, which must choose what float64 does."""
    own, tokens = step.caches[layer.indexer.k_cache.prefix], len(step.positions)
    keys = []
    for sequence, length in enumerate((step.lengths // layer.compress_ratio).tolist()):
        slots = own.find_slots(sequence, torch.arange(length))
        cache.write_records(torch.randn(length, 128), own.tensor, slots, records.INDEXER)
        out = torch.empty(length, 1, 128, dtype=torch.float32)
        keys.append(cache.gather_records(own.tensor[:, :, None], records.INDEXER, slots, out=out))
    q = torch.randn(tokens, INDEX_HEADS, 128).to(torch.float8_e4m3fn)
    weights = torch.randn(tokens, INDEX_HEADS, dtype=torch.float32)
    with step.running():
        layer.indexer.indexer_op.forward_cuda(q, q, None, weights)
    for t, (request, position) in enumerate(zip(step.requests, step.positions, strict=True)):
        seen = keys[request][: (position + 1) // layer.compress_ratio, 0].double()
        scores = weights[t].double() @ (q[t].double() @ seen.T).relu()
        want = scores.topk(min(TOPK, len(seen))).indices.tolist()
        assert set(layer.topk_indices_buffer[t].tolist()) - {-1} == set(want)


def check_layer(config, layer):
    ratio, window = layer.compress_ratio, layer.swa_cache_layer.prefix
    source = getattr(layer, "compressed_cache_prefix", layer.prefix if ratio > 1 else None)
    names = [window, source, layer.indexer and layer.indexer.k_cache.prefix]
    step = Step(config, filter(None, names), SEQUENCES)
    recent = fill(step.caches[window], step.lengths)
    older = source and fill(step.caches[source], step.lengths // ratio)
    if layer.indexer:
        run_indexer(layer, step)
    layer.attn_sink.normal_()
    q = torch.randn(len(step.positions), layer.padded_heads, 512)
    out = torch.empty_like(q)
    # vLLM's start-up always has a step with both a prompt and a decode.
    with step.running(may_compile=True):
        layer.forward_mqa(q, None, step.positions, out)

    for t, (request, position) in enumerate(zip(step.requests, step.positions, strict=True)):
        keys = recent[request, max(0, position + 1 - WINDOW) : position + 1]
        if source:
            listed = layer.topk_indices_buffer[t]
            listed = torch.arange((position + 1) // 128) if ratio == 128 else listed[listed >= 0]
            keys = torch.cat((keys, older[request, listed]))
        want = attend(q[t], keys, keys, 512**-0.5, layer.attn_sink)
        check_rows(out[t], want, out.dtype, f"token {t} at ratio {ratio}")


def test_v4(tmp_path):
    with building(tmp_path, V4, "ATTNC_MLA", block_size=256) as config:
        layers = make_layers(config)
        assert [(layer.compress_ratio, layer.padded_heads) for layer in layers] == [
            (ratio, HEADS) for ratio in (1, 4, 128)
        ]
        for layer in layers:
            check_layer(config, layer)


@pytest.mark.parametrize("kv_cache_dtype", ["auto", "nvfp4_ds_mla"])
def test_v41(tmp_path, kv_cache_dtype):
    """The second layer at ratio 2 shares the cache and the lists of the first."""
    has_new_records = kv_cache_dtype != "auto"
    with (
        building(
            tmp_path, V41, "ATTNC_MLA", block_size=64, kv_cache_dtype=kv_cache_dtype
        ) as config,
        mock.patch("vllm.models.deepseek_v41.attention._use_v41_mxfp8_kv_record") as uses_them,
    ):
        uses_them.return_value = has_new_records
        for layer in make_layers(config):
            assert layer.swa_bytes_per_token == (528 if has_new_records else 584)
            check_layer(config, layer)


def test_another_backend_keeps_its_layer(tmp_path):
    with building(tmp_path, V4, None, block_size=256) as config:
        assert select(config).__name__ == "DeepseekV4FlashMLAAttention"


def test_what_needs_sm_89_is_named(tmp_path):
    with (
        building(tmp_path, V4, "ATTNC_MLA", DeviceCapability(8, 6), block_size=256) as config,
        pytest.raises(attnc.DeviceError, match=r"8\.9.*e4m3 for its compressor"),
    ):
        select(config)
