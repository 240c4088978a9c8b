"""Writes to KV caches, copies their blocks, and merges attention states.

A cache is [pages, page, heads, size] with any strides, so permute other layouts to that shape. It
may also be [pages, page, heads, size / x, x], and an unpaged cache is one whose pages are its rows.
If it holds FP8 or int8, values are divided by a scale, rounded and saturated.

Every function runs on a CUDA device or the CPU, on torch's current stream. On the CPU it raises for
a place outside the cache or the rotary tables. On a GPU it reads nothing back, and attention over
such a token gives NaN.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from attnc._launch.operands import as_factor, refuse, refuse_type, require_tensor
from attnc._launch.records import get_key
from attnc._launch.replay import replayed
from attnc.cache import _blocks, _records, _states, _tokens
from attnc.records import Record

__all__ = [
    "Rotary",
    "append",
    "copy_blocks",
    "gather_records",
    "merge_many",
    "merge_states",
    "rotate",
    "swap_blocks",
    "write",
    "write_mla",
    "write_records",
]

Scale = Tensor | float | None


class Rotary(NamedTuple):
    """A rotary embedding of the first 2n elements of each head."""

    cos: Tensor
    """[positions, n]."""
    sin: Tensor
    interleaved: bool = False
    """Pairs are neighbours, as in GPT-J, and not n apart, as in GPT-NeoX and Llama."""


@replayed()
def write(
    key: Tensor,
    value: Tensor | None,
    key_cache: Tensor,
    value_cache: Tensor | None,
    slots: Tensor,
    *,
    k_scale: Scale = None,
    v_scale: Scale = None,
    k_token_scales: Tensor | None = None,
    v_token_scales: Tensor | None = None,
    rotary: Rotary | None = None,
    positions: Tensor | None = None,
) -> None:
    """Stores token t in cache[slots[t] // page, slots[t] % page], in one launch.

    Args:
        key, value: [tokens, heads, size]. Tokens after the last of `slots` are left out.
        slots: int32 or int64. A token whose slot is negative is skipped.
        k_scale, v_scale: a number, or a tensor that broadcasts to [heads].
        k_token_scales, v_token_scales: float32 [pages, page, heads]. Instead of taking a scale,
            the kernel finds one for each token and head that clips nothing, and stores it here.
        rotary: applied to the keys, at `positions` [tokens].
    """
    _tokens.write(
        key, value, key_cache, value_cache,
        _as_divisor("k_scale", k_scale, key), _as_divisor("v_scale", v_scale, key),
        k_token_scales, v_token_scales, slots, *_unpack(rotary), positions,
    )  # fmt: skip


@replayed()
def write_mla(
    latent: Tensor,
    rope: Tensor,
    cache: Tensor,
    slots: Tensor,
    *,
    scale: Scale = None,
    token_scales: Tensor | None = None,
    rotary: Rotary | None = None,
    positions: Tensor | None = None,
) -> None:
    """Like `write`, stores `latent` [tokens, 512] and `rope` [tokens, 64] side by side.

    Other sizes work too. The dimension of the one head may be left out of any argument. A token has
    one scale for both parts, and `rotary` applies to `rope`.
    """
    factor = _as_divisor("scale", scale, latent)
    _tokens.write_mla(latent, rope, cache, factor, token_scales, slots, *_unpack(rotary), positions)


@replayed()
def write_records(
    key: Tensor,
    cache: Tensor,
    slots: Tensor,
    record: Record,
    *,
    rest: Tensor | None = None,
    scale: Tensor | float | None = None,
) -> None:
    """Like `write`, stores `key` [tokens, heads, size] in a cache of records, with their scales.

    `rest` has further columns, such as MLA's rotary ones. The dimension of one head may be left out
    of any argument. Tokens after the last of `slots` are left out. The tokens are first divided by
    `scale`, a number or a tensor for each head, which `attnc.attention` must then be given too.
    """
    factor = _as_divisor("scale", scale, key)
    _records.write_records(key, rest, cache, slots, get_key("record", record), factor)


@replayed()
def gather_records(
    cache: Tensor,
    record: Record,
    slots: Tensor | None = None,
    *,
    page_table: Tensor | None = None,
    starts: Tensor | None = None,
    first: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Returns `out` [tokens, heads, size] with the values of some records; by default in bfloat16.

    Args:
        slots: [tokens]. A token whose slot is negative gets zeros.
        page_table, starts, first: instead of `slots`, and with `out`. Its rows from starts[b] up to
            starts[b + 1] get the tokens of sequence b from position first[b], or 0, on. Other rows
            get zeros.
    """
    key = get_key("record", record)
    if out is None:
        tokens = len(require_tensor("slots" if page_table is None else "out", slots))
        shape = (tokens, *require_tensor("cache", cache).shape[2:-1], record.columns)
        out = cache.new_empty(shape, dtype=torch.bfloat16)
    _records.read_records(out, cache, slots, page_table, starts, first, key)
    return out


@replayed()
def append(
    key: Tensor,
    value: Tensor | None,
    key_cache: Tensor,
    value_cache: Tensor | None,
    lengths: Tensor,
    *,
    starts: Tensor | None = None,
    page_table: Tensor | None = None,
    rows: Tensor | None = None,
    k_scale: Scale = None,
    v_scale: Scale = None,
    k_token_scales: Tensor | None = None,
    v_token_scales: Tensor | None = None,
    rotary: Rotary | None = None,
    rotary_offsets: Tensor | None = None,
) -> None:
    """Like `write`, stores new token i of sequence s at its position lengths[s] + i.

    Args:
        key, value: [sequences, tokens, heads, size], or [tokens, heads, size] with `starts`.
        lengths: [sequences], before appending; it is not changed. A sequence whose length is
            negative is skipped.
        starts: [sequences + 1]; sequence s has tokens starts[s] to starts[s + 1] - 1.
        page_table: [sequences, most pages]. Without it, sequence s is in cache[rows[s]], or
            without `rows` in cache[s].
        k_scale, v_scale: a number, or a tensor that broadcasts to [sequences, heads].
        rotary: applied to the keys at their positions, or else at rotary_offsets[s] + i.
    """
    _tokens.append(
        key, value, key_cache, value_cache,
        _as_divisor("k_scale", k_scale, key), _as_divisor("v_scale", v_scale, key),
        k_token_scales, v_token_scales, lengths, starts, page_table, rows,
        *_unpack(rotary), rotary_offsets,
    )  # fmt: skip


def rotate(
    x: Tensor,
    rotary: Rotary,
    positions: Tensor | None = None,
    *,
    offsets: Tensor | None = None,
    starts: Tensor | None = None,
    fixed: bool = False,
) -> Tensor:
    """Returns `x`, such as queries, with the embedding that `write` and `append` give keys.

    Args:
        x: [tokens, heads, size] with `positions` [tokens] or with `starts`, and otherwise
            [sequences, tokens, heads, size].
        offsets: [sequences]; token i of sequence s is at offsets[s] + i, or if `fixed` at
            offsets[s].
    """
    out = _like("x", x)
    _tokens.rotate(x, out, *_unpack(rotary), positions, offsets, starts, bool(fixed))
    return out


def copy_blocks(caches: Sequence[Tensor], pairs: Tensor) -> None:
    """Sets cache[to] = cache[from], bit for bit, for each cache and each row (from, to) of `pairs`.

    Args:
        caches: tensors whose first dimension is the block: keys, values and their scales. A block
            must consist of aligned runs of a multiple of 4 bytes.
        pairs: int32 or int64 [n, 2]. All copy as if at once, and of those with one `to` the last
            counts. A pair with a negative number is skipped.
    """
    _blocks.copy_blocks(_listed("caches", caches), pairs)


def swap_blocks(sources: Sequence[Tensor], destinations: Sequence[Tensor], pairs: Tensor) -> None:
    """Like `copy_blocks`, sets destination[to] = source[from].

    Between two devices, `pairs` must be on the CPU.
    A copy to or from pinned memory is complete only once the current stream reaches it.
    """
    _blocks.swap_blocks(_listed("sources", sources), _listed("destinations", destinations), pairs)


def merge_states(
    a: Tensor,
    a_lse: Tensor,
    b: Tensor,
    b_lse: Tensor,
    *,
    out: Tensor | None = None,
    out_lse: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Combines attention over two disjoint sets of keys. Returns `out` and `out_lse`.

    Args:
        a, b: [tokens, heads, size].
        a_lse, b_lse: float32 [tokens, heads] with any strides; natural logarithms. Where one is
            infinite, of either sign, that side is empty. Two empty sides give 0 and -inf.
        out, out_lse: where to put the results; they may be either side itself.
    """
    out = _like("a", a) if out is None else out
    out_lse = _like("a_lse", a_lse) if out_lse is None else out_lse
    _states.merge_states(a, a_lse, b, b_lse, out, out_lse)
    return out, out_lse


def merge_many(
    outs: Tensor, lses: Tensor, *, out: Tensor | None = None, out_lse: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Like `merge_states`, for `outs` [n, tokens, heads, size] and `lses` [n, tokens, heads]."""
    out = _like("outs", outs, drop=1) if out is None else out
    out_lse = _like("lses", lses, drop=1) if out_lse is None else out_lse
    _states.merge_many(outs, lses, out, out_lse)
    return out, out_lse


def _like(name: str, tensor: Tensor, drop: int = 0) -> Tensor:
    return require_tensor(name, tensor).new_empty(tensor.shape[drop:])


def _as_divisor(name: str, scale: Scale, beside: object) -> Tensor | None:
    if isinstance(scale, (int, float)) and not 0 < abs(scale) < math.inf:
        refuse(name, "a finite number other than 0", scale)
    return as_factor(scale, beside)


def _unpack(rotary: Rotary | None) -> tuple[Tensor | None, Tensor | None, bool]:
    if rotary is None:
        return None, None, False
    if not isinstance(rotary, Rotary):
        refuse_type("rotary", "a Rotary", rotary)
    return rotary.cos, rotary.sin, bool(rotary.interleaved)


def _listed(name: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    if isinstance(tensors, Tensor):
        raise TypeError(f"argument '{name}': expected a sequence of tensors, but got one tensor")
    return list(tensors)
