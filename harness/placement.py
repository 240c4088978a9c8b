"""Where each sequence's keys lie, and the index tensors that say so."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from harness.program import Program
from harness.storage import integers

WILD_PAGES = (2147480000, -1, -(2**31), 1 << 20)


class Placement(NamedTuple):
    shape: tuple[int, ...]
    """Of the cache, without heads and columns."""
    arguments: dict[str, Tensor]
    slots: Callable[[int, Tensor], tuple[Tensor, ...]]
    """Indexes the cache at some positions of a sequence."""


def place(program: Program, live: Sequence[range], random: Generator, poison: bool) -> Placement:
    """`live` has, for each sequence, the positions that a query may see; they end at its length.

    With `poison` there are spare slots, and indices that must not be followed are wild.
    """
    if program.page_size:
        return _paged(program.view, program.page_size, live, random, poison)
    lengths, spare = [positions.stop for positions in live], 3 if poison else 0
    if program.is_batched:
        return _batched(program.view, lengths, random, spare)
    return _ragged(lengths, random.device, spare)


def _shuffled(count: int, random: Generator) -> Tensor:
    return torch.randperm(count, generator=random, dtype=torch.int32, device=random.device)


def _ragged(lengths: list[int], device: torch.device, spare: int) -> Placement:
    starts = list(itertools.accumulate(lengths, initial=spare))
    arguments = {"k_starts": integers(starts, device)}
    return Placement((starts[-1] + spare,), arguments, lambda s, at: (starts[s] + at,))


def _batched(view: str, lengths: list[int], random: Generator, spare: int) -> Placement:
    count = height = len(lengths)
    rows, padding, arguments = list(range(count)), [0] * count, {}
    if "rows" in view:
        height += 2
        arguments["cache_rows"] = _shuffled(height, random)[:count].clone()
        rows = arguments["cache_rows"].tolist()
    if "left" in view:
        arguments["padding"] = _shuffled(count + 20, random)[:count] % 37
        padding = arguments["padding"].tolist()
    ends = [left + length for left, length in zip(padding, lengths, strict=True)]
    arguments["lengths"] = integers(ends, random.device)

    def slots(sequence: int, positions: Tensor) -> tuple[Tensor, ...]:
        return torch.full_like(positions, rows[sequence]), padding[sequence] + positions

    return Placement((height, max(ends, default=0) + spare), arguments, slots)


def _paged(
    view: str, page: int, live: Sequence[range], random: Generator, poison: bool
) -> Placement:
    device, spare = random.device, 2 if poison else 0
    counts = [math.ceil(positions.stop / page) for positions in live]
    order = _shuffled(sum(counts) + spare, random)
    if poison and any(counts):
        # Keep page 0 spare, since a careless clamp lands there.
        order = torch.cat([order[order != 0], order[order == 0]])

    lengths = integers((positions.stop for positions in live), device)
    columns = torch.arange(max(counts, default=0) + spare, device=device)
    owned = columns * page < lengths[:, None]
    table = torch.zeros_like(owned, dtype=torch.int32).masked_scatter_(owned, order)
    wild = integers(WILD_PAGES, device)
    if poison:
        first = integers((positions.start for positions in live), device)
        seen = owned & ((columns + 1) * page > first[:, None]) & (first < lengths)[:, None]
        table = table.where(seen, wild[columns % len(wild)])

    arguments = {}
    if view == "plain":
        arguments["table"] = table
    else:
        arguments["indices"] = torch.cat([wild[:spare], table[owned], wild[:spare]])
        arguments["offsets"] = integers(itertools.accumulate(counts, initial=spare), device)
    if view == "csr":
        arguments["last_page"] = ((lengths - 1) % page + 1) * (lengths > 0)
    else:
        arguments["lengths"] = lengths
    shape = (len(order), page)
    return Placement(shape, arguments, lambda s, at: (table[s, at // page].long(), at % page))
