"""`attnc.vllm_flash_attn` and `attnc.flash_mla`."""

import math

import pytest
import torch
from tokens import E4M3, Tokens, alibi, causal, deal, latent_tokens, merge, softcap, window

import attnc
from attnc import flash_mla
from attnc import vllm_flash_attn as fa
from attnc._adapters.qv import join_columns

pytestmark = pytest.mark.devices("cpu", "cuda")


def varlen(tokens, q=None, k=None, v=None, **options):
    """Over a paged cache, unless the options give another."""
    if "cu_seqlens_k" not in options:
        options = {"seqused_k": tokens.lengths, "block_table": tokens.table} | options
    return fa.flash_attn_varlen_func(
        tokens.q if q is None else q,
        tokens.paged(tokens.k) if k is None else k,
        tokens.paged(tokens.v) if v is None else v,
        tokens.max_q,
        tokens.q_starts,
        tokens.max_k,
        **options,
    )


def test_the_call_of_vllms_backend(backend):
    tokens = Tokens(backend.memory)
    metadata = fa.get_scheduler_metadata(5, 9, 70, 4, 2, 64, tokens.lengths, page_size=16)
    out = tokens.nans(*tokens.q.shape)
    # vLLM passes its scales also when the cache is not quantised.
    unused = torch.full((), 3.0, device=tokens.device).expand(5, 2)
    result = varlen(
        tokens,
        out=out,
        causal=True,
        window_size=[11, 0],
        softcap=2.0,
        scheduler_metadata=metadata,
        fa_version=3,
        q_descale=unused,
        k_descale=unused,
        v_descale=unused,
    )
    assert result is out
    tokens.check(out, visible=window(11, 0), score=softcap(2.0))


@pytest.mark.parametrize(("fa_version", "empty"), [(2, math.inf), (3, -math.inf)])
def test_each_version_keeps_its_lse(backend, fa_version, empty):
    tokens = Tokens(backend.memory, [(7, 4), (2, 0), (3, 30)])
    out, lse = varlen(
        tokens,
        k=tokens.k,
        v=tokens.v,
        cu_seqlens_k=tokens.k_starts,
        causal=True,
        return_softmax_lse=True,
        fa_version=fa_version,
    )
    assert lse.is_contiguous()
    tokens.check(out, lse.T, empty, visible=causal)


def test_ragged_keys_of_which_only_some_are_used(backend):
    tokens = Tokens(backend.memory)
    k, v = (tokens.batched(rows).flatten(0, 1) for rows in (tokens.k, tokens.v))
    starts = tokens.ints(range(0, len(k) + 1, 96))
    tokens.check(varlen(tokens, k=k, v=v, cu_seqlens_k=starts, seqused_k=tokens.lengths))


def test_sinks_alibi_and_causality_for_each_sequence(backend):
    tokens = Tokens(backend.memory)
    sinks, slopes = (tokens.normal(4) + 2).bfloat16(), tokens.normal(5, 4).abs() / 8
    flags = tokens.ints([1, 0, 0, 1, 1])
    out, lse = varlen(
        tokens, s_aux=sinks, alibi_slopes=slopes, dynamic_causal=flags, return_softmax_lse=True
    )
    tokens.check(
        out,
        lse.T,
        visible=lambda b, h, qpos, kpos: (kpos <= qpos) | (flags[b] == 0),
        score=alibi(slopes),
        sinks=sinks,
    )


@pytest.mark.parametrize("query_type", [torch.bfloat16, E4M3], ids=str)
def test_fp8_cache(backend, query_type):
    tokens = Tokens(backend.memory, dtype=torch.bfloat16)
    scales = torch.tensor([[0.5, 0.125], [0.25, 0.0625], [0.75, 0.375]], device=tokens.device)
    q = tokens.q
    if query_type == E4M3:
        q = tokens.quantise("q", scales[0].repeat_interleave(2)[:, None])
    k, v = (tokens.paged(tokens.quantise(n, scales[i, :, None])) for i, n in ((1, "k"), (2, "v")))
    descales = {f"{n}_descale": scale.expand(5, 2) for n, scale in zip("qkv", scales, strict=True)}
    out = varlen(tokens, q, k, v, causal=True, **descales)
    assert out.dtype == torch.bfloat16
    tokens.check(out, visible=causal)


def mla(tokens, cache, **options):
    q_v, q = tokens.q[..., :512].contiguous(), tokens.q[..., 512:].contiguous()
    options |= {"q_v": q_v, "softmax_scale": tokens.scale, "causal": True, "fa_version": 3}
    return varlen(tokens, q, cache[..., 512:], cache[..., :512], **options)


def test_mla_through_two_views_of_one_cache(backend):
    tokens = latent_tokens(backend.memory, [(2, 37), (1, 70)])
    out, lse = mla(tokens, tokens.paged(tokens.k), return_softmax_lse=True)
    tokens.check(out, lse.T, visible=causal)


