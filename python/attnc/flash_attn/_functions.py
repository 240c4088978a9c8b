"""Attention over keys that the call is given whole."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from attnc._adapters import adapt
from attnc._launch.replay import replayed
from attnc.flash_attn._call import attend, make_options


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
    options = make_options(softmax_scale, causal, window_size, attention_chunk, softcap, num_splits)
    options["alibi_slopes"] = alibi_slopes
    out, lse = attend(return_attn_probs, q, k, v, qv, q_descale, k_descale, v_descale, **options)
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

    options = make_options(softmax_scale, causal, window_size, attention_chunk, softcap, num_splits)
    longest = max_seqlen_q if isinstance(max_seqlen_q, Tensor) else int(max_seqlen_q)
    options |= {"q_starts": cu_seqlens_q, "max_queries": longest, **each}
    out, lse = attend(return_attn_probs, q, k, v, qv, **options)
    return out if lse is None else (out, lse, q.new_empty(0))


def _with_empty_rows(rows: Tensor) -> Tensor:
    return torch.stack((rows, torch.zeros_like(rows)), 1).flatten(0, 1)
