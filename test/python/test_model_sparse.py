"""`attn-compile --model` for models whose queries pick their keys."""

import json
import re
from types import SimpleNamespace

import pytest
import torch
from cases import same_bits
from model_files import check_refusal, compile_model, list_functions
from tiny_models import GREEDY, padded, tiny

import attnc
import attnc.transformers
from attnc import cache, deep_gemm, flash_mla, kernels, records
from attnc.vllm import _sparse as vllm_calls

BF16, E4M3 = torch.bfloat16, torch.float8_e4m3fn
HEADS, TOKENS = 8, 3
LATENT = {"num_attention_heads": HEADS, "qk_nope_head_dim": 64, "qk_rope_head_dim": 64}
V32 = LATENT | {"model_type": "deepseek_v32", "index_n_heads": 4, "index_topk": 2048}
HY4 = V32 | {"model_type": "hy_v4", "gated_mla": True}
GLM_NEXT = V32 | {"model_type": "glm5_next_text", "qk_rope_head_dim": 0, "index_kpool": 4}
KIMI = LATENT | {"model_type": "kimi_linear", "dtype": "bfloat16", "dsa_config": {"layers": [1]}}
V4 = {"model_type": "deepseek_v4", "num_attention_heads": HEADS, "index_n_heads": 4}
V41 = V4 | {"model_type": "deepseek_v41", "index_head_dim": 128, "compress_ratios": [0, 2]}
GROUPED = {"num_attention_heads": HEADS, "num_key_value_heads": 2, "head_dim": 64}
QWEN = GROUPED | {"model_type": "qwen4_moe_text", "layer_types": ["full_attention"]}
MINIMAX = GROUPED | {"model_type": "minimax_m3"}
MINIMAX |= {"sparse_attention_config": {"sparse_num_index_heads": 2, "sparse_block_size": 32}}
FP8 = "--kv-cache-dtype=fp8"


def summarise(names, start):
    """Of the names that match `start`, without element types and the fields of records."""
    brief = (re.sub(r"_\d+\w+?at\d+|_tail\d+|_?bf16|_?f8E4M3FN", "", name) for name in names)
    return [name for name in brief if re.match(start, name)]


ROWS = r"decode\w*pooled1_\w*counts(_sinks)?$"
TWO_CACHES = r"decode\w*record"


def two_caches(heads, page, size, *extra):
    first = f"decode_h{heads}_kv1_pooled{page}_k512_record{size}_slice512_slots1_counts"
    second = "_pooled{}_k512_record{}_extra_slots1_extra_counts".format(*extra) if extra else ""
    return f"{first}{second}_key_lse_sinks"


@pytest.mark.parametrize(
    ("config", "flags", "start", "names"),
    [
        (
            V32,
            ["--tensor-parallel=2"],
            ROWS,
            [
                "decode_h4_kv1_pooled1_k576_slice512_slots1_counts",
                "decode_h4_kv1_pooled1_k576_record656_slice512_slots1_counts",
            ],
        ),
        (
            V32 | {"kv_lora_rank": 128},
            [],
            ROWS,
            ["decode_h8_kv1_pooled1_k192_slice128_slots1_counts"],
        ),
        (
            HY4 | {"learnable_sink": False},
            [FP8],
            ROWS,
            ["decode_h8_kv1_pooled1_k576_scale_slice512_slots1_counts"],
        ),
        (
            V32,
            ["--tensor-parallel=2", "--page-size=32"],
            r"\w*paged\d+$",
            ["indexer_h4_k128_paged32"],
        ),
        (
            {"model_type": "kimi_k31", "index_topk": 2048, "text_config": KIMI},
            ["--kv-cache-dtype=fp8_ds_mla"],
            r"(decode|indexer)\w*paged\d+(_k\w+)?$",
            [
                "indexer_h16_k64_paged64",
                "indexer_h32_k64_paged64",
                "decode_h8_kv1_paged64_k576_slice512",
            ],
        ),
        (
            GLM_NEXT | {"index_n_heads": 32},
            [],
            r"\w*paged\d+$",
            ["indexer_h32_k128_paged32", "indexer_h32_k128_paged64"],
        ),
        (
            V4 | {"layer_types": ["heavily_compressed_attention"]},
            [],
            f"indexer|{TWO_CACHES}",
            [two_caches(8, 64, 584), two_caches(8, 64, 584, 2, 584)],
        ),
        (
            V4 | {"model_type": "deepseek_ref", "architectures": ["DeepseekV4ForCausalLM"]},
            ["--tensor-parallel=2"],
            r"\w*pooled2",
            [two_caches(4, 64, 584, 2, 584), two_caches(8, 64, 584, 2, 584)],
        ),
        (
            V41,
            [],
            r"\w*extra",
            [two_caches(8, 32, size, page, size) for page in (32, 64) for size in (584, 528)],
        ),
        (
            MINIMAX,
            ["--tensor-parallel=2"],
            r"decode\w*paged",
            ["decode_h4_kv1_paged128_k64_v64_indices32_skipping", "decode_h4_kv1_paged128_k64_v64"],
        ),
    ],
)
def test_sparse_config_is_read(tmp_path, config, flags, start, names):
    assert summarise(list_functions(tmp_path, config, *flags), start) == names


