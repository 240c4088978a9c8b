"""What the stand-ins for other libraries have in common."""

import math
import re
from typing import Any

import torch
from torch import Tensor

from attnc._adapters.qv import attend_with_qv
from attnc._attention.api import attention
from attnc._attention.binder import count_padding
from attnc._launch.operands import identify, refuse
from attnc._runtime.errors import ArgumentError


def unsupported(reason: str, **arguments: object) -> None:
    """Raises for the first of the arguments that asks for something."""
    for name, value in arguments.items():
        if isinstance(value, Tensor) or value:
            raise ArgumentError(f"argument '{name}' is not supported: {reason}")


def rename(error: ArgumentError, **names: str) -> ArgumentError:
    """Names the stand-in's arguments, instead of those that they were passed on as."""
    return ArgumentError(re.sub(r"'(\w+)'", lambda n: repr(names.get(n[1], n[1])), str(error)))


def require_rank(q: Tensor, rank: int) -> None:
    if q.ndim != rank:
        expected = "[sequences, tokens, heads, size]" if rank == 4 else "[tokens, heads, size]"
        refuse("q", expected, f"shape {list(q.shape)}")


def scale_of(tensor: Tensor, scale: Tensor | float | None) -> Tensor | float | None:
    """Callers pass scales whatever the type, and mean them for 8-bit tensors only."""
    return scale if scale is not None and tensor.element_size() == 1 else None


def mark_empty_rows(lse: Tensor) -> Tensor:
    """FlashAttention-2 and FlashMLA give +inf for a query that sees no key."""
    return lse.nan_to_num_(nan=math.nan, posinf=math.inf, neginf=math.inf)


def new_lse(q: Tensor) -> Tensor:
    """[B, H, Sq] or [H, T]; `attention` takes its `mT`."""
    *batch, tokens, heads, _ = q.shape
    return q.new_empty((*batch, heads, tokens), dtype=torch.float32)


def pad_columns(tensor: Tensor) -> Tensor:
    """A copy whose head size is one that kernels take, unless it already is."""
    missing = count_padding(tensor.shape[-1])
    return torch.nn.functional.pad(tensor, (0, missing)) if missing else tensor


def quantise_into(out: Tensor, result: Tensor, scale: Tensor) -> Tensor:
    """Stores `result / scale` in an FP8 tensor, saturating."""
    if out.element_size() != 1 or not out.is_floating_point():
        refuse("out", "an FP8 tensor, as 'output_scale' is given", out.dtype)
    most = torch.finfo(out.dtype).max
    return out.copy_((result.float() / scale).clamp_(-most, most))


def flash(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    qv: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    **options: Any,
) -> Tensor:
    """`attention` as FlashAttention has it: with any head size, and scores q . k + qv . v."""
    if q_descale is not None or k_descale is not None or v_descale is not None:
        options["q_scale"], options["k_scale"] = scale_of(q, q_descale), scale_of(k, k_descale)
        options["v_scale"] = scale_of(v, v_descale)
    if qv is not None:
        if qv.shape != (*q.shape[:-1], v.shape[-1]):
            refuse("qv", "the shape of 'q' with the head size of 'v'", list(qv.shape))
        options.pop("v_scale", None)
        may_differ = k.element_size() == 1 and k_descale is not v_descale
        if may_differ and identify(k_descale) != identify(v_descale):
            refuse("v_descale", "the same tensor as 'k_descale', as there is 'qv'", "another")
        return attend_with_qv(q, k, v, qv, **options)
    if not (count_padding(q.shape[-1]) or count_padding(v.shape[-1])):
        return attention(q, k, v, **options)

    if k.shape[-1] != q.shape[-1]:
        refuse("k", f"heads of size {q.shape[-1]}, like 'q'", k.shape[-1])
    if options.get("scale") is None:
        options["scale"] = q.shape[-1] ** -0.5
    out: Tensor | None = options.pop("out", None)
    result = attention(pad_columns(q), pad_columns(k), pad_columns(v), **options)
    result = result[..., : v.shape[-1]]
    return result.contiguous() if out is None else out.copy_(result)


def used_keys(k_starts: Tensor, used: Tensor) -> dict[str, Tensor]:
    """The layout of ragged keys of which only the first `used` count. It takes `k[None]`."""
    first = k_starts[:-1]
    return {"rows": torch.zeros_like(used), "left_padding": first, "lengths": first + used}
