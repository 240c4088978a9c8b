"""`attn-compile --model`: what it reads, and that the package finds all it compiles."""

import json
import re

import pytest
import torch
import transformers
from cases import same_bits
from model_files import check_refusal, compile_model, list_functions

import attnc
import attnc.transformers
from attnc import cache, kernels, records

LLAMA = {
    "model_type": "llama",
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "torch_dtype": "bfloat16",
}
SMALL = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32, "dtype": "float16"}
MLA = {"kv_lora_rank": 64, "qk_rope_head_dim": 16, "qk_nope_head_dim": 32, "v_head_dim": 24}


def paged_decodes(folder, config, *flags):
    """One name for each kind of layer."""
    if not any(flag.startswith("--page-size") for flag in flags):
        flags = ("--page-size=16", *flags)
    names = list_functions(folder, config, *flags)
    return [name.removeprefix("decode_") for name in names if re.match(r"decode\w*paged", name)]


PLAIN = "bf16_h32_kv8_paged16_k128bf16_v128bf16"
QUANTISED = "bf16_h32_kv8_paged16_k128f8E4M3FN_scale_v128f8E4M3FN_scale"
FP8 = {"type": "float", "num_bits": 8, "dynamic": False}
BOTH = {"layer_types": ["full_attention", "sliding_attention"]}


def kernel(heads, kv_heads, size, v_size=None, *features, element="bf16"):
    sizes = f"k{size}{element}_v{v_size or size}{element}"
    return "_".join((f"{element}_h{heads}_kv{kv_heads}_paged16", sizes, *features))


def family(model_type, **fields):
    return {"model_type": model_type, "dtype": "bfloat16", **fields}


def blocks(*attentions):
    listed = [{"attention": attention} for attention in attentions]
    return LLAMA | {
        "model_type": "nemotron-nas",
        "num_key_value_heads": None,
        "block_configs": listed,
    }


def declaring(**fields):
    return LLAMA | {"quantization_config": fields}


