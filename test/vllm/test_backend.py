"""The backend under vLLM's own attention layer, against float64."""

import pickle
import subprocess
import sys
from importlib.metadata import entry_points
from types import SimpleNamespace

import pytest
import torch
from host import H100
from tokens import E4M3, Tokens, alibi, causal, deal, merge, softcap, window
from vllm.config import AttentionConfig, CacheConfig, VllmConfig, set_current_vllm_config
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention import Attention
from vllm.model_executor.layers.quantization.utils.nvfp4_emulation_utils import break_fp4_bytes
from vllm.model_executor.models.config import MODELS_CONFIG_MAP
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.attention.backend import AttentionCGSupport, CommonAttentionMetadata
from vllm.v1.attention.backends.flashinfer import NVFP4AttentionSpec
from vllm.v1.attention.backends.registry import AttentionBackendEnum
from vllm.v1.attention.backends.utils import get_dcp_local_seq_lens
from vllm.v1.attention.selector import AttentionSelectorConfig
from vllm.v1.kv_cache_interface import AttentionSpec, compute_layer_kv_cache_shape_bytes

import attnc.vllm
from attnc._adapters.shards import Shard
from attnc._attention.binder import is_head_size
from attnc._launch.operands import identify
from attnc.vllm._batch import Batch
from attnc.vllm._layer import Layer
from attnc.vllm.backend import AttncBackend

PADDING = 3


class Model:
    """One layer, with its cache and its builder."""

    def __init__(self, tokens, cache_dtype="auto", is_head_major=False, **options):
        self.tokens, size = tokens, tokens.q.shape[-1]
        self.common = {}
        self.config = VllmConfig(
            attention_config=AttentionConfig(backend="ATTNC"),
            cache_config=CacheConfig(block_size=16, cache_dtype=cache_dtype),
        )
        with set_current_vllm_config(self.config), set_default_torch_dtype(tokens.dtype):
            self.layer = Attention(
                4, size, tokens.scale, 2, cache_config=self.config.cache_config, prefix="0",
                head_size_v=tokens.v.shape[-1], **options,
            )  # fmt: skip
        backend = self.layer.get_attn_backend()
        stored = tokens.dtype if cache_dtype == "auto" else self.layer.kv_cache_torch_dtype
        spec = AttentionSpec(
            block_size=16,
            num_kv_heads=2,
            head_size=size,
            head_size_v=tokens.v.shape[-1],
            dtype=stored,
            kv_quant_mode=self.layer.impl.kv_quant_mode,
        )
        spec = backend.customize_spec(spec)
        self.builder = backend.get_builder_cls()(spec, ["0"], self.config, torch.device("cpu"))
        shape = compute_layer_kv_cache_shape_bytes(spec, tokens.pages)
        cache = torch.full(shape, 0xFF, dtype=torch.uint8)
        if not is_head_major:
            cache = cache.transpose(1, 2).contiguous().transpose(1, 2)
        self.layer.kv_cache = cache.view(stored)

    def step(self, q, k, v, counts, lengths, slots, is_causal):
        """Pads as vLLM does for a graph: with tokens that have no slot, and an empty request."""
        starts = torch.tensor([0, *counts, 0]).cumsum(0).int()
        common = CommonAttentionMetadata(
            query_start_loc=starts,
            query_start_loc_cpu=starts,
            seq_lens=torch.tensor([*lengths, 0]).int(),
            num_reqs=len(counts) + 1,
            num_actual_tokens=len(q) + PADDING,
            max_query_len=max(counts),
            max_seq_len=max(lengths),
            block_table_tensor=torch.nn.functional.pad(self.tokens.table, (0, 0, 0, 1)),
            slot_mapping=torch.nn.functional.pad(slots, (0, PADDING), value=-1),
            causal=is_causal,
            seq_lens_cpu_upper_bound=torch.tensor([*lengths, 0]).int(),
            **self.common,
        )
        metadata, rows = self.builder.build(0, common), [t.flatten(1) for t in (q, k, v)]
        fused = torch.nn.functional.pad(torch.cat(rows, 1), (0, 0, 0, PADDING), value=torch.nan)
        with set_forward_context(
            {"0": metadata}, self.config, slot_mapping={"0": common.slot_mapping}
        ):
            out = self.layer(*fused.split([t.shape[1] for t in rows], 1))
        return out[: len(q)].unflatten(1, (4, -1))

    def run(self, is_causal=True):
        """One step caches the context, and the next has the queries."""
        t = self.tokens
        queries, keys = zip(*t.sequences, strict=True)
        context = [k - q for q, k in t.sequences]
        new = torch.tensor([i >= k - q for q, k in t.sequences for i in range(k)])
        if any(context):
            q = t.q.new_zeros(sum(context), *t.q.shape[1:])
            self.step(q, t.k[~new], t.v[~new], context, context, t.slots[~new], True)
        return self.step(t.q, t.k[new], t.v[new], queries, keys, t.slots[new], is_causal)


