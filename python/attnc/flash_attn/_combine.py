"""Merges the results of attention over disjoint sets of keys."""

import torch
from torch import Tensor

from attnc import cache
from attnc._adapters import adapt
from attnc._launch.operands import refuse, require_tensor


def flash_attn_combine(
    out_partial: Tensor,
    lse_partial: Tensor,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns the output [B, S, H, D] and the LSE [B, S, H].

    The first two arguments have one more dimension in front, for the sets. An infinite LSE marks
    an empty set.
    """
    shape = list(require_tensor("out_partial", out_partial).shape)
    if len(shape) != 5:
        refuse("out_partial", "[sets, sequences, tokens, heads, size]", f"shape {shape}")
    if list(require_tensor("lse_partial", lse_partial).shape) != shape[:4]:
        refuse("lse_partial", f"shape {shape[:4]}", list(lse_partial.shape))
    if out is not None and list(out.shape) != shape[1:]:
        refuse("out", f"shape {shape[1:]}", list(out.shape))
    if out is not None and out_dtype not in (None, out.dtype):
        refuse("out", f"elements of type {out_dtype}, like 'out_dtype'", out.dtype)

    parts = adapt.pad_columns(out_partial).flatten(1, 2)
    merged = parts.new_empty(parts.shape[1:], dtype=out_dtype if out is None else out.dtype)
    _, lse = cache.merge_many(parts, lse_partial.flatten(1, 2), out=merged)
    merged = merged[..., : shape[4]].reshape(shape[1:])
    return merged if out is None else out.copy_(merged), lse.view(shape[1:4])