def test_mla_on_an_fp8_cache(backend):
    tokens = latent_tokens(backend.memory, [(2, 37), (1, 70)])
    cache = tokens.paged(tokens.quantise("k", 0.25))
    tokens.v = tokens.k[..., :512]
    scale = torch.tensor(0.25, device=tokens.device)
    out = mla(tokens, cache, k_descale=scale.expand(2, 1), v_descale=scale.expand(2, 1))
    tokens.check(out, visible=causal)
    with pytest.raises(attnc.ArgumentError, match="'v_descale': expected the same tensor"):
        mla(tokens, cache, k_descale=scale, v_descale=scale * 2)


def test_torch_compile_keeps_a_scale_that_is_a_number(backend):
    tokens = latent_tokens(backend.memory, [(2, 37), (1, 70)])
    cache = tokens.paged(tokens.quantise("k", 0.25))
    tokens.v = tokens.k[..., :512]
    compiled = torch.compile(mla, fullgraph=True, backend="aot_eager")
    tokens.check(compiled(tokens, cache, k_descale=0.25, v_descale=0.25), visible=causal)


def test_torch_compile_neither_breaks_the_graph_nor_copies_the_cache(backend):
    tokens, graphs = latent_tokens(backend.memory, [(2, 37), (1, 70)]), []

    def record(graph, inputs):
        graphs.append(graph.code)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    compiled = torch.compile(mla, fullgraph=True, backend=record)
    out, lse = compiled(tokens, tokens.paged(tokens.k), return_softmax_lse=True)
    tokens.check(out, lse.T, visible=causal)
    assert "cat" not in graphs[0]


def test_only_adjacent_views_are_joined_without_a_copy(backend):
    with torch.inference_mode():
        cache = torch.randn(3, 16, 1, 48, device=backend.memory)
        first, second = cache[..., :32], cache[..., 32:]
        assert join_columns(first, second).data_ptr() == cache.data_ptr()
        for a, b in [(first, second), (second, first), (first, (cache + 1)[..., 32:])]:
            assert torch.equal(join_columns(a, b), torch.cat((a, b), -1))


@pytest.mark.parametrize("hint", [1, 4])
def test_shards_of_context_parallelism_merge_to_the_whole(backend, hint):
    tokens = Tokens(backend.memory, [(3, 37), (1, 1), (4, 4)], dtype=torch.float32)
    # A hint that is too small must not turn the mask off.
    tokens.max_q = torch.tensor(1)
    results = []
    for rank in range(2):
        k, v, lengths = deal(tokens, rank, 2)
        shard = {"cp_world_size": 2, "cp_rank": rank, "cp_tot_seqused_k": tokens.lengths}
        options = {"causal": True, "return_softmax_lse": True, "fa_version": 3}
        tokens.max_q = hint
        out, lse = varlen(tokens, k=k, v=v, seqused_k=lengths, **shard, **options)
        results.append((out, lse.T))
    tokens.check(*merge(results), visible=causal)


def test_one_split_gives_the_same_bits_in_any_batch(backend):
    tokens = Tokens(backend.memory, [(1, 3000), (40, 40), (1, 9)])
    k, v = tokens.paged(tokens.k), tokens.paged(tokens.v)
    together = varlen(tokens, k=k, v=v, causal=True, num_splits=1)
    alone = fa.flash_attn_varlen_func(
        tokens.q[:1], k, v, 1, tokens.q_starts[:2], 3000,
        seqused_k=tokens.lengths[:1], block_table=tokens.table[:1], causal=True, num_splits=1,
    )  # fmt: skip
    tokens.check(together, visible=causal)
    assert torch.equal(alone, together[:1])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("dropout_p", 0.1),
        ("return_attn_probs", True),
        ("mask_mod", causal),
        ("aux_tensors", [torch.zeros(1)]),
        ("output_scale", torch.zeros(())),
        ("gather_kv_indices", torch.zeros(1, 128)),
        ("fa_version", 5),
        ("cp_world_size", 2),
    ],
)
def test_what_is_not_supported_raises(backend, name, value):
    with pytest.raises(attnc.ArgumentError, match=f"'{name}'"):
        varlen(Tokens(backend.memory), **{name: value})


@pytest.mark.parametrize("queries", [1, 2])
def test_flash_mla(backend, queries):
    tokens = latent_tokens(backend.memory, [(queries, 37), (queries, 0), (queries, 70)])
    metadata, splits = flash_mla.get_mla_metadata(tokens.lengths, queries * 16, 1)
    q, cache = tokens.q.view(3, queries, 16, 576), tokens.paged(tokens.k)
    arguments = (q, cache, tokens.table, tokens.lengths, 512, metadata, splits)
    out, lse = flash_mla.flash_mla_with_kvcache(*arguments, causal=True)
    assert (out.shape, lse.shape) == ((3, queries, 16, 512), (3, 16, queries))
    tokens.check(out, lse.mT.flatten(0, 1), math.inf, visible=causal)
    with pytest.raises(attnc.ArgumentError, match=r"'topk_length' is not supported: .* 'indices'"):
        flash_mla.flash_mla_with_kvcache(*arguments, topk_length=tokens.lengths)
