"""Examines a mask once, for all the layers that use it."""

import torch
from torch import Tensor

from attnc._attention.classify import classify_blocks
from attnc._attention.mods import as_traced, record
from attnc._launch.operands import INTEGERS, refuse, require_count
from attnc._mods import compose
from attnc._mods.recorder import Recording
from attnc._mods.trace import MaskMod, Traced

_COLUMNS = 128


def list_blocks(
    mask_mod: MaskMod | Traced,
    max_queries: int,
    max_keys: int,
    *,
    first: Tensor | int | None = None,
    sequences: int = 1,
    heads: int = 1,
    device: torch.device | str | None = None,
) -> Traced:
    """Finds the blocks of scores that a mask hides or leaves whole, and returns a `mask_mod`.

    That is the mask as it is now, with copies of its tensors. The other arguments say which scores
    to examine, and change no result: a call examines any others itself.

    max_queries, max_keys: of a sequence.
    first: the position of each sequence's first query, [B], which is its keys less its queries;
        or one for all. By default `max_keys - max_queries`.
    sequences, heads: how many there are, if the mask reads `b` or `h`. A tensor `first` gives B.
    device: by default that of `first`, or else torch's.
    """
    counts = {"max_queries": max_queries, "max_keys": max_keys}
    for name, count in (counts | {"sequences": sequences, "heads": heads}).items():
        require_count(name, count)
    if isinstance(first, Tensor):
        if first.ndim != 1 or first.dtype not in INTEGERS:
            refuse("first", "integers of shape [B]", f"{first.dtype} of shape {list(first.shape)}")
        first = first.to(device or first.device, torch.int32, copy=True)
        sequences, device = len(first), first.device
    else:
        first = max_keys - max_queries if first is None else first
        require_count("first", first, least=-(2**30))
        first = None if first == 0 else first
    device = torch.empty(0, device=device).device
    text, tensors, numbers = record("mask", mask_mod, device)
    mask = Recording(text, [_copy(tensor) for tensor in tensors], numbers)

    # Blocks are examined to their ends, so that their states hold for longer sequences too.
    rows = 1 if max_queries <= 1 else 16 if max_queries <= 16 else 128
    shape = (sequences, heads, -(-max_queries // rows) * rows, -(-max_keys // _COLUMNS) * _COLUMNS)
    size = (rows, _COLUMNS)
    found = classify_blocks(
        compose.start_at(mask, first), shape, size, device, checks_extents=False
    )
    spans = (True if isinstance(first, Tensor) else None, None)
    return as_traced("mask", compose.in_blocks(mask, found, size, spans, first))


def _copy(tensor: Tensor) -> Tensor:
    """What was expanded takes no memory in the copy either."""
    distinct = tuple([slice(1) if stride == 0 else slice(None) for stride in tensor.stride()])
    return tensor[distinct].clone().expand(tensor.shape)