CRLF = json.dumps(LLAMA, indent=2).replace("\n", "\r\n")
CONFIGS = {
    "bom-crlf": (CRLF.encode("utf-8-sig"), [PLAIN]),
    "utf-16": (CRLF.encode("utf-16"), [PLAIN]),
    "infinity": (LLAMA | {"limits": [float("inf"), float("nan")], "name": 'a "NaN" [\\'}, [PLAIN]),
    "nulls": (
        LLAMA | dict.fromkeys(("head_dim", "num_key_value_heads", "sliding_window", "dtype")),
        [PLAIN.replace("kv8", "kv32")],
    ),
    "head-dim": (LLAMA | {"head_dim": 64}, [PLAIN.replace("128", "64")]),
    "nested": (
        {"dtype": "bfloat16", "hidden_size": 7, "text_config": LLAMA | {"torch_dtype": None}},
        [PLAIN],
    ),
    "defaults": (
        {"dtype": "bfloat16", "text_config": {"model_type": "gemma3_text"}},
        [kernel(8, 4, 256), kernel(8, 4, 256, 256, "window")],
    ),
    "outer-family": (
        family("qwen3_vl", text_config={"num_attention_heads": 64}),
        [kernel(64, 32, 128)],
    ),
    "two-dtypes": (
        {"dtype": "float16", "text_config": LLAMA},
        [kernel(32, 8, 128, element="f16"), PLAIN],
    ),
    "window-per-layer": (LLAMA | {"sliding_window": [None, 64]}, [PLAIN, f"{PLAIN}_window"]),
    "unused-window": (LLAMA | {"sliding_window": 4096, "use_sliding_window": False}, [PLAIN]),
    "mixed": (
        LLAMA | {"layer_types": ["linear_attention", "sliding_attention", "chunked_attention"] * 2},
        [f"{PLAIN}_window", f"{PLAIN}_chunk"],
    ),
    "per-layer": (
        LLAMA
        | {"layer_types": ["full_attention"] * 2, "per_layer_config": {"01": {"head_dim": 64}}},
        [PLAIN, PLAIN.replace("128", "64")],
    ),
    "gpt2-without-dtype": (
        {"n_head": 12, "n_embd": 768},
        [kernel(12, 12, 64, element=element) for element in ("bf16", "f16", "f32")],
    ),
    "widest-heads": (
        {"num_attention_heads": 2, "head_dim": 576},
        [kernel(2, 2, 576, element=element) for element in ("bf16", "f16", "f32")],
    ),
    "odd-multiple-of-8": (LLAMA | {"head_dim": 328}, [kernel(32, 8, 328)]),
    "falcon": (
        LLAMA | {"model_type": "falcon", "alibi": True},
        [PLAIN.replace("kv8", "kv1") + "_alibi_slopes"],
    ),
    "mla": (LLAMA | MLA, ["bf16_h32_kv1_paged16_k80bf16_slice64"]),
    "bloom": (family("bloom", n_head=16, n_embed=1024), [kernel(16, 16, 64, 64, "alibi_slopes")]),
    "xglm": (family("xglm", attention_heads=16, d_model=1024), [kernel(16, 16, 64)]),
    "mpt": (
        family("mpt", n_heads=32, d_model=4096, attn_config={"attn_type": "multiquery_attention"}),
        [kernel(32, 1, 128, 128, "alibi_slopes")],
    ),
    "gpt-oss": (
        {"model_type": "gpt_oss", "num_attention_heads": 64, **BOTH},
        [kernel(64, 8, 64, 64, "sinks"), kernel(64, 8, 64, 64, "sinks", "window")],
    ),
    "granite-swa": (
        family("granite_swa", num_attention_heads=20, hidden_size=2560),
        [kernel(20, 4, 128, 128, "sinks"), kernel(20, 4, 128, 128, "sinks", "window")],
    ),
    "mimo": (
        family(
            "mimo_v2_flash",
            num_attention_heads=64,
            attention_chunk_size=128,
            swa_num_key_value_heads=16,
        ),
        [kernel(64, 4, 192, 128), kernel(64, 16, 192, 128, "sinks", "window")],
    ),
    "gemma4": (
        family(
            "gemma4_text",
            num_attention_heads=16,
            attention_k_eq_v=True,
            num_global_key_value_heads=2,
            **BOTH,
        ),
        [kernel(16, 2, 512), kernel(16, 4, 256, 256, "window")],
    ),
    "step": (
        family(
            "step3p5",
            num_attention_heads=64,
            attention_other_setting={"num_attention_heads": 96},
            **BOTH,
        ),
        [kernel(64, 8, 128), kernel(96, 8, 128, 128, "window")],
    ),
    "heads-per-layer": (
        LLAMA | {"head_dim": 128, "num_attention_heads_per_layer": [32, 64, 32]},
        [PLAIN, kernel(64, 8, 128)],
    ),
    "blocks": (
        blocks(
            {"n_heads_in_group": 4},
            {"no_op": True},
            {"replace_with_linear": True},
            {"n_heads_in_group": 32},
        ),
        [PLAIN, kernel(32, 1, 128)],
    ),
    "fields-without-effect": (
        LLAMA | {"attention_bias": True, "_attn_implementation": "sdpa", "new_window": 0, "n": 1},
        [PLAIN],
    ),
    "fp8-scheme": (declaring(kv_cache_scheme=FP8), [PLAIN, QUANTISED]),
    "fp8-algorithm": (declaring(kv_cache_quant_algo="FP8"), [PLAIN, QUANTISED]),
    "fp8-weights-only": (declaring(quant_method="fp8", kv_cache_scheme=None), [PLAIN]),
}


@pytest.mark.parametrize(("config", "names"), CONFIGS.values(), ids=CONFIGS)
def test_config_is_read_as_models_ship_it(tmp_path, config, names):
    assert paged_decodes(tmp_path, config) == names