@pytest.mark.parametrize(
    ("config", "flags", "message"),
    [
        (V32 | {"model_type": "deepseek_v3"}, [], "'index_n_heads' asks for sparse attention"),
        (V32 | {"model_type": None}, [], "'index_n_heads' asks for sparse attention"),
        (V32 | {"index_kpool": 4}, [], "'index_kpool' asks for sparse attention"),
        ({"compress_ratios": [4], "text_config": V4}, [], "'compress_ratios' asks for sparse"),
        (KIMI | {"model_type": "kimi_k2"}, [], "'dsa_config' asks for sparse attention"),
        (KIMI | {"dsa_config": [1]}, [], "'dsa_config' must be an object"),
        (KIMI | {"dsa_config": {"window": 4}}, [], "how 'window' changes"),
        (V32 | {"sliding_window": 64}, [], "'sliding_window' must be off"),
        (V32 | {"per_layer_config": {"1": {}}}, [], "'per_layer_config' must be off"),
        (V32 | {"layer_types": ["sliding_attention"]}, [], "'layer_types' must be indexed"),
        (V32 | {"kv_lora_rank": None, "head_dim": 64}, [], "it has no 'kv_lora_rank'"),
        (V32 | {"index_head_dim": 72}, [], "'index_head_dim' must be a multiple of 16"),
        (V32 | {"index_n_heads": 129}, [], "'index_n_heads' must be at most 128"),
        (V32 | {"kv_lora_rank": 128}, ["--kv-cache-dtype=fp8_ds_mla"], "'kv_lora_rank' of 512"),
        (V4 | {"model_type": "deepseek_ref"}, [], "'model_type' must be"),
        (V4 | {"compress_ratios": [0, 2]}, [], "'compress_ratios' must be 0, 4 or 128"),
        (V4 | {"compress_rates": {"compressed_sparse_attention": 8}}, [], "'compress_rates' must"),
        (V4 | {"layer_types": ["full_attention"]}, [], "'layer_types' must be sliding or"),
        (V4 | {"head_dim": 256}, [], "'head_dim' must be 512"),
        (V4 | {"num_key_value_heads": 2}, [], "'num_key_value_heads' must be 1"),
        (V4, ["--page-size=64"], "no whole number of entries of 128 tokens"),
        (V4, ["--kv-cache-dtype=none"], "must be fp8_ds_mla"),
        (V4, ["--kv-cache-dtype=nvfp4_ds_mla"], "only DeepSeek V4.1"),
        (V41 | {"compress_ratios": [4]}, [], "'compress_ratios' must be 0, 1 or 2"),
        (QWEN | {"model_type": "qwen4_exp"}, [], "it has no 'indexer_compress_ratio'"),
        (QWEN | {"indexer_compress_ratio": 256}, [], "'indexer_compress_ratio' must be at most"),
        (MINIMAX | {"num_key_value_heads": 4}, [], "'sparse_num_index_heads' must be the number"),
        (MINIMAX | {"sparse_attention_config": {"sparse_dilation": 2}}, [], "'sparse_dilation'"),
    ],
)
def test_unknown_sparsity_is_refused_by_name(tmp_path, config, flags, message):
    check_refusal(tmp_path, config, flags, message)


