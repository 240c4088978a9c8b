"""Stands in for `flash_attn`: FlashAttention-2's signatures, and then FlashAttention-3's keywords.

The LSE is [B, H, Sq], or [H, T] for queries of varying length, and is +inf for a query that sees
no key. `num_splits=1` makes a sequence's result independent of the batch.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from attnc import cache
from attnc._adapters import adapt
from attnc._attention.binder import count_padding
from attnc._launch.operands import refuse
from attnc._launch.replay import replayed
from attnc._runtime.ops import refuse_gradients

__all__ = ["flash_attn_func", "flash_attn_varlen_func", "flash_attn_with_kvcache"]


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    *,
    qv: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    attention_chunk: int = 0,
    num_splits: int = 0,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
) -> Any:
    """Attention of q [B, Sq, H, D] over k and v [B, Sk, Hk, D].

    With `return_attn_probs`, returns (out, lse, an empty tensor), as FA2 does without dropout.
    """
    adapt.unsupported("attnc is for inference", dropout_p=dropout_p)
    adapt.require_rank(q, 4)
    options = _options(softmax_scale, causal, window_size, attention_chunk, softcap, num_splits)
    options["alibi_slopes"] = alibi_slopes
    out, lse = _attend(return_attn_probs, q, k, v, qv, q_descale, k_descale, v_descale, **options)
    return out if lse is None else (out, lse, q.new_empty(0))


@replayed(hints=["max_seqlen_k"])
def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int | Tensor,
    max_seqlen_k: int | Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
    *,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    qv: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    attention_chunk: int = 0,
    num_splits: int = 0,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
) -> Any:
    """Attention of q [T, H, D] over k and v [tokens, Hk, D], or over pages of them.

    With `return_attn_probs`, returns (out, lse, an empty tensor), as FA2 does without dropout.
    """
    adapt.unsupported("attnc is for inference", dropout_p=dropout_p)
    adapt.require_rank(q, 3)
    # Each of these has a row for each sequence, or none.
    each: dict[str, Tensor | None]
    if block_table is not None:
        lengths = cu_seqlens_k.diff() if seqused_k is None else seqused_k
        each = {"page_table": block_table, "lengths": lengths}
    elif seqused_k is None and seqused_q is None:
        each = {"k_starts": cu_seqlens_k}
    else:
        used = cu_seqlens_k.diff() if seqused_k is None else seqused_k
        each, k, v = {**adapt.used_keys(cu_seqlens_k, used)}, k[None], v[None]
    each |= {"q_descale": q_descale, "k_descale": k_descale, "v_descale": v_descale}
    each["alibi_slopes"] = alibi_slopes

    if seqused_q is not None:
        # A sequence's unused queries become a sequence of their own, which has no keys.
        if alibi_slopes is not None:
            each["alibi_slopes"] = alibi_slopes.expand(len(seqused_q), -1)
        each = {name: _with_empty_rows(rows) for name, rows in each.items() if rows is not None}
        ends = torch.stack((cu_seqlens_q[:-1] + seqused_q, cu_seqlens_q[1:]), 1)
        cu_seqlens_q, max_seqlen_q = torch.cat((cu_seqlens_q[:1], ends.flatten())), len(q)

    options = _options(softmax_scale, causal, window_size, attention_chunk, softcap, num_splits)
    longest = max_seqlen_q if isinstance(max_seqlen_q, Tensor) else int(max_seqlen_q)
    options |= {"q_starts": cu_seqlens_q, "max_queries": longest, **each}
    out, lse = _attend(return_attn_probs, q, k, v, qv, **options)
    return out if lse is None else (out, lse, q.new_empty(0))


@replayed(hints=["scheduler_metadata"])
def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
    *,
    qv: Tensor | None = None,
    page_table: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k_new: Tensor | None = None,
    max_seqlen_q: int | Tensor | None = None,
    rotary_seqlens: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    attention_chunk: int = 0,
    scheduler_metadata: Tensor | None = None,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
) -> Any:
    """Appends `k` and `v`, if given, to the cache at `cache_seqlens`, and attends to the cache.

    Returns the output, or with `return_softmax_lse` (out, lse).
    """
    adapt.require_rank(q, 4 if cu_seqlens_q is None else 3)
    # Before the append, so that a refused call leaves the cache as it was.
    refuse_gradients((q, k, v, qv, alibi_slopes, q_descale, k_descale, v_descale))
    if page_table is None:
        page_table = block_table
    else:
        adapt.unsupported("'page_table' is given too", block_table=block_table)
    if page_table is not None:
        adapt.unsupported(
            "the cache is paged", cache_batch_idx=cache_batch_idx, cache_leftpad=cache_leftpad
        )
    if (rotary_cos is None) != (rotary_sin is None):
        refuse("rotary_sin", "it and 'rotary_cos' together", "only one")
    if (k is None) != (v is None):
        refuse("v", "it and 'k' together", "only one")
    if k is None:
        adapt.unsupported(
            "there are no new keys", rotary_cos=rotary_cos, cu_seqlens_k_new=cu_seqlens_k_new
        )
    elif cache_seqlens is None:
        refuse("cache_seqlens", "where to append 'k' and 'v'", None)
    if rotary_cos is None:
        adapt.unsupported("'rotary_cos' is None", rotary_seqlens=rotary_seqlens)

    options = _options(softmax_scale, causal, window_size, attention_chunk, softcap, num_splits)
    lengths = cache_seqlens
    if not isinstance(lengths, Tensor):
        room = k_cache.shape[1] * (1 if page_table is None else page_table.shape[1])
        lengths = room if lengths is None else lengths
        # How ragged new tokens are divided is known only to the device.
        end = lengths + (0 if k is None or cu_seqlens_k_new is not None else k.shape[1])
        if not 0 <= lengths <= end <= room:
            refuse("cache_seqlens", f"from 0 to {room} tokens, with the new ones", end)
        if rotary_cos is not None and rotary_seqlens is None and end > len(rotary_cos):
            refuse("rotary_cos", f"a row for each of {end} positions", len(rotary_cos))
        sequences = len(q) if cu_seqlens_q is None else len(cu_seqlens_q) - 1
        lengths = torch.full((sequences,), lengths, dtype=torch.int32, device=q.device)

    if k is not None and v is not None:
        rotary = None
        if rotary_cos is not None and rotary_sin is not None:
            rotary = cache.Rotary(rotary_cos, rotary_sin, rotary_interleaved)
            q = cache.rotate(
                adapt.pad_columns(q),
                rotary,
                offsets=lengths if rotary_seqlens is None else rotary_seqlens,
                starts=cu_seqlens_q,
                fixed=not (causal or attention_chunk or max(options["window"]) >= 0),
            )[..., : q.shape[-1]]
        _append(
            k, v, k_cache, v_cache, lengths,
            starts=cu_seqlens_k_new,
            page_table=page_table,
            rows=cache_batch_idx,
            # New FP8 keys are already in the cache's units.
            k_scale=adapt.scale_of(k_cache, k_descale) if k.dtype != k_cache.dtype else None,
            v_scale=adapt.scale_of(v_cache, v_descale) if v.dtype != v_cache.dtype else None,
            rotary=rotary,
            rotary_offsets=rotary_seqlens,
        )  # fmt: skip
        lengths = lengths + (k.shape[1] if cu_seqlens_k_new is None else cu_seqlens_k_new.diff())

    out, lse = _attend(
        return_softmax_lse, q, k_cache, v_cache, qv, q_descale, k_descale, v_descale,
        q_starts=cu_seqlens_q,
        max_queries=None if cu_seqlens_q is None else max_seqlen_q,
        lengths=lengths,
        page_table=page_table,
        rows=cache_batch_idx,
        left_padding=cache_leftpad,
        alibi_slopes=alibi_slopes,
        **options,
    )  # fmt: skip
    return out if lse is None else (out, lse)


def _options(
    scale: float | None,
    causal: bool,
    window: Sequence[int],
    chunk: int,
    softcap: float,
    num_splits: int,
) -> dict[str, Any]:
    # In a trace, a size is a tensor that `int` would freeze.
    is_traced = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    return {
        "scale": scale,
        "causal": bool(causal),
        "window": tuple(window if is_traced else map(int, window)),
        "chunk": chunk or None,
        "softcap": softcap,
        "invariant": num_splits == 1,
    }


def _attend(
    with_lse: bool, q: Tensor, *arguments: Any, **options: Any
) -> tuple[Tensor, Tensor | None]:
    if not with_lse:
        return adapt.flash(q, *arguments, **options), None
    lse = adapt.new_lse(q)
    return adapt.flash(q, *arguments, lse=lse.mT, **options), adapt.mark_empty_rows(lse)


def _with_empty_rows(rows: Tensor) -> Tensor:
    return torch.stack((rows, torch.zeros_like(rows)), 1).flatten(0, 1)


def _append(
    k: Tensor, v: Tensor, k_cache: Tensor, v_cache: Tensor, lengths: Tensor, **options: Any
) -> None:
    """Like FlashAttention, serves an odd head size through a padded copy of the cache."""
    is_odd = False
    for name, new, old in (("k", k, k_cache), ("v", v, v_cache)):
        if new.shape[-1] != (size := old.shape[-1]):
            refuse(name, f"heads of size {size}, like its cache", new.shape[-1])
        is_odd = is_odd or count_padding(size) != 0
    if not is_odd:
        cache.append(k, v, k_cache, v_cache, lengths, **options)
        return
    k, v, keys, values = (adapt.pad_columns(tensor) for tensor in (k, v, k_cache, v_cache))
    cache.append(k, v, keys, values, lengths, **options)
    for original, padded in ((k_cache, keys), (v_cache, values)):
        if padded is not original:
            original.copy_(padded[..., : original.shape[-1]])
