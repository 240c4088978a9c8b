"""Serves heads that no kernel takes, such as those of 512 elements in float32.

Refusing them at load would be wrong: a model may be cast, or run under autocast, afterwards.
"""

from typing import Any

import torch
from torch import Tensor

from attnc._adapters import adapt
from attnc._attention.binder import is_head_size

_WIDEST_F32 = 256


def flash(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor:
    """`adapt.flash`, for batched or ragged keys with heads of any size."""
    sizes = [size for size in (q.shape[-1], v.shape[-1]) if size > _WIDEST_F32]
    if not sizes or (q.dtype != torch.float32 and all(map(is_head_size, sizes))):
        return adapt.flash(q, k, v, **options)

    # torch makes the scores. Kernels, whose own are 0, do the rest for some columns at a time.
    scores = _score(q, k, options.pop("scale"), options.pop("softcap"))
    if (k_starts := options.get("k_starts")) is not None:
        first_key, first_row = k_starts[:-1], options["q_starts"][1:] - k_starts.diff()
        scores = scores.expand(len(first_key), -1, -1, -1)
    else:
        first_key = options.get("left_padding", q.new_zeros(len(q), dtype=torch.int32))
        first_row = first_key + (q.shape[1] - k.shape[1])

    def add_score(score: Any, seq: Any, head: Any, qpos: Any, kpos: Any) -> Any:
        return score + scores[seq, head, first_row[seq] + qpos, first_key[seq] + kpos]

    q, k = (tensor.new_zeros((*tensor.shape[:-1], adapt.HEAD_MULTIPLE)) for tensor in (q, k))
    parts = v.split(_WIDEST_F32, -1)  # type: ignore[no-untyped-call]
    return torch.cat(
        [adapt.flash(q, k, part, score_mod=add_score, **options) for part in parts], -1
    )


def _score(q: Tensor, k: Tensor, scale: float | None, softcap: float | None) -> Tensor:
    """[B, H, Sq, Sk], or for ragged keys [H, T, tokens]."""
    groups = torch.unflatten(q, -2, (k.shape[-2], -1))
    with torch.autocast(q.device.type, enabled=False):
        scores = torch.einsum("...qgrd,...kgd->...grqk", groups.float(), k.float()).flatten(-4, -3)
    scores *= q.shape[-1] ** -0.5 if scale is None else scale
    return torch.tanh(scores / softcap) * softcap if softcap else scores
