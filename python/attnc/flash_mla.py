"""Stands in for FlashMLA's dense and sparse attention, at any head count."""

import torch
from torch import Tensor

from attnc import records
from attnc._adapters import adapt
from attnc._attention.api import attention
from attnc._launch.operands import refuse
from attnc._runtime.errors import ArgumentError

__all__ = [
    "FlashMLASchedMeta",
    "flash_mla_sparse_fwd",
    "flash_mla_with_kvcache",
    "get_mla_metadata",
]

_RECORDS = {
    record.size: record
    for record in (
        records.DEEPSEEK_V32,
        records.DEEPSEEK_V4,
        records.DEEPSEEK_V41,
        records.DEEPSEEK_V41_FP4,
    )
}
_SPARSE_NAMES = {
    "slots": "indices",
    "counts": "topk_length",
    "sinks": "attn_sink",
    "extra_k": "extra_k_cache",
    "extra_slots": "extra_indices_in_kvcache",
    "extra_counts": "extra_topk_length",
}


class FlashMLASchedMeta:
    """Holds nothing: attnc's kernels divide their work themselves, on the device."""


def get_mla_metadata(*args: object, **kwargs: object) -> tuple[FlashMLASchedMeta, None]:
    return FlashMLASchedMeta(), None


def _open(name: str, cache: Tensor, is_fp8: bool) -> tuple[Tensor, records.Record | None]:
    """As in FlashMLA, the bytes of a token tell its format."""
    if not is_fp8:
        if cache.element_size() == 1:
            refuse("is_fp8_kvcache", f"True, as '{name}' has 8 bits", is_fp8)
        return cache, None
    if cache.element_size() != 1 or cache.shape[-1] not in _RECORDS:
        expected = f"tokens of {' or '.join(map(str, _RECORDS))} bytes"
        refuse(name, expected, f"{cache.dtype} of shape {list(cache.shape)}")
    return cache.view(torch.int8), _RECORDS[cache.shape[-1]]


def flash_mla_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    block_table: Tensor | None,
    cache_seqlens: Tensor | None,
    head_dim_v: int,
    tile_scheduler_metadata: object = None,
    num_splits: object = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    is_fp8_kvcache: bool = False,
    indices: Tensor | None = None,
    attn_sink: Tensor | None = None,
    extra_k_cache: Tensor | None = None,
    extra_indices_in_kvcache: Tensor | None = None,
    topk_length: Tensor | None = None,
    extra_topk_length: Tensor | None = None,
    out: Tensor | None = None,
    enable_batch_invariant: bool = False,
) -> tuple[Tensor, Tensor]:
    """Returns the output [B, Sq, H, head_dim_v] and the LSE [B, H, Sq].

    `q` is [B, Sq, H, D] and `k_cache` [pages, page, Hk, D]; the values are its leading
    `head_dim_v` columns. With `is_fp8_kvcache`, its last dimension is the bytes of a record.

    With `indices` [B, Sq, K], each query sees the slots that it lists, and the table and lengths
    are ignored. -1 is skipped, as is all from entry `topk_length` [B] on. The arguments for
    `extra_k_cache` add more keys in the same way.

    The LSE leaves `attn_sink` [H] out, and is +inf for a query that sees no key.
    """
    adapt.require_rank(q, 4)
    lse = adapt.new_lse(q)
    if indices is None:
        adapt.unsupported(
            "it needs 'indices'",
            is_fp8_kvcache=is_fp8_kvcache,
            attn_sink=attn_sink,
            extra_k_cache=extra_k_cache,
            extra_indices_in_kvcache=extra_indices_in_kvcache,
            topk_length=topk_length,
            extra_topk_length=extra_topk_length,
        )
        out = attention(
            q, k_cache, v_head_size=head_dim_v, scale=softmax_scale, out=out, lse=lse.mT,
            page_table=block_table, lengths=cache_seqlens, causal=causal,
            invariant=enable_batch_invariant,
        )  # fmt: skip
        return out, adapt.mark_empty_rows(lse)

    keys, record = _open("k_cache", k_cache, is_fp8_kvcache)
    extra, extra_record = None, None
    if extra_k_cache is not None:
        extra, extra_record = _open("extra_k_cache", extra_k_cache, is_fp8_kvcache)
    try:
        out = attention(
            q, keys, v_head_size=head_dim_v, scale=softmax_scale, out=out, key_lse=lse.mT,
            record=record, slots=indices, counts=topk_length,
            extra_k=extra, extra_record=extra_record, extra_slots=extra_indices_in_kvcache,
            extra_counts=extra_topk_length,
            sinks=attn_sink, causal=causal, invariant=enable_batch_invariant,
        )  # fmt: skip
    except ArgumentError as error:
        raise adapt.rename(error, k="k_cache", **_SPARSE_NAMES) from None
    return out, lse


def flash_mla_sparse_fwd(
    q: Tensor,
    kv: Tensor,
    indices: Tensor,
    sm_scale: float,
    d_v: int = 512,
    attn_sink: Tensor | None = None,
    topk_length: Tensor | None = None,
    out: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the output [T, H, d_v], and the greatest scores and the LSE, both [T, H].

    Each query of `q` [T, H, D] sees the rows of `kv` [N, Hk, D] that it lists in `indices`
    [T, Hk, K]. Numbers that are no row are skipped, as is all from entry `topk_length` [T] on.

    The last two results leave `attn_sink` [H] out. Without keys they are -inf and +inf.
    """
    adapt.require_rank(q, 3)
    if kv.ndim != 3:
        refuse("kv", "[keys, heads, size]", f"shape {list(kv.shape)}")
    greatest, lse = (q.new_empty(q.shape[:2], dtype=torch.float32) for _ in range(2))
    try:
        out = attention(
            q, kv[:, None], v_head_size=d_v, scale=sm_scale, out=out, key_lse=lse, key_max=greatest,
            slots=indices, counts=topk_length, skip_outside=True, sinks=attn_sink,
        )  # fmt: skip
    except ArgumentError as error:
        raise adapt.rename(error, k="kv", **_SPARSE_NAMES) from None
    return out, greatest, lse
