"""Draws the inputs of a call."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from attnc.testing.program import DTYPES, Program

WILD_PAGES = (2147480000, -1, -(2**31), 1 << 20)


class Problem:
    """Unit-normal inputs for a program, with pages in random order.

    `sequences` holds each one's numbers of query tokens and keys. Scores have
    the standard deviation `peak` at the usual scale. With `poison`, everything
    that must not affect the result is NaN, or a wild index.
    """

    def __init__(
        self,
        program: Program,
        sequences: Sequence[tuple[int, int]],
        *,
        device: torch.device | str = "cpu",
        seed: int = 0,
        scale: float | None = None,
        peak: float = 1,
        window: tuple[int, int] = (-1, -1),
        layout: Literal["NHD", "HND"] = "NHD",
        partitions: int | None = None,
        poison: bool = True,
    ) -> None:
        assert program.op == "prefill" or all(q == program.tokens for q, _ in sequences)
        assert program.window or window == (-1, -1)
        self.program, self.sequences, self.window = program, list(sequences), window
        self.device, self._layout, self._poison = torch.device(device), layout, poison
        self._random = torch.Generator(self.device).manual_seed(seed)
        self.scale = program.head_size**-0.5 if scale is None else scale

        self.arguments: dict[str, Any] = {"scale": self.scale}
        """By name, as the program's function takes them."""
        if program.window:
            self.arguments |= {"left": window[0], "right": window[1]}
        for region in program.regions:
            self.arguments |= {name: t.to(self.device) for name, (_, t) in region.buffers.items()}
        self._draw_queries(peak)
        if program.page_size:
            self._draw_pages(program.page_size)
        else:
            self._draw_ragged_keys()
        self._add_outputs(partitions)

    def rows(self, sequence: int) -> slice:
        """The sequence's rows of `q` and `out`."""
        return slice(self.q_starts[sequence], self.q_starts[sequence + 1])

    def first_key(self, sequence: int) -> int:
        """Keys before this one are left of every query's window."""
        queries, keys = self.sequences[sequence]
        return 0 if self.window[0] < 0 else max(0, keys - queries - self.window[0])

    def positions(self, first: int, end: int) -> Tensor:
        return torch.arange(first, max(first, end), device=self.device)

    def slots(self, sequence: int, positions: Tensor) -> tuple[Tensor, ...]:
        """Indexes `keys` or `values` at some positions of a sequence."""
        if not (page := self.program.page_size):
            return (self.k_starts[sequence] + positions,)
        return self.arguments["table"][sequence, positions // page].long(), positions % page

    def clear_outputs(self) -> None:
        for name in self.outputs:
            self.arguments[name].fill_(math.nan)

    def _integers(self, values: Sequence[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.int32, device=self.device)

    def _normal(self, *shape: int) -> Tensor:
        dtype = DTYPES[self.program.dtype]
        return torch.randn(shape, generator=self._random, dtype=dtype, device=self.device)

    def _draw_queries(self, peak: float) -> None:
        # In prefill there may be rows that no sequence owns.
        is_prefill = self.program.op == "prefill"
        spare = 2 if self._poison and is_prefill else 0
        self.q_starts = list(itertools.accumulate((q for q, _ in self.sequences), initial=spare))
        q = self._normal(self.q_starts[-1] + spare, self.program.q_heads, self.program.head_size)
        self.arguments["q"] = q.mul_(peak)
        if spare:
            q[:spare] = q[-spare:] = math.nan
        if is_prefill:
            self.arguments["q_starts"] = self._integers(self.q_starts)

    def _draw_storage(self, *slots: int, used: Tensor | None) -> None:
        """Draws keys and values. `used` says which of their slots hold a token."""
        heads = self.program.kv_heads
        for name, size in (("keys", self.program.head_size), ("values", self.program.v_size)):
            if self._layout == "NHD":
                storage = self._normal(*slots, heads, size)
            else:
                storage = self._normal(*slots[:-1], heads, slots[-1], size).transpose(-2, -3)
            if used is not None:
                storage.masked_fill_(~used[..., None, None], math.nan)
            self.arguments[name] = storage

    def _draw_ragged_keys(self) -> None:
        spare = 3 if self._poison else 0
        self.k_starts = list(itertools.accumulate((k for _, k in self.sequences), initial=spare))
        self.arguments["k_starts"] = self._integers(self.k_starts)
        count, used = self.k_starts[-1] + spare, None
        if self._poison:
            used = torch.zeros(count, dtype=torch.bool, device=self.device)
            for i in range(len(self.sequences)):
                used[self.k_starts[i] + self.first_key(i) : self.k_starts[i + 1]] = True
        self._draw_storage(count, used=used)

    def _draw_pages(self, page: int) -> None:
        spare = 2 if self._poison else 0
        counts = [math.ceil(keys / page) for _, keys in self.sequences]
        pool, width = sum(counts) + spare, max(counts, default=0) + spare
        order = torch.randperm(pool, generator=self._random, dtype=torch.int32, device=self.device)
        if self._poison and any(counts):
            # Keep page 0 spare, since a careless clamp lands there.
            order = torch.cat([order[order != 0], order[order == 0]])

        lengths = self._integers([keys for _, keys in self.sequences])
        columns = torch.arange(width, device=self.device)
        table = torch.zeros(len(counts), width, dtype=torch.int32, device=self.device)
        table.masked_scatter_(columns * page < lengths[:, None], order)

        used = None
        if self._poison:
            first = self._integers([self.first_key(i) for i in range(len(counts))])
            positions = torch.arange(width * page, device=self.device).view(width, page)
            live = (positions >= first[:, None, None]) & (positions < lengths[:, None, None])
            entries = live.any(-1)
            used = torch.zeros(pool, page, dtype=torch.bool, device=self.device)
            used[table[entries]] = live[entries]
            table = table.where(entries, self._integers(WILD_PAGES)[columns % len(WILD_PAGES)])
        self.arguments |= {"table": table, "lengths": lengths}
        self._draw_storage(pool, page, used=used)

    def _add_outputs(self, count: int | None) -> None:
        program = self.program
        rows = (len(self.arguments["q"]), program.q_heads)
        shapes: dict[str, tuple[tuple[int, ...], str]] = {
            "out": ((*rows, program.v_size), program.out_dtype or program.dtype)
        }
        if program.lse:
            shapes["lse"] = (rows, "f32")
        if partitions := program.partitions:
            longest = max([1, *(keys for _, keys in self.sequences)])
            count = count or (math.ceil(longest / partitions.size) if partitions.size else 4)
            shapes["parts"] = ((*rows, count, program.v_size), partitions.dtype)
            shapes |= dict.fromkeys(partitions.buffers.values(), ((*rows, count), "f32"))
        self.outputs = list(shapes)
        """The names of the arguments that are written."""
        for name, (shape, dtype) in shapes.items():
            self.arguments[name] = torch.empty(shape, dtype=DTYPES[dtype], device=self.device)
        self.clear_outputs()