def draw(*shape):
    return torch.randn(*shape).to(BF16)


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


def draw_lists(keys):
    return torch.randint(keys, (TOKENS, 5), dtype=torch.int32), ints(5, 2, 4)


def score_keys(page):
    keys = torch.zeros(2, page, 1, records.INDEXER.size, dtype=torch.uint8)
    for dtype in (BF16, torch.float32):
        cache.write_records(draw(8, 1, 128).to(dtype), keys, torch.arange(8), records.INDEXER)
    q, weights = draw(2, 4, 128).to(E4M3), torch.rand(2, 4)
    flat = (draw(8, 128).to(E4M3), torch.rand(8))
    yield deep_gemm.fp8_fp4_mqa_logits((q, None), flat, weights, ints(0, 2), ints(6, 8), 6)
    for lengths in (ints(8), ints([7, 8])):
        step = (weights, lengths, ints([0]), None, 8)
        yield deep_gemm.fp8_fp4_paged_mqa_logits((q[None], None), keys, *step)[:, :7]


def serve_tokens(kind, rope=64, sinks=None):
    size, scale = 512 + rope, torch.tensor(0.5)
    shape = {"auto": (size, BF16), "fp8": (size, torch.uint8), "fp8_ds_mla": (656, torch.uint8)}
    pool = torch.zeros(2, 64, shape[kind][0], dtype=shape[kind][1])
    for factor in (None, scale):
        vllm_calls.write_latent(draw(99, 512), draw(99, rope), pool, torch.arange(99), kind, factor)
    q, (slots, counts) = draw(TOKENS, HEADS, size), draw_lists(99)
    options = {"kind": kind, "latent_size": 512, "k_scale": scale, "sinks": sinks}
    yield vllm_calls.attend_to_rows(q, pool.flatten(0, 1), slots, counts, **options)
    for used in (None, counts):
        options = {"attn_sink": sinks, "topk_length": used}
        yield from flash_mla.flash_mla_sparse_fwd(
            q, draw(99, 1, size), slots[:, None], 0.1, **options
        )
        if kind != "fp8" and rope:
            options |= {"indices": slots[:, None], "is_fp8_kvcache": kind != "auto"}
            pages = (pool[:, :, None], None, None, 512)
            yield from flash_mla.flash_mla_with_kvcache(q[:, None], *pages, **options)
    yield from score_keys(64)


def serve_two_caches(window, *compressed):
    """Each cache is its record and its page size."""

    def select(record, page):
        # The bodies of a page's records start at a multiple of 16 bytes.
        pages = torch.zeros(64, page * record.size + 16, dtype=torch.uint8)[:, : page * record.size]
        pool = pages.unflatten(1, (page, -1))
        cache.write_records(draw(99, 512), pool, torch.arange(99), record)
        return vllm_calls.Selection(pool, *draw_lists(99))

    q, recent, sinks = draw(TOKENS, HEADS, 512), select(*window), torch.randn(HEADS)
    for older in (None, *(select(*each) for each in compressed)):
        out = torch.empty_like(q)
        vllm_calls.attend_to_two_caches(q, recent, older, out, scale=0.1, sinks=sinks)
        yield out
    lists = {"attn_sink": sinks, "topk_length": recent.counts}
    yield from flash_mla.flash_mla_sparse_fwd(
        q, draw(99, 1, 512), recent.slots[:, None], 0.1, **lists
    )
    yield from score_keys(compressed[0][1])


