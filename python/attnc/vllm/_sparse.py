"""The calls that vLLM's sparse layers make. Nothing here needs vLLM."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from attnc import cache, records, vllm_ops
from attnc._adapters import adapt
from attnc._adapters.qv import join_columns
from attnc._attention.api import attention
from attnc.flash_mla import flash_mla_with_kvcache
from attnc.vllm_ops._formats import typed

RECORDS = "fp8_ds_mla"

# A model without rotary columns leaves their bytes unused.
_LATENT_RECORDS = {
    576: records.DEEPSEEK_V32,
    512: replace(records.DEEPSEEK_V32, fields=records.DEEPSEEK_V32.fields[:1]),
}
RECORD_COLUMNS = tuple(_LATENT_RECORDS)


class Selection(NamedTuple):
    """The keys of one cache [blocks, block, bytes] that each query sees."""

    kv_cache: Tensor
    slots: Tensor
    counts: Tensor


def write_latent(
    latent: Tensor, rotary: Tensor, kv_cache: Tensor, slots: Tensor, kind: str, scale: Tensor | None
) -> None:
    """Into a cache [blocks, block, size] whose `--kv-cache-dtype` is `kind`."""
    if kind != RECORDS:
        vllm_ops.concat_and_cache_mla(latent, rotary, kv_cache, slots, kind, scale)
        return
    record = _LATENT_RECORDS[latent.shape[-1] + rotary.shape[-1]]
    cache.write_records(latent, kv_cache, slots, record, rest=rotary if rotary.shape[-1] else None)


def attend_to_rows(
    query: Tensor | tuple[Tensor, Tensor],
    rows: Tensor,
    slots: Tensor,
    counts: Tensor,
    *,
    kind: str,
    latent_size: int,
    k_scale: Tensor,
    **options: Any,
) -> Tensor:
    """MLA over the `rows` [keys, size] that each query lists in `slots` [T, K]."""
    if not isinstance(query, Tensor):
        query = join_columns(*query) if query[1].shape[-1] else query[0]
    if kind == RECORDS:
        options["record"] = _LATENT_RECORDS[query.shape[-1]]
    else:
        rows = typed(rows, kind)
        options["k_scale"] = adapt.scale_of(rows, k_scale)
    pool = rows[:, None, None]
    return attention(query, pool, v_head_size=latent_size, slots=slots, counts=counts, **options)


def attend_to_two_caches(
    query: Tensor,
    window: Selection,
    compressed: Selection | None,
    out: Tensor,
    *,
    scale: float,
    sinks: Tensor,
) -> None:
    """DeepSeek V4's, whose keys are also its values."""
    extra: dict[str, Any] = {}
    if compressed is not None:
        extra = {
            "extra_k_cache": compressed.kv_cache.unsqueeze(2),
            "extra_indices_in_kvcache": compressed.slots.view(len(query), 1, -1),
            "extra_topk_length": compressed.counts,
        }
    flash_mla_with_kvcache(
        query.unsqueeze(1),
        window.kv_cache.unsqueeze(2),
        None,
        None,
        query.shape[-1],
        softmax_scale=scale,
        is_fp8_kvcache=True,
        indices=window.slots.view(len(query), 1, -1),
        topk_length=window.counts,
        attn_sink=sinks,
        out=out.unsqueeze(1),
        **extra,
    )


def attend_to_blocks(
    layer: Any, query: Tensor, kv_cache: Tensor, kind: str, **options: Any
) -> Tensor:
    """Causal attention over listed blocks of a cache [blocks, Hk, block, keys and then values]."""
    keys, values = typed(kv_cache, kind).transpose(1, 2).chunk(2, -1)
    k_scale, v_scale = (adapt.scale_of(keys, scale) for scale in (layer._k_scale, layer._v_scale))
    return attention(query, keys, values, k_scale=k_scale, v_scale=v_scale, causal=True, **options)


def add_open_blocks(blocks: Tensor, positions: Tensor, starts: Tensor, size: int) -> dict[str, Any]:
    """The lists of Qwen4, whose indexer ranks only the blocks that are complete.

    A drafted token may reuse an earlier token's `blocks` and position, and so sees no later key.
    Hence the lengths come from `positions`, where padding has -1.
    """
    seen = (positions + 1).int()
    complete = seen // size
    unfinished = torch.where(seen % size > 0, complete, -1)
    return {
        "indices": torch.cat((unfinished[:, None], blocks), 1),
        "counts": complete.clamp(max=blocks.shape[1]) + 1,
        "granule": size,
        "q_starts": starts,
        "lengths": torch.where(starts.diff() > 0, seen[starts[1:] - 1], 0),
    }
