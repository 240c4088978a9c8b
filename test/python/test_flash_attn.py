"""`attnc.flash_attn`."""

import math

import pytest
import torch
from tokens import E4M3, Tokens, alibi, causal, softcap, window

import attnc
from attnc.flash_attn import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache

pytestmark = pytest.mark.devices("cpu", "cuda")


def dense(tokens, *rows):
    return [t.unflatten(0, (len(tokens.sequences), -1)) for t in rows]


def varlen(tokens, k, v, **options):
    starts = (tokens.q_starts, tokens.k_starts)
    return flash_attn_varlen_func(tokens.q, k, v, *starts, tokens.max_q, tokens.max_k, **options)


def test_positional_arguments_are_in_fa2s_order(backend):
    tokens = Tokens(backend.memory, [(20, 33)] * 2)
    tokens.scale, slopes = 0.2, tokens.normal(4).abs() / 8
    q, k, v = dense(tokens, tokens.q, tokens.k, tokens.v)
    out = flash_attn_func(q, k, v, 0.0, 0.2, False, torch.tensor([6, 2]), 3.0, slopes)
    assert out.shape == q.shape
    tokens.check(
        out,
        visible=window(6, 2),
        score=lambda s, *place: alibi(slopes.expand(2, 4))(softcap(3.0)(s), *place),
    )


def test_a_query_that_sees_no_key_has_an_lse_of_plus_infinity(backend):
    tokens = Tokens(backend.memory, [(20, 13)] * 2)
    q, k, v = dense(tokens, tokens.q, tokens.k, tokens.v)
    out, lse, _ = flash_attn_func(q, k, v, causal=True, return_attn_probs=True)
    assert lse.shape == (2, 4, 20)
    tokens.check(out, lse.mT.flatten(0, 1), math.inf, visible=causal)


