"""`attnc.flash_attn`."""

import math

import pytest
import torch
from tokens import E4M3, Tokens, alibi, causal, softcap, window

import attnc
from attnc import flash_attn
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


def test_packed_tensors(backend):
    tokens = Tokens(backend.memory, [(20, 20)] * 2, heads=(4, 4))
    qkv = torch.stack([tokens.q, tokens.k, tokens.v], 1)
    starts, batch = tokens.q_starts, qkv.unflatten(0, (2, 20))
    for out in (
        flash_attn.flash_attn_qkvpacked_func(batch, 0.0, None, True),
        flash_attn.flash_attn_kvpacked_func(batch[:, :, 0], batch[:, :, 1:], causal=True),
        flash_attn.flash_attn_varlen_qkvpacked_func(qkv, starts, 20, 0.0, None, True),
        flash_attn.flash_attn_varlen_kvpacked_func(
            tokens.q, qkv[:, 1:], starts, starts, 20, 20, causal=True
        ),
    ):
        tokens.check(out, visible=causal)
    with pytest.raises(attnc.ArgumentError, match=r"'kv': expected \[sequences, tokens, 2, "):
        flash_attn.flash_attn_kvpacked_func(batch[:, :, 0], batch)


def test_packed_heads_of_groups(backend):
    tokens = Tokens(backend.memory, [(20, 20)] * 2)
    (qkv,) = dense(tokens, torch.cat([tokens.q, tokens.k, tokens.v], 1))
    tokens.check(flash_attn.flash_attn_qkvpacked_func(qkv, num_heads_q=4))
    with pytest.raises(attnc.ArgumentError, match="'num_heads_q'"):
        flash_attn.flash_attn_qkvpacked_func(qkv, num_heads_q=5)


@pytest.mark.parametrize("size", [64, 59])
def test_combine(backend, size):
    parts = torch.randn(3, 2, 4, 5, size, device=backend.memory).transpose(2, 3)
    lses = torch.randn(3, 2, 4, 5, device=backend.memory).mT
    lses[1:, 0] = -math.inf
    out, lse = flash_attn.flash_attn_combine(parts, lses, out_dtype=torch.float16)
    torch.testing.assert_close(out, (parts * lses.softmax(0)[..., None]).sum(0).half())
    torch.testing.assert_close(lse, lses.logsumexp(0))
    given = torch.zeros_like(out)
    assert flash_attn.flash_attn_combine(parts, lses, given)[0] is given
    assert torch.equal(given, out)


@pytest.mark.parametrize("chunk", [0, 24])
def test_pages_with_rows_and_left_padding(backend, chunk):
    tokens, left = Tokens(backend.memory, [(3, 37), (3, 4), (3, 70)]), [3, 0, 21]
    # The padding holds NaN.
    k, v = (tokens.batched(rows, left).view(-1, 16, 2, 64) for rows in (tokens.k, tokens.v))
    lengths = tokens.lengths + tokens.ints(left)
    out = flash_attn_with_kvcache(
        *dense(tokens, tokens.q), k, v,
        cache_seqlens=lengths,
        page_table=tokens.ints(range(len(k))).view(3, -1).flip(0),
        cache_batch_idx=tokens.ints([2, 1, 0]),
        cache_leftpad=tokens.ints(left),
        rotary_seqlens=lengths,
        attention_chunk=chunk,
        scheduler_metadata=flash_attn.get_scheduler_metadata(3, 3, 96, 4, 2, 64, lengths),
    )  # fmt: skip
    tokens.check(out, visible=(lambda b, h, i, j: i // chunk == j // chunk) if chunk else None)


def test_like_calls_read_their_rows_and_padding_anew(backend, unchecked):
    tokens = Tokens(backend.memory, [(1, 32)] * 2)
    k, v = tokens.paged(tokens.k), tokens.paged(tokens.v)
    q, rows, left = tokens.q[:, None], tokens.ints([1, 0]), tokens.ints([5, 5])
    places = {"page_table": tokens.table, "cache_seqlens": tokens.lengths, "cache_batch_idx": rows}
    for padding in ({}, {"cache_leftpad": left}):
        rows.copy_(tokens.ints([1, 0]))
        for _ in range(3):
            flash_attn_with_kvcache(q, k, v, **places, **padding)
        rows.copy_(tokens.ints([0, 1]))
        left.fill_(0 if padding else 5)
        tokens.check(flash_attn_with_kvcache(q, k, v, **places, **padding))


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("row", [-1, 1])
def test_a_row_outside_the_page_table_raises(backend, row):
    tokens = Tokens(backend.memory, [(1, 5)])
    caches = tokens.paged(tokens.k), tokens.paged(tokens.v)
    places = {"page_table": tokens.table, "cache_batch_idx": tokens.ints([row])}
    with pytest.raises(attnc.ArgumentError, match="'page_table'"):
        flash_attn_with_kvcache(tokens.q[None], *caches, cache_seqlens=5, **places)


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


def test_append_of_fp8_with_rotary(backend):
    tokens = Tokens(backend.memory, [(5, 5)] * 2, dtype=torch.bfloat16)
    scales = {"q": 0.5, "k": 0.25, "v": 0.125}
    q, k, v = dense(tokens, *(tokens.quantise(name, scale) for name, scale in scales.items()))
    descales = {f"{n}_descale": torch.full((2, 2), s, device=q.device) for n, s in scales.items()}
    angles = (tokens.normal(16, 16) * 4).round() * (math.pi / 2)
    cos, sin = angles.cos().round(), angles.sin().round()
    caches = [tokens.nans(2, 16, 2, 64, dtype=E4M3) for _ in "kv"]
    out = flash_attn_with_kvcache(
        q, *caches, k, v, cos.to(E4M3), sin.to(E4M3), 0, causal=True, **descales
    )
    positions = tokens.ints([*range(5)] * 2)
    tokens.q, tokens.k = (
        rotated(x, cos.to(x), sin.to(x), positions, True) for x in (tokens.q, tokens.k)
    )
    tokens.check(out, visible=causal)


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
        ({"cache_leftpad": "angles"}, "cache_leftpad"),
        ({"cache_batch_idx": "angles"}, "cache_batch_idx"),
        ({"softcap": -1.0}, "softcap"),
    ],
)
def test_a_refused_call_leaves_the_cached_tokens(backend, changes, name):
    tokens = Tokens(backend.memory, [(1, 4)])
    made = {"angles": tokens.normal(16, 16)}
    q, k, v = dense(tokens, tokens.q, tokens.k[:1], tokens.v[:1])
    k_cache, v_cache = tokens.paged(tokens.k), tokens.paged(tokens.v)
    call = {"k": k, "v": v, "cache_seqlens": 4, "block_table": tokens.table}
    call |= {key: made.get(value, value) for key, value in changes.items()}
    with pytest.raises(attnc.ArgumentError, match=f"'{name}'"):
        flash_attn_with_kvcache(q, k_cache, v_cache, **call)
    assert torch.equal(k_cache.flatten(0, 1)[tokens.slots], tokens.k)