def test_flags_describe_the_deployment(tmp_path):
    flags = ["--dtype=float16", "--kv-cache-dtype=fp8", "--page-size=64", "--tensor-parallel=16"]
    expected = "f16_h2_kv1_paged64_k128f8E4M3FN_scale_v128f8E4M3FN_scale"
    assert paged_decodes(tmp_path, LLAMA, *flags) == [expected]


def test_pages_of_16_and_64_by_default(tmp_path):
    each = [set(list_functions(tmp_path, LLAMA, f"--page-size={size}")) for size in (16, 64)]
    assert each[0] != each[1]
    assert sorted(list_functions(tmp_path, LLAMA)) == sorted(each[0] | each[1])


def test_flags_take_the_place_of_types_that_attnc_lacks(tmp_path):
    config = declaring(kv_cache_quant_algo="NVFP4") | {"torch_dtype": "float8_e4m3fn"}
    for cached, expected in (("fp8", QUANTISED), ("none", PLAIN)):
        flags = ["--dtype=bfloat16", f"--kv-cache-dtype={cached}"]
        assert paged_decodes(tmp_path, config, *flags) == [expected]


def test_quantisation_may_be_declared_beside_the_config(tmp_path):
    assert paged_decodes(tmp_path, LLAMA) == [PLAIN]
    beside = next(tmp_path.glob("*/config.json")).with_name("hf_quant_config.json")
    beside.write_text(json.dumps({"quantization": {"kv_cache_quant_algo": "FP8"}}))
    assert paged_decodes(tmp_path, LLAMA) == [PLAIN, QUANTISED]


@pytest.mark.parametrize(
    ("config", "flags", "message"),
    [
        (b"{", [], "config.json: it is not JSON"),
        (b"[" * 100, [], "it is nested more than 64 deep"),
        ({"hidden_size": 64}, [], "it has no 'num_attention_heads'"),
        (LLAMA | {"head_dim": "64"}, [], "'head_dim' must be a whole number"),
        (LLAMA | {"num_key_value_heads": 5}, [], "32 heads are no multiple of its 5 KV heads"),
        (LLAMA | {"torch_dtype": "int4"}, [], "'torch_dtype' must be float16, bfloat16 or float32"),
        (LLAMA | {"layer_types": ["sparse"]}, [], 'but is "sparse"'),
        (LLAMA | {"head_dim": 100}, [], "multiple of 8"),
        (LLAMA | {"head_dim": 1024}, [], "no kernel fits the sizes that follow from its"),
        (LLAMA | {"model_type": "bert"}, [], "'model_type' must be a causal decoder"),
        ({"model_type": "new", "text_config": SMALL}, [], 'but is "new"'),
        (
            {"compress_ratios": [0, 4], "text_config": LLAMA},
            [],
            "'compress_ratios' asks for sparse",
        ),
        (
            LLAMA | {"dual_chunk_attention_config": {"size": 1}},
            [],
            "how 'dual_chunk_attention_config' changes",
        ),
        (SMALL | {"window_size": 256}, [], "how 'window_size' changes"),
        (SMALL | {"attention_sink_bias": True}, [], "how 'attention_sink_bias' changes"),
        (SMALL | {"attn_config": {"prefix_lm": True}}, [], "how 'prefix_lm' changes"),
        (
            blocks({"n_heads_in_group": 4, "num_sink_tokens": 4}),
            [],
            "how 'num_sink_tokens' changes",
        ),
        (blocks({"n_heads_in_group": 5}), [], "'n_heads_in_group' must be a divisor"),
        (LLAMA | {"per_layer_config": {"last": {}}}, [], "'per_layer_config' must be keyed by"),
        (LLAMA | {"layer_types": ["attention"] * 4097}, [], "a list of 1 to 4096 layers"),
        (LLAMA | {"attention_sinks": [1, 0]}, [], "'attention_sinks' must be a number, true or"),
        (LLAMA | {"is_causal": False}, [], "'is_causal' must be true"),
        (LLAMA | {"is_encoder_decoder": True}, [], "'is_encoder_decoder' must be false"),
        (
            LLAMA | {"use_bidirectional_attention": "all"},
            [],
            "'use_bidirectional_attention' must be false",
        ),
        (LLAMA | {"position_embedding_type": "relative_key"}, [], "'position_embedding_type' must"),
        (declaring(kv_cache_scheme=FP8 | {"num_bits": 4}), [], "'kv_cache_scheme' must be FP8"),
        (LLAMA, ["--tensor-parallel=3"], "cannot be divided among 3 devices"),
        (LLAMA | {"head_dim": 96}, ["--kv-cache-dtype=nvfp4"], "a multiple of 64 columns, not 96"),
        (LLAMA, ["--kv-cache-dtype=mxfp8", "--dtype=float32"], "needs a model in float16 or"),
        (LLAMA | MLA, ["--dtype=float32"], "a latent cache needs a model in float16 or"),
        (LLAMA, ["--kv-cache-dtype=fp4"], "unknown --kv-cache-dtype 'fp4'"),
    ],
)
def test_bad_model_is_refused_with_its_cause(tmp_path, config, flags, message):
    check_refusal(tmp_path, config, flags, message)


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