def test_fp8_and_chunks(backend):
    tokens = Tokens(backend.memory, [(20, 33)] * 2, dtype=torch.bfloat16)
    scales = {"q": 0.5, "k": 0.25, "v": 0.125}
    q, k, v = dense(tokens, *(tokens.quantise(name, scale) for name, scale in scales.items()))
    descales = {f"{n}_descale": torch.full((2, 2), s, device=q.device) for n, s in scales.items()}
    out = flash_attn_func(q, k, v, attention_chunk=8, pack_gqa=True, sm_margin=4, **descales)
    tokens.check(out, visible=lambda b, h, qpos, kpos: qpos // 8 == kpos // 8)


def test_qv_with_separate_keys_and_values(backend):
    tokens = Tokens(backend.memory, [(3, 33)] * 2, size=96)
    tokens.v = tokens.k[..., :64]
    (qv, q), (v, k) = (t.split(64, -1) for t in dense(tokens, tokens.q, tokens.k))
    tokens.check(flash_attn_func(q, k.contiguous(), v.contiguous(), qv=qv.contiguous()))


@pytest.mark.parametrize("is_paged", [False, True])
def test_varlen(backend, is_paged):
    tokens = Tokens(backend.memory)
    k, v = (tokens.paged(rows) if is_paged else rows for rows in (tokens.k, tokens.v))
    table = tokens.table if is_paged else None
    out, lse, _ = varlen(tokens, k, v, causal=True, block_table=table, return_attn_probs=True)
    tokens.check(out, lse.T, visible=causal)


def test_varlen_with_unused_queries_and_keys(backend):
    tokens = Tokens(backend.memory, [(5, 37), (1, 70), (9, 9)])
    slopes = tokens.normal(3, 4).abs() / 8
    k, v = (tokens.batched(rows).flatten(0, 1) for rows in (tokens.k, tokens.v))
    used = tokens.ints([*range(5), 10, *range(20, 29)])
    q = tokens.normal(30, 4, 64).half().index_put((used,), tokens.q)
    out = flash_attn_varlen_func(
        q, k, v, tokens.ints([0, 10, 20, 30]), tokens.ints([0, 96, 192, 288]), 10, 96,
        causal=True, alibi_slopes=slopes,
        seqused_q=tokens.q_starts.diff(), seqused_k=tokens.lengths,
    )  # fmt: skip
    tokens.check(out[used], visible=causal, score=alibi(slopes))


def test_kvcache_with_rows_and_left_padding(backend):
    tokens, left = Tokens(backend.memory, [(1, 37), (1, 1), (1, 70)]), [3, 0, 21]
    k, v = (tokens.batched(rows, left).flip(0) for rows in (tokens.k, tokens.v))
    out, lse = flash_attn_with_kvcache(
        tokens.q[:, None],
        k,
        v,
        cache_seqlens=tokens.lengths + tokens.ints(left),
        cache_batch_idx=tokens.ints([2, 1, 0]),
        cache_leftpad=tokens.ints(left),
        return_softmax_lse=True,
    )
    tokens.check(out, lse[..., 0])


@pytest.mark.parametrize("cache_seqlens", [None, 32])
def test_kvcache_with_one_length(backend, cache_seqlens):
    tokens = Tokens(backend.memory, [(1, 32)] * 2)
    k, v = tokens.paged(tokens.k), tokens.paged(tokens.v)
    out = flash_attn_with_kvcache(
        tokens.q[:, None], k, v, cache_seqlens=cache_seqlens, page_table=tokens.table
    )
    tokens.check(out)


def rotated(x, cos, sin, positions, interleaved):
    half = cos.shape[1]
    pairs = (slice(0, 2 * half, 2), slice(1, 2 * half, 2))
    first, second = pairs if interleaved else (slice(0, half), slice(half, 2 * half))
    a, b, cos, sin = x[..., first], x[..., second], cos[positions, None], sin[positions, None]
    result = x.clone()
    result[..., first], result[..., second] = a * cos - b * sin, a * sin + b * cos
    return result


@pytest.mark.parametrize(
    ("size", "is_paged", "is_causal", "interleaved"),
    [(64, True, True, True), (64, False, False, False), (59, False, True, False)],
)
def test_append_with_rotary(backend, size, is_paged, is_causal, interleaved):
    tokens = Tokens(backend.memory, [(3, 37), (3, 3), (3, 70)], size=size)
    # Quarter turns rotate without rounding, so the cache can be compared exactly.
    angles = (tokens.normal(96, 16) * 4).round() * (math.pi / 2)
    cos, sin = angles.cos().round().half(), angles.sin().round().half()
    before = tokens.lengths - 3
    positions = (before[:, None] + tokens.ints(range(3))).flatten()
    new = tokens.k_starts[:-1].repeat_interleave(3) + positions
    store = tokens.paged if is_paged else tokens.batched
    caches = [store(t.index_fill(0, new.long(), math.nan)) for t in (tokens.k, tokens.v)]
    q, k, v = dense(tokens, tokens.q, tokens.k[new], tokens.v[new])

    out = flash_attn_with_kvcache(
        q, *caches, k, v, cos, sin, before,
        block_table=tokens.table if is_paged else None,
        causal=is_causal,
        rotary_interleaved=interleaved,
    )  # fmt: skip

    tokens.k[new] = rotated(tokens.k[new], cos, sin, positions, interleaved)
    at = positions if is_causal else before.repeat_interleave(3)
    tokens.q = rotated(tokens.q, cos, sin, at, interleaved)
    tokens.check(out, visible=causal if is_causal else None)
    for cache, rows in zip(caches, (tokens.k, tokens.v), strict=True):
        torch.testing.assert_close(cache, store(rows), rtol=0, atol=0, equal_nan=True)
    assert torch.equal(before, tokens.lengths - 3)


def test_append_of_varying_lengths_to_an_fp8_cache(backend):
    tokens = Tokens(backend.memory, [(5, 5), (1, 1), (20, 20)])
    k, v = tokens.k, tokens.v
    caches = [tokens.paged(tokens.nans(26, 2, 64, dtype=E4M3)) for _ in "kv"]
    out = flash_attn_with_kvcache(
        tokens.q, *caches, k, v,
        cache_seqlens=0, page_table=tokens.table, causal=True,
        cu_seqlens_q=tokens.q_starts, cu_seqlens_k_new=tokens.k_starts, max_seqlen_q=20,
        k_descale=torch.full((3, 2), 0.25, device=k.device),
        v_descale=torch.full((3, 2), 0.5, device=k.device),
    )  # fmt: skip
    tokens.quantise("k", 0.25)
    tokens.quantise("v", 0.5)
    tokens.check(out, visible=causal)


def test_torch_compile_has_no_graph_break(backend):
    tokens = Tokens(backend.memory, [(1, 37), (1, 70)])
    new = tokens.k_starts[1:].long() - 1
    caches = [tokens.paged(rows.index_fill(0, new, math.nan)) for rows in (tokens.k, tokens.v)]
    q, k, v = dense(tokens, tokens.q, tokens.k[new], tokens.v[new])
    compiled = torch.compile(flash_attn_with_kvcache, fullgraph=True, backend="aot_eager")
    options = {"cache_seqlens": tokens.lengths - 1, "block_table": tokens.table}
    out, lse = compiled(q, *caches, k, v, return_softmax_lse=True, **options)
    tokens.check(out, lse[..., 0])


def test_dropout_and_gradients_raise(backend):
    tokens = Tokens(backend.memory, [(4, 4)])
    q, k, v = dense(tokens, tokens.q, tokens.k, tokens.v)
    with pytest.raises(attnc.ArgumentError, match="'dropout_p' is not supported"):
        flash_attn_func(q, k, v, 0.1)
    with pytest.raises(attnc.ArgumentError, match="'dropout_p' is not supported"):
        varlen(tokens, tokens.k, tokens.v, dropout_p=0.1)
    with pytest.raises(attnc.ArgumentError, match="no gradients"):
        flash_attn_func(q.clone().requires_grad_(), k, v)


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"v": None}, "v"),
        ({"cache_seqlens": None}, "cache_seqlens"),
        ({"rotary_cos": "angles"}, "rotary_sin"),
        ({"k": None, "v": None, "rotary_cos": "angles", "rotary_sin": "angles"}, "rotary_cos"),
        ({"cache_leftpad": "zeros"}, "cache_leftpad"),
        ({"rotary_seqlens": "zeros"}, "rotary_seqlens"),
        ({"softcap": -1.0}, "softcap"),
    ],
)
def test_a_refused_call_leaves_the_cached_tokens(backend, changes, name):
    tokens = Tokens(backend.memory, [(1, 4)])
    made = {"angles": tokens.normal(16, 16), "zeros": tokens.ints([0])}
    q, k, v = dense(tokens, tokens.q, tokens.k[:1], tokens.v[:1])
    k_cache, v_cache = tokens.paged(tokens.k), tokens.paged(tokens.v)
    call = {"k": k, "v": v, "cache_seqlens": 4, "block_table": tokens.table}
    call |= {key: made.get(value, value) for key, value in changes.items()}
    with pytest.raises(attnc.ArgumentError, match=f"'{name}'"):
        flash_attn_with_kvcache(q, k_cache, v_cache, **call)
    assert torch.equal(k_cache.flatten(0, 1)[tokens.slots], tokens.k)
