"""Combines every feature with every other."""

import itertools
import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from harness.program import DTYPES, LEGACY, Partitions, Program
from harness.storage import Order

Fields = dict[str, Any]


def _each(name: str, *values: Any) -> list[Fields]:
    return [{name: value} for value in values]


def _rows(names: str, *rows: tuple[Any, ...]) -> list[Fields]:
    return [dict(zip(names.split(), row, strict=False)) for row in rows]


# Each factor lists alternatives, as fields of a Program.
FACTORS: dict[str, list[Fields]] = {
    "op": _rows(
        "op tokens longest", ("decode",), ("decode", 5), ("prefill",), ("prefill", 1, True)
    ),
    "types": _rows(
        "dtype kv_dtype",
        ("f16",),
        ("bf16",),
        ("f32",),
        ("bf16", "f8E4M3FN"),
        ("f16", "f8E5M2"),
        ("bf16", "i8"),
        ("f8E4M3FN",),
    ),
    "scales": _each("scales", None, "tensor", "head", "sequence", "token"),
    "view": _rows(
        "page_size view",
        (16,),
        (1, "csr_lengths"),
        (21,),
        (64, "csr"),
        (None,),
        (None, "batched_rows_left"),
    ),
    "layout": [{}, {"layouts": LEGACY}, {"unaligned": True}],
    "size": _rows(
        "head_size v_head_size kv_slice",
        (64,),
        (72,),
        (192, 128),
        (256,),
        (512,),
        (576,),
        (576, 512, True),
    ),
    "heads": _rows("q_heads kv_heads head_map", (2, 2), (14, 2), (16, 1), (6, 2, True)),
    "causal": _each("causal", False, True),
    "window": _each("window", False, True),
    "score": _each("score", None, "softcap", "alibi", "bias"),
    "mask": _each("mask", None, "aligned_chunks", "some_causal", "tree", "bits", "block_sparse"),
    "sinks": _each("sinks", False, True),
    "invariant": _each("invariant", False, True),
    "results": [{}, {"lse": False}, {"partitions": Partitions(128, "max_sum")}],
}


def has_meaning(fields: Fields) -> bool:
    """Whether the compiler must accept a Program of these fields."""
    dtype, layouts = fields["dtype"], fields.get("layouts")
    if fields.get("scales") and DTYPES[fields.get("kv_dtype") or dtype].itemsize > 1:
        return False
    if layouts and (not fields["page_size"] or fields.get("kv_slice")):
        return False
    return dtype != "f32" or not fields.get("kv_slice")


def draw_choices(draw: random.Random) -> list[int]:
    """The index of one alternative of each factor, in a combination that has a meaning."""
    while True:
        choices = [draw.randrange(len(alternatives)) for alternatives in FACTORS.values()]
        if has_meaning(fields_of(choices)):
            return choices


def fields_of(choices: Sequence[int]) -> Fields:
    chosen = (each[choice] for each, choice in zip(FACTORS.values(), choices, strict=True))
    return {name: value for fields in chosen for name, value in fields.items()}


def with_blocks(program: Program, blocks: str) -> Program:
    """The nearest program whose cache has that block-scaled format."""
    return replace(
        program,
        blocks=blocks,
        dtype="bf16" if program.dtype == "f32" else program.dtype,
        kv_dtype=None,
        scales=None if program.scales == "token" else program.scales,
        head_size=-(-program.head_size // 64) * 64,
        v_head_size=-(-program.v_size // 64) * 64,
        layouts=("rows", "rows"),
        unaligned=False,
    )


def orders_for(program: Program) -> list[Order]:
    """Rows of two sizes, side by side, may lose their alignment."""
    return ["NHD", "HND", "interleaved"] if program.v_size == program.head_size else ["NHD", "HND"]


def pairwise() -> list[Program]:
    """A few programs, in which any two alternatives that can go together do so at least once."""
    draw = random.Random(0)
    bits: dict[tuple[tuple[int, int], ...], int] = {}
    samples: dict[int, list[int]] = {}
    for _ in range(4000):
        choices = draw_choices(draw)
        pairs = itertools.combinations(enumerate(choices), 2)
        samples[sum(bits.setdefault(pair, 1 << len(bits)) for pair in pairs)] = choices

    programs, uncovered = [], (1 << len(bits)) - 1
    while uncovered:
        best = max(samples, key=lambda pairs: (pairs & uncovered).bit_count())
        programs.append(Program(**fields_of(samples[best])))
        uncovered &= ~best
    return programs
