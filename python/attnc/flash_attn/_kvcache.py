"""Attention over a cache, to which the call may first append."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from attnc import cache
from attnc._adapters import adapt
from attnc._attention.binder import count_padding
from attnc._launch.operands import INTEGERS, refuse
from attnc._launch.replay import replayed
from attnc._mods.trace import MaskMod
from attnc._runtime.ops import refuse_gradients
from attnc.flash_attn._call import attend, make_options


def get_scheduler_metadata(
    batch_size: int,
    max_seqlen_q: int,
    max_seqlen_k: int,
    num_heads_q: int,
    num_heads_kv: int,
    headdim: int,
    cache_seqlens: Tensor,
    *hints: object,
    **named_hints: object,
) -> Tensor:
    """An empty tensor: attnc's kernels divide their work themselves, on the device."""
    return cache_seqlens.new_empty(0, dtype=torch.int32)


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
        rotary_seqlens = None  # Callers pass it for every model.

    options = make_options(softmax_scale, causal, window_size, attention_chunk, softcap, num_splits)
    sequences = len(q) if cu_seqlens_q is None else len(cu_seqlens_q) - 1
    if page_table is not None and cache_batch_idx is not None:
        _require_each("cache_batch_idx", cache_batch_idx, sequences)
        page_table, cache_batch_idx = _select_rows(page_table, cache_batch_idx), None
    if page_table is not None and cache_leftpad is not None:
        _require_each("cache_leftpad", cache_leftpad, sequences)
        options["mask_mod"] = _hide_padding(cache_leftpad, options.pop("chunk"))
        cache_leftpad = None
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
        lengths = torch.full((sequences,), lengths, dtype=torch.int32, device=q.device)

    if k is not None and v is not None:
        # New FP8 keys are already in the cache's units.
        k_scale = adapt.scale_of(k_cache, k_descale) if k.dtype != k_cache.dtype else None
        v_scale = adapt.scale_of(v_cache, v_descale) if v.dtype != v_cache.dtype else None
        rotary = None
        if rotary_cos is not None and rotary_sin is not None:
            rotary = cache.Rotary(_widen(rotary_cos), _widen(rotary_sin), rotary_interleaved)
            k, v = _widen(k), _widen(v)
            q = _rotate(
                q,
                rotary,
                offsets=lengths if rotary_seqlens is None else rotary_seqlens,
                starts=cu_seqlens_q,
                fixed=not (causal or attention_chunk or max(options["window"]) >= 0),
            )
        _append(
            k, v, k_cache, v_cache, lengths,
            starts=cu_seqlens_k_new,
            page_table=page_table,
            rows=cache_batch_idx,
            k_scale=k_scale,
            v_scale=v_scale,
            rotary=rotary,
            rotary_offsets=rotary_seqlens,
        )  # fmt: skip
        lengths = lengths + (k.shape[1] if cu_seqlens_k_new is None else cu_seqlens_k_new.diff())

    out, lse = attend(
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


def _require_each(name: str, numbers: Tensor, sequences: int) -> None:
    if numbers.dtype not in INTEGERS or numbers.shape != (sequences,):
        got = f"{numbers.dtype} of shape {list(numbers.shape)}"
        refuse(name, f"integers of shape [{sequences}]", got)


def _select_rows(table: Tensor, rows: Tensor) -> Tensor:
    """A row that is not there gets pages that are not, and so is reported as they are."""
    nearest = rows.clamp(0, len(table) - 1)
    return table[nearest].masked_fill_((nearest != rows)[:, None], -1)


def _hide_padding(left: Tensor, chunk: int | None) -> MaskMod:
    """Pages have no left padding of their own. Chunks are counted from its end."""
    if chunk is None:
        return lambda b, h, i, j: j >= left[b]
    return lambda b, h, i, j: (j >= left[b]) & ((i - left[b]) // chunk == (j - left[b]) // chunk)


def _widen(x: Tensor) -> Tensor:
    return x.bfloat16() if x.element_size() == 1 else x


def _rotate(q: Tensor, rotary: cache.Rotary, **places: Any) -> Tensor:
    rotated = cache.rotate(adapt.pad_columns(_widen(q)), rotary, **places)[..., : q.shape[-1]]
    if rotated.dtype == q.dtype:
        return rotated
    most = torch.finfo(q.dtype).max
    return rotated.clamp_(-most, most).to(q.dtype)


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