def serve(stored, is_mla, options):
    """What a server and transformers call. Yields every result."""
    torch.manual_seed(0)
    kv_heads, size, v_size = (4, 48, 24) if is_mla else (2, 32, 32)
    q, k, v = (
        torch.randn(40, *s).half() for s in ((4, size), (kv_heads, size), (kv_heads, v_size))
    )
    starts, slots = ints(0, 20, 40), torch.cat([torch.arange(20), 32 + torch.arange(20)])
    paged = {"page_table": ints([0, 1], [2, 3]), "lengths": ints(20, 20), **options}
    if is_mla:
        pool, wide_q = torch.zeros(4, 16, 1, 80).to(stored), torch.randn(40, 4, 80).half()
        scale = torch.tensor(0.5) if stored.itemsize == 1 else None
        cache.write_mla(*torch.randn(40, 80).half().split(64, 1), pool, slots, scale=scale)
        paged |= {"k": pool, "v_head_size": 64, "k_scale": scale}
    else:
        pools, wide_q, scales = torch.zeros(2, 4, 16, 2, 32).to(stored), q, {}
        if stored == torch.int8:
            scales = {f"{name}_token_scales": torch.zeros(4, 16, 2) for name in "kv"}
        elif stored.itemsize == 1:
            scales = {"k_scale": torch.tensor(0.5), "v_scale": torch.tensor(2.0)}
        cache.write(k, v, *pools, slots, **scales)
        paged |= {"k": pools[0], "v": pools[1], **scales}

    ragged = {"q": q, "k": k, "v": v, "q_starts": starts, "k_starts": starts, **options}
    calls = [paged | {"q": wide_q[:2]}, paged | {"q": wide_q, "q_starts": starts}, ragged]
    if is_mla:
        calls += [ragged | {"lse": torch.empty(40, 4), "causal": on} for on in (True, False)]
    q, k, v = (tensor.unflatten(0, (2, 20)) for tensor in (q, k, v))
    for padding in (None, ints(3, 0)):
        batched = {"k": k, "v": v, "left_padding": padding, **options}
        calls += [batched | {"q": q}, batched | {"q": q[:, :1]}]
    return (attnc.attention(**{"causal": True} | call) for call in calls)


