"""The sparse layers of MiniMax M3 and Qwen4, with vLLM's own indexers, against float64."""

from unittest import mock

import pytest
import torch
from layers import STEP_TOKENS, Step, attend, building
from transformers import AutoConfig

import attnc
from harness.tolerance import check_rows

FP8 = torch.float8_e4m3fn
HEADS, KV_HEADS = 8, 2
SHAPE = {"hidden_size": 128, "num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS}


def describe(kind, architecture, **changes):
    config = AutoConfig.for_model(kind, num_hidden_layers=4, **SHAPE, **changes)
    return config.to_dict() | {"architectures": [architecture]}


def fill(layer, own, lengths):
    """Writes random keys and values. Returns each sequence's [Hk, length, D]."""
    is_fp8 = own.tensor.dtype == torch.uint8
    if is_fp8:
        layer._k_scale.fill_(0.5)
        layer._v_scale.fill_(2)
    sequences, page = [], own.spec.block_size
    for sequence, length in enumerate(lengths.tolist()):
        slots = own.find_slots(sequence, torch.arange(length))
        stored = torch.randn(length, KV_HEADS, 2 * layer.head_dim).to(
            FP8 if is_fp8 else torch.bfloat16
        )
        own.tensor[slots // page, :, slots % page] = stored.view(own.tensor.dtype)
        keys, values = stored.double().transpose(0, 1).chunk(2, -1)
        sequences.append((keys * layer._k_scale, values * layer._v_scale))
    return sequences


def attend_to_blocks(q, sequence, position, blocks, size):
    """`blocks` has a list for each KV head."""
    positions = torch.arange(position + 1)
    heads = []
    for group, keys, values, listed in zip(q.chunk(KV_HEADS), *sequence, blocks, strict=True):
        seen = positions[torch.isin(positions // size, listed)]
        heads.append(attend(group, keys[seen], values[seen], q.shape[-1] ** -0.5))
    return torch.cat(heads)


def make_minimax(config):
    from vllm.models.minimax_m3.nvidia.model import MiniMaxM3SparseAttention

    lists = torch.full((STEP_TOKENS, KV_HEADS, 2), 7, dtype=torch.int32)
    text = config.model_config.hf_text_config
    return MiniMaxM3SparseAttention(text, 0, None, "layers.0", config.cache_config, lists)


def describe_minimax():
    indexer = {"index_n_heads": KV_HEADS, "index_topk_blocks": 2}
    return describe("minimax_m3_vl_text", "MiniMaxM3SparseForCausalLM", **indexer)


@pytest.mark.parametrize(("kv_cache_dtype", "drafts"), [("auto", 0), ("fp8", 0), ("auto", 2)])
def test_minimax_m3(tmp_path, kv_cache_dtype, drafts):
    options = {"block_size": 128, "kv_cache_dtype": kv_cache_dtype}
    if drafts:
        options["speculative_config"] = {"method": "ngram", "num_speculative_tokens": drafts}
    with building(tmp_path, describe_minimax(), "ATTNC", **options) as config:
        layer = make_minimax(config)
        assert type(layer.impl).__name__ == "AttncMiniMaxImpl"
        names = (layer.layer_name, layer.indexer.index_cache.prefix)
        step = Step(config, names, [(1 + drafts, 700), (1 + drafts, 3), (6, 515), (4, 4)])
        sequences = fill(layer, step.caches[names[0]], step.lengths)
        step.caches[names[1]].tensor.normal_()
        q, index_q = (torch.randn(len(step.positions), n * 128) for n in (HEADS, KV_HEADS))
        with step.running() as metadata:
            assert metadata[layer.layer_name].num_decodes == 2
            out = layer._run_attention(q, index_q, torch.empty_like(q), layer.layer_name)

    lists = layer.topk_indices_buffer
    assert (lists[:8, 0] != lists[:8, 1]).any()
    for t, (request, position) in enumerate(zip(step.requests, step.positions, strict=True)):
        want = attend_to_blocks(q[t].view(HEADS, -1), sequences[request], position, lists[t], 128)
        check_rows(out[t].view(HEADS, -1), want, out.dtype, f"token {t}")


def make_qwen4(config):
    from vllm.models.qwen4_exp.nvidia.model import Qwen4ExpQSAAttention

    lists = torch.full((STEP_TOKENS, 512), -1, dtype=torch.int32)
    options = {"config": config.model_config.hf_text_config, "layer_id": 3, "prefix": "layers.3"}
    return Qwen4ExpQSAAttention(vllm_config=config, topk_indices_buffer=lists, **options)


def describe_qwen4():
    indexer = {"indexer_n_heads": 4, "indexer_kv_heads": 1, "indexer_head_dim": 256}
    indexer |= {"indexer_budget": 2048, "indexer_compress_ratio": 4}
    return describe("qwen4_exp_text", "Qwen4ExpForCausalLM", **indexer)


@pytest.mark.parametrize("kv_cache_dtype", ["auto", "fp8"])
@pytest.mark.parametrize("is_draft", [False, True])
def test_qwen4(tmp_path, kv_cache_dtype, is_draft):
    """A later draft keeps the first one's blocks, and its position."""
    options = {"block_size": 32, "kv_cache_dtype": kv_cache_dtype}
    with building(tmp_path, describe_qwen4(), "ATTNC", **options) as config:
        layer = make_qwen4(config)
        assert type(layer.impl).__name__ == "AttncQwen4Impl"
        sequences = [(1, 70), (1, 66), (1, 3)] + ([] if is_draft else [(9, 41), (5, 5)])
        step = Step(config, [layer.layer_name], sequences)
        sequences = fill(layer, step.caches[layer.layer_name], step.lengths)
        positions = step.positions - 2 * is_draft
        blocks = layer.topk_indices_buffer[: len(positions)]
        for row, position in zip(blocks, positions, strict=True):
            chosen = torch.randperm((position + 1) // 4)[:5]
            row[: len(chosen)] = chosen
        q, gate = torch.randn(2, len(positions), HEADS, 256)
        q, out = q.to(layer.q_dtype), torch.empty_like(gate)
        lists = {"block_indices": blocks, "positions": positions, "token_to_req": step.requests}
        with step.running() as metadata:
            layer.impl.forward(
                layer, q, layer.kv_cache, metadata[layer.layer_name], out,
                use_prefill_config=False, output_gate=gate, **lists,
            )  # fmt: skip

    for t, (request, position) in enumerate(zip(step.requests, positions, strict=True)):
        listed = torch.cat((blocks[t], (position[None] + 1) // 4))
        want = attend_to_blocks(q[t].double(), sequences[request], position, [listed] * KV_HEADS, 4)
        check_rows(out[t], want * gate[t].double().sigmoid(), out.dtype, f"token {t}")


def test_other_backends_keep_their_kernels(tmp_path):
    with building(tmp_path, describe_minimax(), None, block_size=128) as config:
        assert type(make_minimax(config).impl).__name__ == "MiniMaxM3SparseTritonImpl"
    with building(tmp_path, describe_qwen4(), None, block_size=32) as config:
        assert type(make_qwen4(config).impl).__name__ == "Qwen4ExpQSAImpl"


def test_four_bits_are_refused(tmp_path):
    with (
        building(tmp_path, describe_minimax(), "ATTNC", block_size=128) as config,
        mock.patch.object(config.cache_config, "cache_dtype", "nvfp4"),
        pytest.raises(attnc.ArgumentError, match="nvfp4"),
    ):
        make_minimax(config)
