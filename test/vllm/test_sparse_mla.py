"""The sparse MLA backend under vLLM's own layer, and what it replaces or refuses."""

import pytest
import torch
import v32
from cuda_ops import FP8, decode_latent
from host import H100
from layers import STEP_TOKENS, Step, attend, building
from vllm.model_executor.layers import sparse_attn_indexer
from vllm.model_executor.layers.attention import MLAAttention
from vllm.model_executor.layers.linear import ColumnParallelLinear
from vllm.model_executor.warmup.jit_warmup import JitWarmupRegistry
from vllm.platforms.interface import DeviceCapability
from vllm.v1.attention.ops import common
from vllm.v1.attention.selector import AttentionSelectorConfig, get_attn_backend

import attnc
from attnc.vllm import _e4m3, _indexer
from attnc.vllm.sparse_mla import AttncSparseMLABackend
from harness.tolerance import check_rows

HEADS, TOPK, A100 = 4, 128, DeviceCapability(8, 0)
MODEL = v32.configure(layers=1, hidden=64, heads=HEADS, index_heads=8, topk=TOPK)


def make_layer(config, **options):
    """With these weights, a head's query and output are the first 128 latent columns."""
    expand = ColumnParallelLinear(512, HEADS * 256, bias=False)
    expand.weight.copy_(torch.eye(128, 512).repeat(2 * HEADS, 1))
    lists = torch.full((STEP_TOKENS, TOPK), -1, dtype=torch.int32)
    layer = MLAAttention(
        HEADS, 0.1, 128, 64, 128, None, 512, expand, cache_config=config.cache_config,
        prefix="layers.0", use_sparse=True, topk_indices_buffer=lists, **options,
    )  # fmt: skip
    layer.process_weights_after_loading()
    return layer, lists


@pytest.mark.parametrize("kv_cache_dtype", ["auto", "fp8", "fp8_ds_mla"])
@pytest.mark.parametrize(
    ("has_sinks", "sequences"),
    [(False, [(1, 300), (1, 1), (9, 200)]), (True, [(1, 300), (7, 7), (3, 40)])],
)
def test_listed_keys(tmp_path, kv_cache_dtype, has_sinks, sequences):
    """Without sinks, vLLM would give those short prompts to its dense path."""
    options = {"block_size": 64, "kv_cache_dtype": kv_cache_dtype}
    with building(tmp_path, MODEL, "ATTNC_MLA", **options) as config:
        sinks = torch.randn(HEADS, dtype=torch.float32) + 2 if has_sinks else None
        layer, lists = make_layer(config, **({"sinks": sinks} if has_sinks else {}))
        layer._k_scale_float = float(layer._k_scale.fill_(0.5))
        step = Step(config, ["layers.0"], sequences)
        own = step.caches["layers.0"]
        for row, position in zip(lists, step.positions, strict=False):
            chosen = torch.randperm(position + 1)[:TOPK]
            row[: len(chosen)] = chosen
        q, new = torch.randn(len(step.positions), HEADS, 192), torch.randn(300, 1, 576)
        latent, rotary = new[..., 0, :512], new[..., 512:]
        with step.running():
            for b, (queries, keys) in enumerate(sequences):
                slots, kind = own.find_slots(b, torch.arange(keys - queries)), kv_cache_dtype
                layer.impl.do_kv_cache_update(
                    latent, rotary, own.tensor, slots, kind, layer._k_scale
                )
            new = (latent[step.positions], rotary[step.positions])
            out = layer(q, *new, output_shape=(len(q), HEADS * 128)).unflatten(1, (HEADS, -1))

    decode = {"auto": torch.clone, "fp8": lambda rows: rows.view(FP8).double() / 2}
    for t, request in enumerate(step.requests):
        listed = lists[t][lists[t] >= 0]
        rows = own.tensor.flatten(0, 1)[own.find_slots(request, listed)]
        keys = decode.get(kv_cache_dtype, decode_latent)(rows)
        torch.testing.assert_close(
            keys[:, :512].float(), latent[listed].float(), rtol=2**-4, atol=2**-10
        )
        want = attend(q[t], torch.cat((keys[:, :128], keys[:, 512:]), 1), keys[:, :128], 0.1, sinks)
        check_rows(out[t], want, out.dtype, f"token {t}")


@pytest.mark.parametrize("name", ["ATTNC_MLA", "ATTNC_MLA_SPARSE"])
def test_either_name_serves_both_kinds_of_layer(tmp_path, name):
    with building(tmp_path, MODEL, name):
        names = [
            get_attn_backend(
                576, torch.bfloat16, "auto", use_mla=True, use_sparse=is_sparse
            ).get_name()
            for is_sparse in (False, True)
        ]
    assert names == ["ATTNC_MLA", "ATTNC_MLA_SPARSE"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"kv_cache_dtype": "nvfp4_ds_mla"}, "kv_cache_dtype"),
        ({"kv_cache_dtype": "fp8_ds_mla", "head_size": 320}, "512 latent"),
        ({"use_batch_invariant": True}, "batch invariant"),
        ({"use_non_causal": True}, "non-causal"),
        ({"has_sliding_window": True}, "sliding window"),
        ({"use_dcp": True}, "DCP"),
        ({"use_pcp": True}, "PCP"),
        ({"use_hisparse": True}, "HiSparse"),
    ],
)
def test_what_is_missing_is_refused(change, cause):
    usual = AttentionSelectorConfig(576, torch.bfloat16, "auto", 64, use_mla=True, use_sparse=True)
    validate = AttncSparseMLABackend.validate_configuration
    assert not validate(device_capability=A100, **usual._asdict())
    (reason,) = validate(device_capability=H100, **usual._asdict() | change)
    assert cause in reason


def test_nothing_gives_triton_e4m3_on_sm_80(tmp_path):
    with building(tmp_path, MODEL, "ATTNC_MLA", A100) as config:
        make_layer(config)
        registry = JitWarmupRegistry(config)
        with registry.activate():
            common._PACK_SEQ_TRITON_KERNEL.register_warmup(dtype=FP8, pad_value=-torch.inf)
    assert [*registry._registrations.values()] == [[((), {"dtype": torch.uint8, "pad_value": 0})]]
    assert sparse_attn_indexer.fused_indexer_q_rope_quant is _e4m3.fused_indexer_q_rope_quant
    q = torch.randn(3, 2, 128).to(FP8)
    packed = sparse_attn_indexer.pack_seq_triton(q, torch.tensor([1, 2]))
    # The usual padding is -inf, which e4m3 lacks.
    assert packed.float().equal(
        torch.stack((q.float()[:2] * torch.tensor([1, 0])[:, None, None], q.float()[1:]))
    )


def test_other_uses_of_e4m3_are_named(tmp_path, monkeypatch):
    with building(tmp_path, MODEL, "ATTNC_MLA", A100) as config:
        config.model_config.hf_text_config.model_type = "mistral_large_4"
        config.model_config.hf_text_config.indexer_ssmax_scaling = True
        with pytest.raises(attnc.DeviceError, match="VLLM_ML4_FUSIONS"):
            _indexer.prepare(config)
        monkeypatch.setenv("VLLM_ML4_FUSIONS", "ssmax,indexer_k")
        _indexer.prepare(config)
        config.model_config._architecture = "KimiK31ForConditionalGeneration"
        with pytest.raises(attnc.DeviceError, match=r"KimiK31.*8\.9"):
            _indexer.prepare(config)
