"""Turns FlashAttention's arguments and results into those of `attention`, and back."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from attnc._adapters import adapt


def make_options(
    scale: float | None,
    causal: bool,
    window: Sequence[int],
    chunk: int,
    softcap: float,
    num_splits: int,
) -> dict[str, Any]:
    # In a trace, a size is a tensor that `int` would freeze.
    is_traced = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    return {
        "scale": scale,
        "causal": bool(causal),
        "window": tuple(window if is_traced else map(int, window)),
        "chunk": chunk or None,
        "softcap": softcap,
        "invariant": num_splits == 1,
    }


def attend(
    with_lse: bool, q: Tensor, *arguments: Any, **options: Any
) -> tuple[Tensor, Tensor | None]:
    if not with_lse:
        return adapt.flash(q, *arguments, **options), None
    lse = adapt.new_lse(q)
    return adapt.flash(q, *arguments, lse=lse.mT, **options), adapt.mark_empty_rows(lse)
