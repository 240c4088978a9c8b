"""The backend under vLLM's own attention layer, against float64."""

import pickle
import subprocess
import sys
from importlib.metadata import entry_points

import pytest
import torch
from tokens import E4M3, Tokens, alibi, causal, deal, merge, softcap, window
from vllm.config import AttentionConfig, CacheConfig, VllmConfig, set_current_vllm_config
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention import Attention
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.attention.backend import AttentionCGSupport, CommonAttentionMetadata
from vllm.v1.attention.backends.registry import AttentionBackendEnum
from vllm.v1.attention.backends.utils import get_dcp_local_seq_lens
from vllm.v1.kv_cache_interface import AttentionSpec, compute_layer_kv_cache_shape_bytes

import attnc.vllm
from attnc._adapters.shards import Shard
from attnc.vllm._layer import Batch, Layer
from attnc.vllm.backend import AttncBackend

PADDING = 3


class Model:
    """One layer, with its cache and its builder."""

    def __init__(self, tokens, cache_dtype="auto", is_head_major=False, **options):
        self.tokens = tokens
        self.config = VllmConfig(
            attention_config=AttentionConfig(backend="ATTNC"),
            cache_config=CacheConfig(block_size=16, cache_dtype=cache_dtype),
        )
        with set_current_vllm_config(self.config), set_default_torch_dtype(tokens.dtype):
            self.layer = Attention(
                4, 64, tokens.scale, 2, cache_config=self.config.cache_config, prefix="0",
                head_size_v=tokens.v.shape[-1], **options,
            )  # fmt: skip
        backend, stored = self.layer.get_attn_backend(), self.layer.kv_cache_torch_dtype
        spec = AttentionSpec(
            block_size=16,
            num_kv_heads=2,
            head_size=64,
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
            q = t.q.new_zeros(sum(context), 4, 64)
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


@pytest.mark.parametrize("flags", [True, False, (0, 1, 0, 1, 1, 0)], ids=str)
def test_a_window_is_on_both_sides_unless_causal(flags):
    tokens, each = Tokens("cpu"), torch.tensor(flags).int().expand(6)
    out = Model(tokens, per_layer_sliding_window=4).run(flags if isinstance(flags, bool) else each)
    tokens.check(out, visible=lambda b, *at: window(3, 0 if each[b] else 3)(b, *at))


def test_sinks_that_are_loaded_later():
    tokens = Tokens("cpu")
    sinks = torch.nn.Parameter(torch.zeros(4, dtype=torch.bfloat16), requires_grad=False)
    model = Model(tokens, sinks=sinks)
    sinks.copy_(tokens.normal(4) + 2)
    tokens.check(model.run(), visible=causal, sinks=sinks)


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
