"""Where each sequence's keys lie, and the index tensors that say so."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from harness.program import Program

WILD_PAGES = (2147480000, -1, -(2**31), 1 << 20)


class Placement(ABC):
    """`live` has, for each sequence, the positions that a query may see; they end at its length.

    With `poison` there are spare slots, and indices that must not be followed are wild.
    """

    shape: tuple[int, ...]
    """Of the cache, without heads and columns."""

    def __init__(
        self, program: Program, live: Sequence[range], random: torch.Generator, poison: bool
    ) -> None:
        self._program, self._live, self._random, self._poison = program, live, random, poison
        self._lengths = [positions.stop for positions in live]
        self.arguments: dict[str, Tensor] = {}
        self._place()

    @abstractmethod
    def _place(self) -> None:
        """Sets `shape` and `arguments`."""

    @abstractmethod
    def slots(self, sequence: int, positions: Tensor) -> tuple[Tensor, ...]:
        """Indexes the cache at some positions of a sequence."""

    def unused(self) -> Tensor:
        """True at each slot whose contents must not matter."""
        device = self._random.device
        unused = torch.ones(self.shape, dtype=torch.bool, device=device)
        for sequence, live in enumerate(self._live):
            unused[self.slots(sequence, torch.arange(live.start, live.stop, device=device))] = False
        return unused

    def _integers(self, values: Sequence[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.int32, device=self._random.device)

    def _shuffled(self, count: int) -> Tensor:
        random = self._random
        return torch.randperm(count, generator=random, dtype=torch.int32, device=random.device)


class Ragged(Placement):
    def _place(self) -> None:
        spare = 3 if self._poison else 0
        self._starts = list(itertools.accumulate(self._lengths, initial=spare))
        self.shape = (self._starts[-1] + spare,)
        self.arguments["k_starts"] = self._integers(self._starts)

    def slots(self, sequence: int, positions: Tensor) -> tuple[Tensor, ...]:
        return (self._starts[sequence] + positions,)


class Batched(Placement):
    def _place(self) -> None:
        view, count = self._program.view, len(self._lengths)
        self._rows, self._padding = list(range(count)), [0] * count
        rows = count
        if "rows" in view:
            rows += 2
            self.arguments["cache_rows"] = self._shuffled(rows)[:count].clone()
            self._rows = self.arguments["cache_rows"].tolist()
        if "left" in view:
            self.arguments["padding"] = self._shuffled(count + 20)[:count] % 37
            self._padding = self.arguments["padding"].tolist()
        ends = [left + length for left, length in zip(self._padding, self._lengths, strict=True)]
        self.arguments["lengths"] = self._integers(ends)
        self.shape = (rows, max(ends, default=0) + (3 if self._poison else 0))

    def slots(self, sequence: int, positions: Tensor) -> tuple[Tensor, ...]:
        return torch.full_like(positions, self._rows[sequence]), self._padding[sequence] + positions


class Paged(Placement):
    def _place(self) -> None:
        assert self._program.page_size
        page = self._page = self._program.page_size
        spare = 2 if self._poison else 0
        counts = [math.ceil(length / page) for length in self._lengths]
        self.shape = (sum(counts) + spare, page)
        order = self._shuffled(self.shape[0])
        if self._poison and any(counts):
            # Keep page 0 spare, since a careless clamp lands there.
            order = torch.cat([order[order != 0], order[order == 0]])

        lengths = self._integers(self._lengths)
        columns = torch.arange(max(counts, default=0) + spare, device=lengths.device)
        owned = columns * page < lengths[:, None]
        self._table = torch.zeros_like(owned, dtype=torch.int32).masked_scatter_(owned, order)
        wild = self._integers(WILD_PAGES)
        if self._poison:
            first = self._integers([live.start for live in self._live])
            seen = owned & ((columns + 1) * page > first[:, None]) & (first < lengths)[:, None]
            self._table = self._table.where(seen, wild[columns % len(wild)])

        view = self._program.view
        if view == "plain":
            self.arguments["table"] = self._table
        else:
            self.arguments["indices"] = torch.cat([wild[:spare], self._table[owned], wild[:spare]])
            offsets = itertools.accumulate(counts, initial=spare)
            self.arguments["offsets"] = self._integers(list(offsets))
        if view == "csr":
            self.arguments["last_page"] = ((lengths - 1) % page + 1) * (lengths > 0)
        else:
            self.arguments["lengths"] = lengths

    def slots(self, sequence: int, positions: Tensor) -> tuple[Tensor, ...]:
        return self._table[sequence, positions // self._page].long(), positions % self._page


def place(
    program: Program, live: Sequence[range], random: torch.Generator, poison: bool
) -> Placement:
    kind = Paged if program.page_size else Batched if program.is_batched else Ragged
    return kind(program, live, random, poison)
