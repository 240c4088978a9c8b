"""Counts the tiles of a call in which some query sees a key."""

from collections.abc import Sequence
from typing import Any

import torch

from attnc._attention.binder import Binder
from attnc._attention.checked import count_lengths
from attnc._attention.classify import Classification
from attnc._attention.regions import Regions
from attnc._launch.operands import Operands
from attnc._launch.plan import Plan


def count_tiles(
    names: Sequence[str], given: Sequence[Any], rows: int, columns: int
) -> tuple[int, int]:
    """Those visited, and all, for the operands of `attention`. It reads their lengths back."""
    arguments = dict(zip(names, given, strict=True))
    binder = Binder(Operands(dict(arguments)))
    variant, lengths = binder.bind(), count_lengths(arguments)
    # A row is a token and a head, and the heads of a tile have one KV head.
    group = 1 if "kv_head_map" in variant.features else variant.heads // variant.kv_heads
    heads = min(group, rows)
    tokens, head_tiles = rows // heads, variant.heads // group * -(-group // heads)
    total = head_tiles * sum(
        -(-queries // tokens) * -(-keys // columns) for queries, keys in lengths
    )
    if total == 0:
        return 0, 0

    program = Classification()
    visible = Regions(variant, program.arguments).whole_mask()
    program.finish(visible, tokens, columns, "query")
    reads_head = any("%head" in op for op in visible.body.lines)
    queries, keys = map(max, zip(*lengths, strict=True))
    shape = (binder.sequences, variant.heads if reads_head else 1)
    states = binder.q.new_empty(
        (*shape, -(-queries // tokens), -(-keys // columns)), dtype=torch.int8
    )

    def bind(operands: Operands) -> list[Classification]:
        Binder(operands).bind()
        operands.staged.clear()
        return [program]

    values = (*given, states, queries, keys)
    Plan(bind, (*names, "states", "queries", "keys"), values).run(values)
    if not reads_head:
        return head_tiles * int(states.count_nonzero()), total
    tiles = states.unflatten(1, (-1, group)).split(heads, 2)  # type: ignore[no-untyped-call]
    return sum(int(tile.amax(2).count_nonzero()) for tile in tiles), total