def test_the_plugin_is_discovered():
    assert entry_points(group="vllm.general_plugins")["attnc"].load() is attnc.vllm.register
    attnc.vllm.register()
    assert AttentionBackendEnum["ATTNC"].get_class() is AttncBackend
    assert AttentionBackendEnum["ATTNC_MLA"].get_class().is_mla()
    model = Model(Tokens("cpu"))
    assert model.layer.backend is AttentionBackendEnum["ATTNC"]
    assert model.builder.get_cudagraph_support(model.config, None) == AttentionCGSupport.ALWAYS


def test_a_new_process_unpickles_the_choice_before_it_loads_plugins():
    config = AttentionConfig(backend="ATTNC_MLA", mla_prefill_backend="ATTNC")
    code = (
        "import pickle, sys; config = pickle.load(sys.stdin.buffer);"
        "print(config.backend.name, config.mla_prefill_backend.name)"
    )
    output = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(config))
    assert output.split()[-2:] == [b"ATTNC_MLA", b"ATTNC"]


@pytest.mark.parametrize("is_head_major", [False, True])
@pytest.mark.parametrize("v_size", [64, 32])
def test_a_mixed_batch(is_head_major, v_size):
    tokens = Tokens("cpu", v_size=v_size)
    tokens.check(Model(tokens, is_head_major=is_head_major).run(), visible=causal)


