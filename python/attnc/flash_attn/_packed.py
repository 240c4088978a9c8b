"""The functions that take keys and values, and perhaps queries, in one tensor.

Their further arguments are those of the functions that take them apart.
"""

from typing import Any

from torch import Tensor

from attnc._launch.operands import refuse, require_tensor
from attnc.flash_attn._functions import flash_attn_func, flash_attn_varlen_func


def _unbind(name: str, packed: Tensor, *leading: str) -> tuple[Tensor, ...]:
    parts = len(name)
    if require_tensor(name, packed).ndim != len(leading) + 3 or packed.shape[-3] != parts:
        expected = f"[{', '.join(leading)}, {parts}, heads, size]"
        refuse(name, expected, f"shape {list(packed.shape)}")
    return packed.unbind(-3)


def flash_attn_qkvpacked_func(
    qkv: Tensor, *args: Any, num_heads_q: int | None = None, **kwargs: Any
) -> Any:
    """`qkv` is [B, S, 3, H, D]; or [B, S, H + 2 Hk, D], where `num_heads_q` is H."""
    if num_heads_q is None or require_tensor("qkv", qkv).ndim != 4:
        q, k, v = _unbind("qkv", qkv, "sequences", "tokens")
    else:
        kv_heads, rest = divmod(qkv.shape[2] - num_heads_q, 2)
        if rest or min(kv_heads, num_heads_q) < 1:
            expected = f"a number that leaves as many of {qkv.shape[2]} heads to keys as to values"
            refuse("num_heads_q", expected, num_heads_q)
        q, k, v = qkv.split_with_sizes([num_heads_q, kv_heads, kv_heads], 2)
    return flash_attn_func(q, k, v, *args, **kwargs)


def flash_attn_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **kwargs: Any) -> Any:
    """`kv` is [B, Sk, 2, Hk, D]."""
    k, v = _unbind("kv", kv, "sequences", "tokens")
    return flash_attn_func(q, k, v, *args, **kwargs)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int | Tensor, *args: Any, **kwargs: Any
) -> Any:
    """`qkv` is [T, 3, H, D]."""
    q, k, v = _unbind("qkv", qkv, "tokens")
    lengths = (cu_seqlens, cu_seqlens, max_seqlen, max_seqlen)
    return flash_attn_varlen_func(q, k, v, *lengths, *args, **kwargs)


def flash_attn_varlen_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **kwargs: Any) -> Any:
    """`kv` is [tokens, 2, Hk, D]."""
    k, v = _unbind("kv", kv, "tokens")
    return flash_attn_varlen_func(q, k, v, *args, **kwargs)
