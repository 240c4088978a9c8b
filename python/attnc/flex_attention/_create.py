"""Makes a BlockMask without storing its mask."""

import operator

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask

from attnc._attention.classify import LARGEST_BLOCK, classify_blocks
from attnc._attention.mods import record
from attnc._launch.operands import refuse, require_count
from attnc._mods import compose
from attnc._mods.compose import PARTIAL, WHOLE
from attnc._mods.trace import MaskMod


def split_block_size(size: int | tuple[int, int]) -> tuple[int, int]:
    pair = size if isinstance(size, (tuple, list)) else (size, size)
    if len(pair) != 2 or pair[0] < 1 or pair[1] < 1:
        refuse("BLOCK_SIZE", "one or two positive numbers", size)
    # They are constants of the kernel, so torch.compile must not make symbols of them.
    return operator.index(pair[0]), operator.index(pair[1])


def create_block_mask(
    mask_mod: MaskMod,
    B: int | None,
    H: int | None,
    Q_LEN: int,
    KV_LEN: int,
    device: torch.device | str | int | None = None,
    BLOCK_SIZE: int | tuple[int, int] = 128,
    _compile: bool = False,
) -> BlockMask:
    """Gives the BlockMask that torch's function does, with memory for its blocks alone."""
    shape = (1 if B is None else B, 1 if H is None else H, Q_LEN, KV_LEN)
    for name, count in zip(("B", "H", "Q_LEN", "KV_LEN"), shape, strict=True):
        require_count(name, count)
    rows, columns = split_block_size(BLOCK_SIZE)
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.empty(0, device=device).device
    mask = compose.count_queries(record("mask", mask_mod, device), None)

    part = (_find_part(rows), _find_part(columns))
    states = classify_blocks(mask, shape, part, device, checks_extents=True)
    states = _join(_join(states, 2, rows // part[0]), 3, columns // part[1])
    # To torch, a block that reaches past the last query or key is never whole.
    states[:, :, Q_LEN // rows :].clamp_(max=PARTIAL)
    states[:, :, :, KV_LEN // columns :].clamp_(max=PARTIAL)

    kinds = (states == PARTIAL, states == WHOLE)
    lists = [_list(kind) for kind in (*kinds, kinds[0].mT, kinds[1].mT)]
    return BlockMask(
        (Q_LEN, KV_LEN), *lists[0], *lists[1], *lists[2], *lists[3], (rows, columns), mask_mod
    )


def _find_part(size: int) -> int:
    """The greatest divisor that a kernel takes as the size of a block."""
    part = min(size, LARGEST_BLOCK)
    while size % part:
        part -= 1
    return part


def _join(states: Tensor, dim: int, count: int) -> Tensor:
    """Makes one block of each `count` along `dim`."""
    if count == 1 or states.shape[dim] == 0:
        return states
    runs = states.split(count, dim)  # type: ignore[no-untyped-call]
    joined = [run.amin(dim).maximum(run.amax(dim).clamp(max=PARTIAL)) for run in runs]
    return torch.stack(joined, dim)


def _list(is_listed: Tensor) -> tuple[Tensor, Tensor]:
    """How many blocks each row lists, and all its blocks with those first."""
    is_listed = is_listed.contiguous()
    order = (~is_listed).to(torch.int8).argsort(dim=-1, stable=True)
    return is_listed.sum(-1, dtype=torch.int32), order.int()
