"""FlashAttention-3's form of MLA: the scores are q . k + qv . v, and k and v share a cache."""

from typing import Any

import torch
from torch import Tensor

from attnc._attention.api import attention
from attnc._runtime.ops import Op, go_direct, names_in

_NUMBERS_SCHEMA = (
    "float? scale, float? q_scale, float? k_scale, SymInt? max_queries, bool? causal, "
    "SymInt[]? window, SymInt? chunk, float? softcap, bool invariant"
)
_NUMBERS = names_in(_NUMBERS_SCHEMA)


def join_columns(first: Tensor, second: Tensor) -> Tensor:
    """Their concatenation: a view if they are adjacent in one tensor, else a copy."""
    width = first.shape[-1]
    if (
        go_direct((first, second))
        and first.dtype == second.dtype
        and first.shape[:-1] == second.shape[:-1]
        and first.stride() == second.stride()
        and first.stride(-1) == 1
        and first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr()
        and first.storage_offset() + width == second.storage_offset()
    ):
        return first.as_strided((*first.shape[:-1], width + second.shape[-1]), first.stride())
    return torch.cat((first, second), -1)


def _join_and_attend(q: Tensor, k: Tensor, v: Tensor, qv: Tensor, **options: Any) -> Tensor:
    return attention(join_columns(qv, q), join_columns(v, k), v_head_size=v.shape[-1], **options)


def attend_with_qv(q: Tensor, k: Tensor, v: Tensor, qv: Tensor, **options: Any) -> Tensor:
    """Takes the options of `attention`."""
    if "mask_mod" in options or go_direct((q, k, v, qv)):
        return _join_and_attend(q, k, v, qv, **options)

    # A trace has no addresses. An op puts off the joining, which would else copy the cache.
    out: Tensor | None = options.pop("out", None)
    if out is None:
        out = qv.new_empty(qv.shape, dtype=torch.bfloat16 if qv.element_size() == 1 else qv.dtype)
    lse = options.pop("lse", None)
    tensors = {name: value for name, value in options.items() if isinstance(value, Tensor)}
    numbers = [None if name in tensors else options.get(name) for name in _NUMBERS]
    _op(q, k, v, qv, out, lse, " ".join(tensors), list(tensors.values()), *numbers)
    return out


def _implement(*arguments: Any) -> None:
    q, k, v, qv, out, lse, names, tensors, *numbers = arguments
    options = dict(zip([*_NUMBERS, *names.split()], [*numbers, *tensors], strict=True))
    _join_and_attend(q, k, v, qv, out=out, lse=lse, **options)


_op = Op(
    "attention_qv",
    "Tensor q, Tensor k, Tensor v, Tensor qv, Tensor(a!) out, Tensor(b!)? lse, str names, "
    f"Tensor[] tensors, {_NUMBERS_SCHEMA}",
    _implement,
)