def serve_blocks(page, kind, is_qwen):
    stored = E4M3 if kind == "fp8" else BF16
    layer = SimpleNamespace(_k_scale=torch.tensor(0.5), _v_scale=torch.tensor(2.0))
    scales = {"k_scale": layer._k_scale, "v_scale": layer._v_scale} if kind == "fp8" else {}
    pool = torch.zeros(8, 2, page, 128).to(stored)
    cache.write(*draw(2, 99, 2, 64), *pool.transpose(1, 2).chunk(2, -1), torch.arange(99), **scales)
    q, starts, table = draw(TOKENS, HEADS, 64), ints(0, TOKENS), {"page_table": ints(range(8))}
    if is_qwen:
        lists = vllm_calls.add_open_blocks(draw_lists(20)[0], ints(96, 97, 98), starts, 4)
        yield vllm_calls.attend_to_blocks(layer, q.to(stored), pool, kind, **table, **lists)
        return
    lists = {"granule": 32, "skip_outside": True, "lengths": ints(99), **table}
    blocks = torch.randint(4, (TOKENS, 2, 2), dtype=torch.int32)
    yield vllm_calls.attend_to_blocks(
        layer, q, pool, kind, indices=blocks, q_starts=starts, **lists
    )
    yield vllm_calls.attend_to_blocks(layer, q[:1], pool, kind, indices=blocks[:1], **lists)


def serve_a_window_without_records():
    k, v = draw(2, 8, 16, 1, 512)
    places = {"page_table": ints(range(8)), "lengths": ints(99), "window": (31, 0)}
    yield attnc.attention(draw(1, HEADS, 512), k, v, sinks=torch.randn(HEADS), **places)


V4_RECORD, V41_RECORD = records.DEEPSEEK_V4, records.DEEPSEEK_V41
SERVED = {
    "v32": (V32, [], lambda: [*serve_tokens("auto"), *serve_tokens("fp8_ds_mla")]),
    "hy4-fp8": (HY4, [FP8], lambda: serve_tokens("fp8", sinks=torch.randn(HEADS))),
    "no-rope": (GLM_NEXT, ["--kv-cache-dtype=fp8_ds_mla"], lambda: serve_tokens("fp8_ds_mla", 0)),
    "v4": (V4, [], lambda: serve_two_caches((V4_RECORD, 64), (V4_RECORD, 64), (V4_RECORD, 2))),
    "v4-window": (V4 | {"compress_ratios": [0]}, [], serve_a_window_without_records),
    "v41-fp4": (
        V41,
        ["--kv-cache-dtype=nvfp4_ds_mla", "--page-size=128"],
        lambda: serve_two_caches((V41_RECORD, 32), (records.DEEPSEEK_V41_FP4, 64)),
    ),
    "minimax": (MINIMAX, [], lambda: serve_blocks(128, "auto", is_qwen=False)),
    "qwen-fp8": (QWEN, [FP8], lambda: serve_blocks(16, "fp8", is_qwen=True)),
}


@pytest.mark.parametrize(("config", "flags", "serve"), SERVED.values(), ids=SERVED)
def test_bundle_serves_a_server_in_strict_mode(tmp_path, config, flags, serve):
    result = compile_model(tmp_path, config, *flags)
    assert result.returncode == 0, result.stderr
    torch.manual_seed(0)
    with kernels.configure(strict=True, cache_dir=tmp_path), kernels.add_bundle(tmp_path / "out"):
        ahead = list(serve())
    torch.manual_seed(0)
    for got, on_demand in zip(ahead, serve(), strict=True):
        assert got.isfinite().all()
        assert same_bits(got, on_demand)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("deepseek_v32", {}),
        ("qwen4_text", {}),
        (
            "deepseek_v4",
            {"head_dim": 512, "compress_rates": None}
            | {"layer_types": ["sliding_attention", "compressed_sparse_attention"]},
        ),
    ],
    ids=["v32", "qwen", "v4"],
)
def test_transformers_generates_in_strict_mode(tmp_path, kind, changes):
    attnc.transformers.register()
    host = SimpleNamespace(memory="cpu")
    model = tiny(host, kind, dtype=BF16, **changes)
    result = compile_model(tmp_path, json.loads(model.config.to_json_string()))
    assert result.returncode == 0, result.stderr
    with kernels.configure(strict=True, cache_dir=tmp_path), kernels.add_bundle(tmp_path / "out"):
        ahead = model.generate(**padded(host), **GREEDY)
    assert ahead.tolist() == model.generate(**padded(host), **GREEDY).tolist()
