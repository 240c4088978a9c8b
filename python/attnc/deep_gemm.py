"""Stands in for DeepGEMM's kernels of DeepSeek's indexer, with the signatures that vLLM calls.

    logits[t, n] = scale[n] * sum over h of weights[t, h] * relu(q[t, h] . k[n])

Queries and keys are FP8, and a query's scale is part of its weights. Columns beyond a row's keys
are not written.
"""

import torch
from torch import Tensor

from attnc._adapters import adapt
from attnc._indexer import indexer_logits
from attnc._launch.operands import refuse, require_tensor
from attnc._launch.records import require_dense_pages, split_page
from attnc._runtime.errors import ArgumentError

__all__ = ["fp8_fp4_mqa_logits", "fp8_fp4_paged_mqa_logits", "get_paged_mqa_logits_metadata"]

Queries = tuple[Tensor, Tensor | None]


def _unpack(q: Queries) -> Tensor:
    if not isinstance(q, (tuple, list)) or len(q) != 2:
        raise TypeError(f"argument 'q': expected (values, None), but got {type(q).__name__}")
    adapt.unsupported("MXFP8 and MXFP4 queries belong to sm_100", q_scale=q[1])
    return require_tensor("q", q[0])


def _new_logits(q: Tensor, name: str, columns: int) -> Tensor:
    if columns < 0:
        refuse(name, "a number of columns", columns)
    # Top-k kernels read 16 bytes at a time.
    return q.new_empty((len(q), -(-columns // 4) * 4), dtype=torch.float32)[:, :columns]


def fp8_fp4_mqa_logits(
    q: Queries,
    kv: tuple[Tensor, Tensor],
    weights: Tensor,
    cu_seqlen_ks: Tensor,
    cu_seqlen_ke: Tensor,
    max_seqlen_k: int,
    logits_dtype: torch.dtype = torch.float32,
) -> Tensor:
    """Returns [T, max_seqlen_k], where row t has keys cu_seqlen_ks[t] to cu_seqlen_ke[t] - 1.

    `q` is ([T, H, D], None), `kv` is the keys [N, D] and their scales [N], and `weights` [T, H].
    """
    queries, (keys, scales) = _unpack(q), kv
    if keys.ndim != 2 or scales.shape != keys.shape[:1]:
        refuse("kv", "keys [N, D] and scales [N]", [list(keys.shape), list(scales.shape)])
    out = _new_logits(queries, "max_seqlen_k", max_seqlen_k)
    ranges = (cu_seqlen_ks, cu_seqlen_ke)
    try:
        indexer_logits(queries, keys[:, None], scales[:, None], weights, None, None, *ranges, out)
    except ArgumentError as error:
        raise adapt.rename(
            error, begins="cu_seqlen_ks", ends="cu_seqlen_ke", out="max_seqlen_k"
        ) from None
    return out.to(logits_dtype)


def get_paged_mqa_logits_metadata(
    context_lens: Tensor, block_size: int, num_sms: int, indices: Tensor | None = None
) -> Tensor:
    """Has DeepGEMM's shape, and is never read: attnc's kernel divides its work itself."""
    return context_lens.new_zeros((num_sms + 1, 2), dtype=torch.int32)


def fp8_fp4_paged_mqa_logits(
    q: Queries,
    kv_cache: Tensor,
    weights: Tensor,
    context_lens: Tensor,
    block_tables: Tensor,
    schedule_metadata: object,
    max_model_len: int,
    logits_dtype: torch.dtype = torch.float32,
    indices: Tensor | None = None,
) -> Tensor:
    """Returns [B * n, max_model_len] for `q` of ([B, n, H, D], None).

    A page of `kv_cache` [pages, page, 1, D + 4] holds its e4m3 keys, and then their float32 scales.
    `context_lens` is [B, n], or [B] for the last of each sequence's causal queries. `indices` only
    tells DeepGEMM which rows have the same table.
    """
    queries = _unpack(q)
    adapt.require_rank(queries, 4)
    size = queries.shape[-1]
    if kv_cache.shape[2:] != (1, size + 4) or kv_cache.element_size() != 1:
        expected = f"bytes of shape [pages, page, 1, {size + 4}]"
        refuse("kv_cache", expected, f"{kv_cache.dtype} of shape {list(kv_cache.shape)}")
    require_dense_pages("kv_cache", kv_cache)
    keys = split_page(kv_cache, before=0, size=size).view(torch.float8_e4m3fn)
    scales = split_page(kv_cache, before=size, size=4).view(torch.float32)[..., 0]

    if context_lens.shape not in (queries.shape[:1], queries.shape[:2]):
        expected = f"shape {list(queries.shape[:1])} or {list(queries.shape[:2])}"
        refuse("context_lens", expected, list(context_lens.shape))
    lengths, ends = context_lens.flatten(), None
    if len(lengths) > len(queries):
        lengths, ends = context_lens.amax(1), lengths
    queries = queries.flatten(0, 1)
    out = _new_logits(queries, "max_model_len", max_model_len)
    try:
        indexer_logits(queries, keys, scales, weights, lengths, block_tables, None, ends, out)
    except ArgumentError as error:
        raise adapt.rename(
            error,
            lengths="context_lens",
            ends="context_lens",
            page_table="block_tables",
            out="max_model_len",
        ) from None
    return out.to(logits_dtype)
