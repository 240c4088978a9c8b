"""Adds steps to the recording of a mod, for what a mod cannot say of itself."""

from typing import Literal

from torch import Tensor

from attnc._mods.lowering import COUNT_QUERIES, IN_BLOCKS, START_AT
from attnc._mods.recorder import Recording

HIDDEN, PARTIAL, WHOLE = -1, 0, 1
"""The states of blocks. Beyond a table of them a mod reads 0, and so decides for itself."""

First = Tensor | int | None
"""The position of each sequence's first query, in int32; or that of all; or None for 0."""

_SPANS = {True: "true", False: "false", None: "null"}


def _refer(recording: Recording, value: First) -> tuple[Recording, str]:
    """Makes the recording hold `value`, and spells that."""
    text, tensors, numbers = recording
    if value is None:
        return recording, "null"
    if isinstance(value, Tensor):
        return Recording(text, [*tensors, value], numbers), f'"{len(tensors)}"'
    return Recording(text, tensors, [*numbers, value]), f'{{"$int":{len(numbers)}}}'


def _prepend(recording: Recording, step: str, first: First) -> Recording:
    (text, tensors, numbers), spelled = _refer(recording, first)
    return Recording(text.replace("\n", f'\n["{step}",[{spelled}],{{}}]\n', 1), tensors, numbers)


def count_queries(recording: Recording, first: First) -> Recording:
    """The mod gets a query's number in its sequence, instead of its position."""
    return _prepend(recording, COUNT_QUERIES, first)


def start_at(recording: Recording, first: First) -> Recording:
    """The inverse: where a kernel has a query's number, the mod gets its position."""
    return recording if first is None else _prepend(recording, START_AT, first)


def in_blocks(
    recording: Recording,
    states: Tensor,
    size: tuple[int, int],
    spans: tuple[bool | None, bool | None],
    first: First = None,
    kinds: Literal["whole", "partial", "both"] = "both",
) -> Recording:
    """The mask is asked only about the blocks that are partial.

    `states` is int8 [sequences, heads, rows, columns], and its rows start at `first`. `spans` says
    whether each sequence, and each head, has its own; None is for "if the mod reads that index".
    `kinds` are what the blocks that are not hidden may be.
    """
    recording, table = _refer(recording, states)
    (text, tensors, numbers), start = _refer(recording, first)
    shape = f"[{size[0]},{size[1]}],[{_SPANS[spans[0]]},{_SPANS[spans[1]]}]"
    step = f'["{IN_BLOCKS}",[{table},{start},{shape},"{kinds}"],{{}}]'
    return Recording(f"{text}\n{step}", tensors, numbers)
