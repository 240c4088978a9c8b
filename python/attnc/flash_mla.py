"""Stands in for FlashMLA's dense decode."""

from torch import Tensor

from attnc._adapters import adapt
from attnc._attention.api import attention

__all__ = ["FlashMLASchedMeta", "flash_mla_with_kvcache", "get_mla_metadata"]


class FlashMLASchedMeta:
    """Holds nothing: attnc's kernels divide their work themselves, on the device."""


def get_mla_metadata(*args: object, **kwargs: object) -> tuple[FlashMLASchedMeta, None]:
    return FlashMLASchedMeta(), None


def flash_mla_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    block_table: Tensor,
    cache_seqlens: Tensor,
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
) -> tuple[Tensor, Tensor]:
    """Returns the output [B, Sq, H, head_dim_v] and the LSE [B, H, Sq].

    `q` is [B, Sq, H, D] and `k_cache` [pages, page, Hk, D]; the values are its leading
    `head_dim_v` columns. The LSE of a query that sees no key is +inf.
    """
    adapt.unsupported(
        "it belongs to FlashMLA's sparse decode",
        is_fp8_kvcache=is_fp8_kvcache,
        indices=indices,
        attn_sink=attn_sink,
        extra_k_cache=extra_k_cache,
        extra_indices_in_kvcache=extra_indices_in_kvcache,
        topk_length=topk_length,
        extra_topk_length=extra_topk_length,
    )
    adapt.require_rank(q, 4)
    lse = adapt.new_lse(q)
    out = attention(
        q,
        k_cache,
        v_head_size=head_dim_v,
        scale=softmax_scale,
        lse=lse.mT,
        page_table=block_table,
        lengths=cache_seqlens,
        causal=causal,
    )
    return out, adapt.mark_empty_rows(lse)