@pytest.mark.parametrize(
    ("fields", "cached", "stored", "options"),
    [
        ({}, "auto", torch.float16, {}),
        (
            {"model_type": "gpt_oss", "layer_types": ["sliding_attention"], "alibi": True},
            "fp8_e4m3",
            torch.float8_e4m3fn,
            {"window": (7, 0), "sinks": torch.ones(4), "alibi_slopes": torch.arange(4) / 8},
        ),
        (
            {"layer_types": ["chunked_attention"], "attn_logit_softcapping": 50.0},
            "int8",
            torch.int8,
            {"chunk": 8, "softcap": 2.0},
        ),
        (MLA, "fp8_e5m2", torch.float8_e5m2, {}),
    ],
    ids=["plain", "window-sinks-alibi-fp8", "chunk-softcap-int8", "mla"],
)
def test_bundle_serves_the_model_in_strict_mode(tmp_path, fields, cached, stored, options):
    result = compile_model(tmp_path, SMALL | fields, f"--kv-cache-dtype={cached}", "--page-size=16")
    assert result.returncode == 0, result.stderr
    names = list(attnc.load(tmp_path / "out"))
    assert result.stderr.splitlines() == [
        f"[{number}/{len(names)}] {name}" for number, name in enumerate(names, 1)
    ]
    with kernels.configure(strict=True, cache_dir=tmp_path), kernels.add_bundle(tmp_path / "out"):
        ahead = list(serve(stored, fields is MLA, options))
    # A variant is written alike for every layout, so the paged calls stand for the rest.
    compared = ahead[:2] if options else ahead
    assert all(map(same_bits, compared, serve(stored, fields is MLA, options)))


@pytest.mark.parametrize(
    ("cached", "fields"),
    [("nvfp4", {"head_dim": 64}), ("mxfp8", MLA | {"qk_rope_head_dim": 64})],
)
def test_bundle_serves_a_block_scaled_cache(tmp_path, cached, fields):
    result = compile_model(tmp_path, SMALL | fields, f"--kv-cache-dtype={cached}")
    assert result.returncode == 0, result.stderr
    is_mla = "kv_lora_rank" in fields
    kv_heads, size = (1, 128) if is_mla else (2, 64)
    record, scale = getattr(records, cached)(size), None if is_mla else 0.5
    q, rows = torch.randn(3, 4, size).half(), torch.randn(3, kv_heads, size).half()
    pool = torch.zeros(1, 16, kv_heads, record.size, dtype=torch.uint8)
    call = {"record": record, "page_table": ints([0]), "lengths": ints(3), "k_scale": scale}
    call |= {"v_head_size": 64} if is_mla else {"v": pool, "v_scale": scale}
    with kernels.configure(strict=True, cache_dir=tmp_path), kernels.add_bundle(tmp_path / "out"):
        cache.write_records(rows, pool, torch.arange(3), record, scale=scale)
        prompt = attnc.attention(q, pool, q_starts=ints(0, 3), causal=True, **call)
        last = attnc.attention(q[2:], pool, **call)
    # The first token sees only itself.
    want = rows[0, :, :64].repeat_interleave(4 // kv_heads, 0)
    assert (prompt[0] - want).norm() < 0.15 * want.norm()
    torch.testing.assert_close(last, prompt[2:], rtol=0, atol=4e-3)


@pytest.mark.parametrize(
    ("model_type", "fields"),
    [("llama", {}), ("granite_swa", {"layer_types": ["sliding_attention"], "sliding_window": 7})],
)
def test_transformers_generates_in_strict_mode(tmp_path, model_type, fields):
    sizes = {"vocab_size": 50, "hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 1}
    config = transformers.AutoConfig.for_model(model_type, **sizes, **SMALL, **fields)
    config.to_json_file(tmp_path / "config.json")
    saved = (tmp_path / "config.json").read_bytes()
    assert compile_model(tmp_path, saved, "--page-size=16").returncode == 0
    attnc.transformers.register()
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="attnc")
    prompts = torch.tensor([[0, 0, 5, 6, 7], [3, 4, 5, 6, 7]])
    options = {"min_new_tokens": 3, "max_new_tokens": 3, "pad_token_id": 0}
    with kernels.configure(strict=True, cache_dir=tmp_path), kernels.add_bundle(tmp_path / "out"):
        for batch in (prompts, prompts[1:]):
            tokens = model.eval().generate(batch, attention_mask=batch != 0, **options)
            assert tokens.shape == (len(batch), 8)
