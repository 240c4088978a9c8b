"""Checks and times the cache operations, each beside a plain copy that moves as many bytes.

Exits with 1 if a result is wrong.
"""

import argparse
import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from attnc import cache
from bench.options import pattern
from bench.timing import count_copies, measure
from harness.program import LEGACY, Layout
from harness.storage import Order, arrange

# Llama-3-8B's shapes.
Q_HEADS, HEADS, SIZE, PAGE = 32, 8, 128, 16
REQUIRED_SHARE = 0.7
"""Of a copy's bandwidth, for the rows in `REQUIRED`."""
REQUIRED = ("write", "write-hnd", "write-legacy")


class Case(NamedTuple):
    """One copy of an operation's inputs."""

    run: Callable[[], object]
    traffic: int
    """The bytes that must be read and written."""
    compare: Callable[[], tuple[Tensor, Tensor]]
    """What a run has left, and what it should have."""
    tolerance: float = 0


def _normal(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16)


def _rotary(tokens: int) -> cache.Rotary:
    angles = torch.rand(tokens, SIZE // 2) * 6
    return cache.Rotary(angles.cos().bfloat16(), angles.sin().bfloat16())


def _rotated(x: Tensor, rotary: cache.Rotary) -> Tensor:
    (first, second), cos, sin = x.float().chunk(2, -1), rotary.cos[:, None], rotary.sin[:, None]
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def _slots(table: Tensor) -> Tensor:
    return (table[:, None] * PAGE + torch.arange(PAGE)).flatten()


def write(
    tokens: int,
    order: Order = "NHD",
    layouts: tuple[Layout, Layout] = ("rows", "rows"),
    dtype: torch.dtype = torch.bfloat16,
    rotates: bool = False,
    appends: bool = False,
) -> Case:
    """Whole pages, in a random order. FP8 has a given scale, and INT8 computes its own."""
    pages = tokens // PAGE
    key, value = _normal(2, tokens, HEADS, SIZE)
    empty, table = torch.empty(2, pages, PAGE, HEADS, SIZE, dtype=dtype), torch.randperm(pages)
    keys, values = (arrange(empty[i], layouts[i], order, 16 // dtype.itemsize) for i in (0, 1))
    pools = keys, values
    scales = torch.ones(2, pages, PAGE, HEADS)
    options: dict[str, Any] = {}
    if dtype == torch.int8:
        options = {"k_token_scales": scales[0], "v_token_scales": scales[1]}
    elif dtype.itemsize == 1:
        options = {"k_scale": scales.fill_(0.03)[0, 0, 0, 0], "v_scale": scales[1, 0, 0, 0]}
    if rotates:
        options = {"rotary": _rotary(tokens), "positions": torch.arange(tokens)}
    run = functools.partial(cache.write, key, value, *pools, _slots(table), **options)
    if appends:
        lengths, options["page_table"] = torch.zeros(1, dtype=torch.int32), table[None].int()
        run = functools.partial(cache.append, key[None], value[None], *pools, lengths, **options)

    def compare() -> tuple[Tensor, Tensor]:
        held = torch.stack([pool.float().flatten(3) for pool in pools]) * scales[..., None]
        wanted = _rotated(key, options["rotary"]) if rotates else key.float()
        return held[:, table].flatten(1, 2), torch.stack([wanted, value.float()])

    tolerance = 0.05 if dtype.itemsize == 1 else 4e-3 * rotates
    return Case(run, 2 * (key.nbytes + pools[0].nbytes), compare, tolerance)


def write_mla(tokens: int) -> Case:
    table, pool = torch.randperm(tokens // PAGE), _normal(tokens // PAGE, PAGE, 576)
    parts = _normal(tokens, 512), _normal(tokens, 64)
    run = functools.partial(cache.write_mla, *parts, pool, _slots(table))
    return Case(run, 2 * pool.nbytes, lambda: (pool[table].flatten(0, 1), torch.cat(parts, 1)))


def rotate(tokens: int) -> Case:
    q, rotary = _normal(tokens, Q_HEADS, SIZE), _rotary(tokens)
    run = functools.partial(cache.rotate, q, rotary, torch.arange(tokens))
    return Case(run, 2 * q.nbytes, lambda: (run(), _rotated(q, rotary)), 4e-3)


def copy_blocks(tokens: int) -> Case:
    pools = _normal(2, 2 * tokens // PAGE, PAGE, HEADS, SIZE)
    pairs = torch.randperm(pools.shape[1]).view(-1, 2)
    run = functools.partial(cache.copy_blocks, pools.unbind(), pairs)
    return Case(run, pools.nbytes, lambda: (pools[:, pairs[:, 1]], pools[:, pairs[:, 0]]))


def merge_states(tokens: int) -> Case:
    outs, lses = _normal(3, tokens, Q_HEADS, SIZE), torch.randn(3, Q_HEADS, tokens).transpose(1, 2)
    sides = (outs[0], lses[0], outs[1], lses[1])
    run = functools.partial(cache.merge_states, *sides, out=outs[2], out_lse=lses[2])
    weights = lses[:2].softmax(0)[..., None]
    return Case(run, outs.nbytes, lambda: (outs[2], (weights * outs[:2]).sum(0)), 4e-3)


ROWS: dict[str, Callable[[int], Case]] = {
    "write": write,
    "write-hnd": functools.partial(write, order="HND"),
    "write-legacy": functools.partial(write, layouts=LEGACY),
    "write-fp8": functools.partial(write, dtype=torch.float8_e4m3fn),
    "write-int8-token-scales": functools.partial(write, dtype=torch.int8),
    "write-rotary": functools.partial(write, rotates=True),
    "write-mla": write_mla,
    "append": functools.partial(write, appends=True),
    "rotate": rotate,
    "copy-blocks": copy_blocks,
    "merge-states": merge_states,
}


def time_runs(runs: list[Callable[[], object]], device: torch.device) -> float:
    return measure(lambda copy: runs[copy](), len(runs), device, pause=0)[0]


def run_row(name: str, tokens: int, device: torch.device) -> bool:
    """Prints a row of the table, and returns whether its result was right."""
    with device:
        case = ROWS[name](tokens)
        others = [ROWS[name](tokens) for _ in range(count_copies(case.traffic, device) - 1)]
        buffers = torch.randint(256, (1 + len(others), 2, case.traffic // 2), dtype=torch.uint8)
    time = time_runs([each.run for each in (case, *others)], device)
    floor = time_runs([functools.partial(to.copy_, source) for to, source in buffers], device)

    got, want = (tensor.float() for tensor in case.compare())
    is_right = bool(((got - want).norm(dim=-1) <= case.tolerance * want.norm(dim=-1)).all())
    is_missed = name in REQUIRED and device.type == "cuda" and floor / time < REQUIRED_SHARE
    share = f"{floor / time:.0%}{' MISSED' * is_missed}{' WRONG' * (not is_right)}"
    print(f"| {name} | {case.traffic / 1e6:.1f} | {time:.1f} | {floor:.1f} | {share} |", flush=True)
    return is_right


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.cache", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", type=pattern, help="on rows' names")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--tokens", type=int, default=8192)
    options = parser.parse_args(argv)
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("there is no GPU; try --device=cpu")
    if options.tokens <= 0 or options.tokens % PAGE:
        parser.error(f"--tokens must be a positive multiple of {PAGE}")
    if not (names := list(filter(options.pattern.search, ROWS))):
        parser.error(f"no row matches '{options.pattern.pattern}'")

    print("| Operation | MB moved | µs | A copy's µs | Share of its bandwidth |")
    print("|---|--:|--:|--:|--:|")
    results = [run_row(name, options.tokens, torch.device(options.device)) for name in names]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
