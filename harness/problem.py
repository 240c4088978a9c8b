"""Draws the inputs of a call."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from harness import sparse, storage
from harness.placement import place
from harness.program import DTYPES, SCALES_OF, Program


class Problem:
    """Unit-normal inputs for a program, with pages in random order.

    `sequences` holds each one's numbers of query tokens and keys. Scores have
    the standard deviation `peak` at the usual scale. With `poison`, everything
    that must not affect the result is NaN, or a wild index. `layout` orders the
    caches whose rows are dense. `head_map` is random unless it is given.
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
        layout: storage.Order = "NHD",
        partitions: int | None = None,
        head_map: Sequence[int] | None = None,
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
            for name, (_, make) in region.buffers.items():
                self.arguments[name] = make(self.sequences).to(self.device)
        self._draw_queries(peak)
        self._draw_caches()
        if program.longest:
            self.arguments["longest"] = max([1, *(queries for queries, _ in self.sequences)])
        if program.sinks:
            self.arguments["sinks"] = storage.normal((program.q_heads,), "f32", 3, self._random)
        if program.head_map:
            heads = head_map or self._draw_head_map()
            self.arguments["head_map"] = storage.integers(heads, self.device)
        self._add_outputs(partitions)
        if program.unaligned:
            for name in ("q", *program.caches, "out"):
                self.arguments[name] = storage.misalign(self.arguments[name])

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
        return self._slots(sequence, positions)

    def read(self, name: str, sequence: int, positions: Tensor, heads: Tensor) -> Tensor:
        """What `keys` or `values` stand for, in float64, as [positions, heads, columns]."""
        program = self.program
        if name not in program.caches:
            return self.read("keys", sequence, positions, heads)[..., : program.v_size]
        at = (*(index[:, None] for index in self.slots(sequence, positions)), heads)
        cache = self.arguments[name]
        stored: Tensor = storage.raw(cache)[at].view(cache.dtype).flatten(2)
        if record := program.records.get(name):
            whole = torch.cat([stored, self.arguments[f"{name}_tail"][at]], -1)
            stored = sparse.read_field(storage.raw(whole), record.fields[0])
        stored = stored.double()
        if not program.scales:
            return stored
        index = {"tensor": (), "head": heads, "sequence": (sequence, heads), "token": at}
        scales: Tensor = self.arguments[SCALES_OF[name]][index[program.scales]]
        return stored * scales[..., None]

    def clear_outputs(self) -> None:
        for name in self.outputs:
            self.arguments[name].fill_(math.nan)

    def _draw_head_map(self) -> list[int]:
        count, heads = self.program.q_heads, self.program.kv_heads
        return torch.randint(heads, (count,), generator=self._random, device=self.device).tolist()

    def _draw_queries(self, peak: float) -> None:
        # In prefill there may be rows that no sequence owns.
        is_prefill = self.program.op == "prefill"
        spare = 2 if self._poison and is_prefill else 0
        self.q_starts = list(itertools.accumulate((q for q, _ in self.sequences), initial=spare))
        shape = (self.q_starts[-1] + spare, self.program.q_heads, self.program.head_size)
        q = self.arguments["q"] = storage.normal(shape, self.program.dtype, peak, self._random)
        if spare:
            rows = self.positions(0, len(q))
            storage.poison(q, (rows < spare) | (rows >= self.q_starts[-1]))
        if is_prefill:
            self.arguments["q_starts"] = storage.integers(self.q_starts, self.device)

    def _find_unused(self, shape: tuple[int, ...], live: Sequence[range]) -> Tensor:
        """True at each slot whose contents must not matter."""
        unused = torch.ones(shape, dtype=torch.bool, device=self.device)
        for sequence, seen in enumerate(live):
            unused[self.slots(sequence, self.positions(seen.start, seen.stop))] = False
        return unused

    def _draw_caches(self) -> None:
        program, arguments = self.program, self.arguments
        live = [range(self.first_key(i), keys) for i, (_, keys) in enumerate(self.sequences)]
        slots, indices, self._slots = place(program, live, self._random, self._poison)
        arguments |= indices
        unused = self._find_unused(slots, live) if self._poison else None

        if program.blocks:
            self._draw_blocks(slots, unused)
            return
        for name, (size, layout) in program.caches.items():
            cache, scales = storage.draw_cache(program, slots, size, len(live), self._random)
            if unused is not None:
                storage.poison(cache, unused)
            arguments[name] = storage.arrange(cache, layout, self._layout, program.pack(size))
            if scales is None:
                continue
            if program.scales == "token" and unused is not None:
                storage.poison(scales, unused)
            if program.scales == "token" and self._layout != "NHD":
                scales = storage.heads_outside(scales, len(slots))
            arguments[SCALES_OF[name]] = scales

        is_pair = not program.kv_slice and program.layouts == ("rows", "rows")
        if self._layout == "interleaved" and is_pair:
            pair = storage.interleave(arguments["keys"], arguments["values"])
            arguments["keys"], arguments["values"] = pair

    def _draw_blocks(self, slots: tuple[int, ...], unused: Tensor | None) -> None:
        program = self.program
        for name, record in program.records.items():
            parts = storage.draw_blocks(record, (*slots, program.kv_heads), self._random)
            for argument, part in zip((name, f"{name}_tail"), parts, strict=True):
                if unused is not None:
                    # These bits are a NaN in either type of scale.
                    part[unused] = -1
                self.arguments[argument] = storage.arrange(part, "rows", self._layout, 1)
            if program.scales:
                scales = storage.draw_scales(program, slots, len(self.sequences), self._random)
                self.arguments[SCALES_OF[name]] = scales

    def _add_outputs(self, count: int | None) -> None:
        program = self.program
        rows = (len(self.arguments["q"]), program.q_heads)
        shapes: dict[str, tuple[tuple[int, ...], str]] = {
            "out": ((*rows, program.v_size), program.result_dtype)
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
