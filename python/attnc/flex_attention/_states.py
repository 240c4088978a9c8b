"""Turns the lists of a BlockMask into a table of its blocks' states."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask

from attnc._launch.operands import INTEGERS, refuse
from attnc._mods.compose import HIDDEN, PARTIAL, WHOLE


def find_states(mask: BlockMask, columns: int) -> Tensor:
    """[sequences, heads, rows, `columns`].

    No table is kept, since nothing would show that a kernel or a graph has rewritten the lists.
    """
    lists: list[tuple[Any, Any, int]] = [(mask.kv_num_blocks, mask.kv_indices, PARTIAL)]
    if mask.full_kv_num_blocks is not None:
        lists.append((mask.full_kv_num_blocks, mask.full_kv_indices, WHOLE))
    rows, device = mask.kv_num_blocks.shape, mask.kv_num_blocks.device
    entries = torch.arange(max(indices.shape[-1] for _, indices, _ in lists), device=device)
    # One more column takes the entries that stand for no block.
    padded = torch.full((*rows, columns + 1), HIDDEN, dtype=torch.int8, device=device)
    for counts, indices, state in lists:
        if len(rows) != 3 or counts.shape != rows or indices.shape[:-1] != rows:
            expected = "counts of shape [B, H, rows] and indices of shape [B, H, rows, ?]"
            refuse("block_mask", expected, f"{list(counts.shape)} and {list(indices.shape)}")
        if counts.dtype not in INTEGERS or indices.dtype not in INTEGERS:
            refuse("block_mask", "lists of integers", f"{counts.dtype} and {indices.dtype}")
        places = indices.clamp(-1, columns).remainder_(columns + 1)
        places.masked_fill_(entries[: indices.shape[-1]] >= counts[..., None], columns)
        padded.scatter_(-1, places.long(), state)
    return padded[..., :-1]
