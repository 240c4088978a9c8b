"""Checks and times decodes that share prefixes, with a plan and without.

Exits with 1 if a result is wrong.
"""

import argparse
import sys
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import attnc
from attnc import kernels
from bench.options import add_case_options
from bench.timing import count_copies, measure
from harness.tolerance import Mismatch, check_rows

_PAUSE = 0.05
_LAYERS = 32


@dataclass(frozen=True)
class Row:
    groups: list[tuple[int, int]]
    """Of so many sequences, that share so many keys."""
    own_keys: int = 256
    heads: int = 32
    kv_heads: int = 8
    head_size: int = 128
    v_head_size: int | None = None
    """For MLA."""
    page: int = 16
    queries: int = 1


ROWS = {
    "64-on-8k": Row([(64, 8192)]),
    "64-on-8k-page64": Row([(64, 8192)], page=64),
    "64-on-8k-page1": Row([(64, 8192)], page=1),
    "64-on-8k-q4": Row([(64, 8192)], queries=4),
    "256-on-2k": Row([(256, 2048)], own_keys=1024),
    "8-on-32k": Row([(8, 32768)]),
    "4-prefixes": Row([(32, 16384), (16, 4096), (12, 1024), (4, 32768), (8, 0)]),
    "32-times-8-on-2k": Row([(8, 2048)] * 32, own_keys=512),
    "qwen-d256-64-on-8k": Row([(64, 8192)], heads=24, kv_heads=4, head_size=256),
    "gptoss-d64-64-on-8k": Row([(64, 8192)], heads=64, head_size=64),
    "mla-h16-64-on-8k": Row([(64, 8192)], 256, 16, 1, 576, v_head_size=512, page=64),
    "none-64x4k": Row([(64, 0)], own_keys=4096),
    "none-64x1k": Row([(64, 0)], own_keys=1024),
    "none-8x1k": Row([(8, 0)], own_keys=1024),
}


def make_layout(row: Row) -> tuple[dict[str, Any], int]:
    """The sequences and their pages are shuffled. Also gives the number of pages."""
    rows, pages, own = [], 0, row.own_keys // row.page
    for members, keys in row.groups:
        shared = torch.arange(pages, pages := pages + keys // row.page)
        for _ in range(members):
            rows.append(torch.cat([shared, torch.arange(pages, pages := pages + own)]))
    rows = [rows[i] for i in torch.randperm(len(rows))]
    table = torch.randperm(pages)[torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)]
    return {
        "page_table": table.int(),
        "lengths": torch.tensor([len(each) * row.page for each in rows]).int(),
        "q_starts": torch.arange(len(rows) + 1).int() * row.queries,
        "max_queries": row.queries,
    }, pages


def draw(row: Row, sequences: int, pages: int) -> dict[str, Any]:
    def normal(*shape: int) -> Tensor:
        return torch.randn(*shape, row.head_size, dtype=torch.bfloat16)

    q, k = normal(sequences * row.queries, row.heads), normal(pages, row.page, row.kv_heads)
    if row.v_head_size:
        return {"q": q, "k": k, "v_head_size": row.v_head_size}
    return {"q": q, "k": k, "v": torch.randn_like(k)}


def check(row: Row, call: dict[str, Any], out: Tensor) -> None:
    """The last query of every eighth sequence, against float64."""
    for sequence, length in list(enumerate(call["lengths"].tolist()))[::8]:
        pages = call["page_table"][sequence, : length // row.page]
        keys, values = (
            x[pages].flatten(0, 1).double() for x in (call["k"], call.get("v", call["k"]))
        )
        token = (sequence + 1) * row.queries - 1
        q = call["q"][token].double().unflatten(0, (row.kv_heads, -1))
        weights = (torch.einsum("hgd,khd->hgk", q, keys) / row.head_size**0.5).softmax(-1)
        want = torch.einsum("hgk,khd->hgd", weights, values[..., : out.shape[-1]])
        check_rows(out[token], want.flatten(0, 1), out.dtype, f"sequence {sequence}")


def run_row(name: str, device: torch.device) -> None:
    row = ROWS[name]
    torch.manual_seed(0)
    with device:
        layout, pages = make_layout(row)
        copies = [draw(row, len(layout["lengths"]), pages) | layout]
        traffic = copies[0]["k"].nbytes * (1 if row.v_head_size else 2)
        for _ in range(count_copies(traffic, device) - 1):
            copies.append(draw(row, len(layout["lengths"]), pages) | layout)

    def time_calls(plan: Tensor | None) -> float:
        def call(copy: int) -> Tensor:
            return attnc.attention(**copies[copy], causal=True, prefixes=plan)

        time, out = measure(call, len(copies), device, _PAUSE)
        check(row, copies[-1], out)
        return time

    planning, plan = measure(
        lambda _: attnc.plan_prefixes(**layout, page_size=row.page), _LAYERS, device, 0
    )
    without, planned = time_calls(None), time_calls(plan)
    times = " | ".join(f"{time:.1f}" for time in (without, planned, planning))
    print(f"| {name} | {times} | {without / (planned + planning / _LAYERS):.2f} |", flush=True)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.prefixes", description=__doc__)
    add_case_options(parser)
    options = parser.parse_args(argv)
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("there is no GPU; try --device=cpu")
    if not (names := list(filter(options.pattern.search, ROWS))):
        parser.error(f"no row matches '{options.pattern.pattern}'")

    print("| Decodes | Without a plan | With one | Planning | Speed-up |")
    print("|---|--:|--:|--:|--:|")
    wrong = 0
    with kernels.configure(target=options.target, smem_budget=options.smem_budget):
        for name in names:
            try:
                run_row(name, torch.device(options.device))
            except Mismatch as mismatch:
                print(f"| {name} | WRONG: {mismatch} |")
                wrong += 1
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