@pytest.mark.parametrize("requests", [18, 300])
def test_decodes_share_a_prefix(requests, monkeypatch):
    shared = 2048 if requests == 18 else 256
    tokens = Tokens("cpu", [(1, shared + 5)] * requests)
    for rows in (tokens.k, tokens.v):
        rows.unflatten(0, (requests, -1))[1:, :shared] = rows[:shared]
    tokens.table[1:, : shared // 16] = tokens.table[0, : shared // 16]
    slots = tokens.slots.view(requests, -1)
    model, plans = Model(tokens), []
    keys, values = model.layer.kv_cache.transpose(1, 2).tensor_split((64,), -1)
    slots[1:, :shared] = -1
    attnc.cache.write(tokens.k, tokens.v, keys, values, slots.flatten())

    apply = model.builder.planner.apply
    monkeypatch.setattr(
        model.builder.planner, "apply", lambda b: plans.append(apply(b)) or plans[0]
    )
    k, v = (rows.unflatten(0, (requests, -1))[:, -1] for rows in (tokens.k, tokens.v))
    counts, lengths = zip(*tokens.sequences, strict=True)
    tokens.check(model.step(tokens.q, k, v, counts, lengths, slots[:, -1], True), visible=causal)
    assert plans[0].prefixes[:, 0].tolist() == [shared] * requests + [0]


def test_a_strict_run_does_without_the_kernels_for_prefixes(monkeypatch):
    def find(name, *rest, find=attnc.kernels._find):
        if "prefixes" in name:
            raise attnc.NoKernelError(name)
        return find(name, *rest)

    monkeypatch.setattr(attnc.kernels, "_find", find)
    tokens = Tokens("cpu")
    with attnc.kernels.configure():
        tokens.check(Model(tokens).run(), visible=causal)


@pytest.mark.parametrize("flags", [True, False, (0, 1, 0, 1, 1, 0)], ids=str)
def test_a_window_is_on_both_sides_unless_causal(flags):
    tokens, each = Tokens("cpu"), torch.tensor(flags).int().expand(6)
    out = Model(tokens, per_layer_sliding_window=4).run(flags if isinstance(flags, bool) else each)
    tokens.check(out, visible=lambda b, *at: window(3, 0 if each[b] else 3)(b, *at))


def test_sinks_that_are_loaded_later():
    tokens = Tokens("cpu")
    sinks = torch.nn.Parameter(torch.zeros(4, dtype=torch.bfloat16), requires_grad=False)
    model = Model(tokens, sinks=sinks)
    for _ in range(2):
        sinks.data.copy_(tokens.normal(4) + 2)
        tokens.check(model.run(), visible=causal, sinks=sinks)
    # This is the type that kernels read, so no call casts them.
    assert model.layer.impl.calls.sinks.dtype == torch.float32


def test_sinks_that_are_a_view_stay_one():
    tokens, weights = Tokens("cpu"), torch.zeros(8, dtype=torch.bfloat16)
    model = Model(tokens, sinks=weights[4:])
    weights.copy_(tokens.normal(8) + 2)
    tokens.check(model.run(), visible=causal, sinks=weights[4:])


@pytest.mark.parametrize(
    ("options", "sees_image"),
    [
        ({}, lambda distance: True),
        ({"per_layer_sliding_window": 6}, lambda distance: True),
        (
            {"per_layer_sliding_window": 6, "mm_prefix_clamp_sliding_window": True},
            lambda distance: distance < 6,
        ),
        ({"use_mm_prefix": False}, lambda distance: False),
    ],
    ids=["Gemma 3 global", "Gemma 3 local", "Gemma 4 local", "Gemma 4 global"],
)
def test_an_image(options, sees_image):
    tokens = Tokens("cpu", [(1, 40), (30, 37), (0, 3), (9, 9)])
    model, left = Model(tokens, **options), options.get("per_layer_sliding_window", 99) - 1
    model.common["mm_req_doc_ranges"] = {0: [(10, 25)], 1: [(10, 25)], 2: [], 3: []}

    def visible(b, h, qpos, kpos):
        together = (torch.minimum(qpos, kpos) >= 10) & (torch.maximum(qpos, kpos) <= 25)
        return window(left, 0)(b, h, qpos, kpos) | (together & sees_image(qpos - kpos))

    tokens.check(model.run(), visible=visible)


def test_chunks_with_a_lookback():
    tokens = Tokens("cpu")
    out = Model(tokens, per_layer_sliding_window=16, chunk_lookback=1).run()
    tokens.check(out, visible=lambda b, h, i, j: (j <= i) & (i // 8 - j // 8 <= 1))


def test_other_backends_still_get_no_chunks():
    config = VllmConfig(attention_config=AttentionConfig(backend="FLEX_ATTENTION"))
    with (
        set_current_vllm_config(config),
        pytest.raises(AssertionError, match="requires the Triton"),
    ):
        Attention(4, 64, 1.0, per_layer_sliding_window=16, chunk_lookback=1)


@pytest.mark.parametrize("name", ["ATTNC", "ATTNC_MLA"])
def test_unlimited_ocr_admits_the_backend(name):
    config = VllmConfig(attention_config=AttentionConfig(backend=name))
    vars(config)["model_config"] = SimpleNamespace(hf_text_config=None)
    verify = MODELS_CONFIG_MAP["UnlimitedOCRForCausalLM"].verify_and_update_config
    if name == "ATTNC":
        verify(config)
        assert not config.cache_config.enable_prefix_caching
    else:
        with pytest.raises(ValueError, match="unsupported attention backend"):
            verify(config)
    assert config.attention_config.backend is AttentionBackendEnum[name]


def test_head_sizes_are_those_of_the_compiler():
    for size in range(1, 650):
        assert AttncBackend.supports_head_size(size) == is_head_size(size)
        assert AttncBackend.supports_head_size_v(64, size) == is_head_size(size)


@pytest.mark.parametrize("size", [8, 72, 512, 576])
def test_a_head_size_in_float32(size):
    tokens = Tokens("cpu", size=size, dtype=torch.float32)
    tokens.check(Model(tokens).run(), visible=causal)


@pytest.mark.parametrize(
    ("uses", "cause"),
    [(("mm_prefix", "batch_invariant"), "not batch invariant"), (("rswa", "dcp"), "reference")],
)
def test_combinations_that_are_refused_at_start_up(uses, cause):
    def get_reasons(*names):
        wanted = {f"use_{name}": True for name in names}
        config = AttentionSelectorConfig(64, torch.float16, "auto", 16, **wanted)
        return AttncBackend.validate_configuration(device_capability=H100, **config._asdict())

    assert not any(map(get_reasons, uses))
    assert [cause in reason for reason in get_reasons(*uses)] == [True]


def test_softcap_and_alibi():
    tokens, slopes = Tokens("cpu"), [0.5, 0.25, 0.125, 0.0625]
    out = Model(tokens, alibi_slopes=slopes, logits_soft_cap=2.0).run()
    bias = alibi(torch.tensor(slopes).expand(5, 4))
    tokens.check(out, visible=causal, score=lambda s, *place: bias(softcap(2.0)(s), *place))


@pytest.mark.parametrize(
    ("name", "dtype", "scales"),
    [("fp8", E4M3, [0.25]), ("fp8_e5m2", torch.float8_e5m2, [0.25]), ("fp8", E4M3, [0.25, 0.0625])],
)
def test_an_fp8_cache(name, dtype, scales):
    tokens, scale = Tokens("cpu"), torch.tensor(scales)
    model = Model(tokens, name)
    model.layer._k_scale, model.layer._v_scale = scale.squeeze(), scale.squeeze() * 2
    out = model.run()
    tokens.quantise("k", scale[:, None], dtype)
    tokens.quantise("v", scale[:, None] * 2, dtype)
    tokens.check(out, visible=causal)


@pytest.mark.parametrize(
    ("name", "most"), [("int8_per_token_head", 127), ("fp8_per_token_head", 448)]
)
def test_a_scale_for_each_token(name, most):
    tokens = Tokens("cpu")
    # These values are exact in both types, at a scale that differs from head to head.
    for rows in (tokens.k, tokens.v):
        rows.copy_((rows * 32).round().clamp(-112, 112).to(E4M3).half())
        rows[..., 0] = most
        rows *= 2.0 ** -torch.randint(5, 9, (len(rows), 2, 1))
    tokens.check(Model(tokens, name).run(), visible=causal)


@pytest.mark.parametrize("is_head_major", [False, True])
def test_nvfp4_pages_are_those_of_vllms_own_backend(is_head_major):
    tokens, sinks = Tokens("cpu"), torch.randn(4)
    model = Model(tokens, "nvfp4", is_head_major, sinks=sinks)
    model.layer._k_scale.fill_(0.02)
    model.layer._v_scale.fill_(0.5)
    out, pages = model.run(), model.layer.kv_cache

    sizes = {"block_size": 16, "num_kv_heads": 2, "head_size": 64, "dtype": torch.uint8}
    parts = NVFP4AttentionSpec(**sizes).split(pages)
    own = model.builder.kv_cache_spec.split(pages)
    assert list(map(identify, own.values())) == [identify(parts[name]) for name in own]
    for name, scale in (("k", 0.02), ("v", 0.5)):
        codes, factors = (
            parts[f"{name}_{part}"].transpose(1, 2).flatten(0, 1)[tokens.slots]
            for part in ("data", "scale")
        )
        stored = break_fp4_bytes(codes.flatten(0, 1), torch.float64).view(-1, 2, 4, 16)
        stored = (stored * factors.view(E4M3).double()[..., None] * scale).flatten(2)
        assert (stored - getattr(tokens, name)).norm() < 0.13 * stored.norm()
        setattr(tokens, name, stored)
    tokens.check(out, visible=causal, sinks=sinks)


def test_nvfp4_refuses_other_heads_at_start_up():
    with pytest.raises(ValueError, match="head size is a multiple of 64"):
        Model(Tokens("cpu", size=96), "nvfp4")
    with pytest.raises(ValueError, match="'head_size_v': expected the keys' 128"):
        Model(Tokens("cpu", size=128, v_size=64), "nvfp4")


def test_an_encoder():
    tokens = Tokens("cpu", [(20, 20), (1, 1), (9, 9)])
    model = Model(tokens, attn_type="encoder_only", per_layer_sliding_window=5)
    model.layer.kv_cache = torch.tensor([])
    tokens.check(model.run(False), visible=window(4, 4))


@pytest.mark.parametrize("interleave", [1, 4])
def test_shards_have_vllms_lengths_and_merge_to_the_whole(interleave):
    tokens, results = Tokens("cpu", dtype=torch.float32), []
    for rank in range(3):
        k, v, lengths = deal(tokens, rank, 3, interleave)
        assert torch.equal(lengths, get_dcp_local_seq_lens(tokens.lengths, 3, rank, interleave))
        shard = Shard(rank, 3, interleave, tokens.lengths)
        batch = Batch(tokens.q_starts, lengths, tokens.table, None, tokens.max_q, True, shard)
        cache, lse = torch.cat([k, v], -1).transpose(1, 2), tokens.nans(22, 4)
        results.append((Layer(64, tokens.scale).attend(None, tokens.q, cache, batch, lse=lse), lse))
    tokens.check(*merge(results), visible=causal)


def test_the_profiling_run_gives_zeros():
    model, x = Model(Tokens("cpu")), torch.ones(5, 128, dtype=torch.float16)
    with set_forward_context(None, model.config):
        assert not model.layer(x.repeat(1, 2), x, x).any()


def test_what_is_not_supported_is_refused_when_the_layer_is_made():
    with pytest.raises(ValueError, match="kv_cache_dtype not supported"):
        Model(Tokens("cpu"), "int4_per_token_head")
    with pytest.raises(ValueError, match="use_alibi_sqrt is not supported"):
        Model(Tokens("cpu"), use_alibi_sqrt=True)
