"""The rows of the benchmark, and the times that they must meet."""

import functools
import json
from collections.abc import Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from attnc._tuning.files import read_json
from bench import scores
from bench.fields import FEATURES, ROW, check_fields
from harness import Program
from harness.program import DTYPES

HERE = Path(__file__).parent

# cuDNN's microseconds on the card for which targets.json was written.
YARDSTICKS = {"llama8b-b64-4k": 343.0, "llama8b-4x4k": 903.0}

SUITES = ("table", "variants", "sweep", "shapes")

_MAX_DECODE_TOKENS = 16

# Query heads, KV heads and head size of Qwen2.5-7B and of Gemma-2-9B, which the table lacks.
_SWEPT_HEADS = {"qwen7b": (28, 4, 128), "gemma9b": (16, 8, 256)}
_SWEPT_BATCHES = (1, 3, 8, 20, 64, 150, 512)
_SWEPT_CONTEXTS = (128, 1024, 4096, 32768, 131072)
_SWEPT_PAGES = (1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 128)
# A peer needs its own copy of the cache, and making that takes another.
_MAX_SWEPT_BYTES = 17 << 30


@dataclass(frozen=True)
class Workload:
    name: str
    group: str
    q_heads: int
    kv_heads: int
    head_size: int
    page_size: int | None
    causal: bool
    seqs: list[list[int]]
    """Runs of like sequences: [count, query tokens, keys]."""
    v_head_size: int | None = None
    window_left: int = -1
    score_std: float = 1
    real_scores: bool = False
    """Scores follow `scores.json`."""
    max_keys: int | None = None
    """What the page table could hold, if more than the longest sequence."""
    as_prefill: bool = False
    """Goes through `attn.prefill` even if `attn.decode` would do."""
    apart: bool = False
    """A small kernel comes before each call, so that no call overlaps the last."""
    features: dict[str, Any] = field(default_factory=dict)
    """Further fields of the `Program`. A peer sits out a row unless it has them all."""
    baseline: "Workload | None" = None
    """The row that this one is compared with."""
    max_ratio: float | None = None
    max_extra_us: float | None = None

    @property
    def sequences(self) -> list[tuple[int, int]]:
        return [(queries, keys) for count, queries, keys in self.seqs for _ in range(count)]

    @property
    def window(self) -> tuple[int, int]:
        return (self.window_left, 0 if self.window_left >= 0 else -1)

    def program(self, schedule: str | None = None) -> Program:
        counts = {queries for _, queries, _ in self.seqs}
        is_decode = not self.as_prefill and len(counts) == 1 and max(counts) <= _MAX_DECODE_TOKENS
        program = Program(
            "decode" if is_decode else "prefill",
            tokens=max(counts) if is_decode else 1,
            q_heads=self.q_heads,
            kv_heads=self.kv_heads,
            head_size=self.head_size,
            v_head_size=self.v_head_size,
            dtype="bf16",
            page_size=self.page_size,
            causal=self.causal and max(counts) > 1,
            window=self.window_left >= 0,
            longest=not is_decode,
            lse=False,
            schedule=schedule,
        )
        features: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in self.features.items()
        }
        return replace(program, **features)

    @property
    def _width(self) -> int:
        return self.head_size + (self.v_head_size or self.head_size)

    @property
    def traffic(self) -> int:
        """The bytes that a call must read or write."""
        program = self.program()
        columns = sum(size for size, _ in program.caches.values())
        scales = 4 * len(program.caches) if program.scales == "token" else 0
        key = self.kv_heads * (columns * (1 if program.kv_dtype else 2) + scales)
        if program.blocks:
            key = self.kv_heads * sum(record.size for record in program.records.values())
        query = self.q_heads * self._width * 2
        return sum(n * (q * query + min(k, q + self._reach(k)) * key) for n, q, k in self.seqs)

    @property
    def flops(self) -> int:
        def pairs(queries: int, keys: int) -> int:
            positions = range(keys - queries, keys)
            ends = (at + 1 if self.causal or self.window_left >= 0 else keys for at in positions)
            return sum(min(end, self._reach(keys) + 1) for end in ends)

        return 2 * sum(n * pairs(q, k) for n, q, k in self.seqs) * self.q_heads * self._width

    def _reach(self, keys: int) -> int:
        return keys if self.window_left < 0 else self.window_left


@dataclass(frozen=True)
class Target:
    required_us: float
    goal_us: float
    yardstick: str
    """The workload whose cuDNN time scales these to another card."""


def _check_together(workload: Workload) -> None:
    """Refuses what no inputs can be drawn for. The compiler judges the rest."""
    view, layouts = workload.features.get("view", "plain"), workload.features.get("layouts", [])
    is_paged = workload.page_size and not view.startswith("batched")
    if not is_paged and ("csr" in view or set(layouts) - {"rows"}):
        raise ValueError("its 'view' or its 'layouts' need a paged cache")
    program = workload.program()
    if program.records and (
        program.kv_dtype
        or program.scales == "token"
        or set(layouts) - {"rows"}
        or workload.real_scores
    ):
        raise ValueError("'blocks' takes no 'kv_dtype', 'layouts', 'real_scores' or token scales")
    if program.scales and not program.blocks and DTYPES[program.cache_dtype].itemsize > 1:
        raise ValueError("'scales' needs an 8-bit 'kv_dtype'")
    if program.kv_slice and program.v_size > program.head_size:
        raise ValueError("with 'kv_slice', 'v_head_size' must be at most 'head_size'")
    if workload.q_heads % workload.kv_heads and not program.head_map:
        raise ValueError("'q_heads' must be a multiple of 'kv_heads'")
    if workload.max_keys and workload.page_size:
        if view != "plain":
            raise ValueError("'max_keys' needs the plain 'view'")
        room = workload.max_keys // workload.page_size * workload.page_size
        if room < max(keys for _, _, keys in workload.seqs):
            raise ValueError("'max_keys' must hold the pages of the longest sequence")
    if workload.real_scores and workload.head_size <= scores.FITTED_COLUMNS:
        raise ValueError(f"'real_scores' needs a 'head_size' over {scores.FITTED_COLUMNS}")


def _read_row(row: object) -> Workload:
    """A row with a `baseline` names a row of the table, and gives only what differs from it."""
    if not isinstance(row, dict):
        raise ValueError(f"expected an object, not {json.dumps(row)}")
    check_fields(row, ROW)
    check_fields(row.get("features", {}), FEATURES)
    required = [f.name for f in fields(Workload) if f.default is f.default_factory is MISSING]
    for name in ["name"] if "baseline" in row else required:
        if name not in row:
            raise ValueError(f"it has no '{name}'")
    if "baseline" not in row:
        workload = Workload(**row)
    elif baseline := next((w for w in load_suite("table") if w.name == row["baseline"]), None):
        changes: dict[str, Any] = row | {"baseline": baseline}
        workload = replace(baseline, **changes)
    else:
        raise ValueError(f"its baseline '{row['baseline']}' is no row of the table")
    _check_together(workload)
    return workload


def load_workloads(path: Path) -> list[Workload]:
    """Raises ValueError, with the place and the cause, for a malformed file."""
    rows = read_json(path)
    if not isinstance(rows, list) or not rows:
        raise ValueError(f"{path}: expected a list of one or more workloads")
    workloads: dict[str, Workload] = {}
    for number, row in enumerate(rows, 1):
        try:
            workload = _read_row(row)
            if workload.name in workloads:
                raise ValueError(f"an earlier one is named '{workload.name}' too")
        except ValueError as error:
            raise ValueError(f"{path}: workload {number}: {error}") from None
        workloads[workload.name] = workload
    return list(workloads.values())


@functools.cache
def load_suite(suite: str) -> Sequence[Workload]:
    if suite == "shapes":
        heads = [
            Workload(f"head-size-{size}", "shapes", 16, 4, size, None, True, [[4, 4096, 4096]])
            for size in range(64, 257, 8)
        ]
        return heads + [
            Workload(f"page-{page}", "shapes", 32, 8, 128, page, True, [[4, 2048, 2048]])
            for page in _SWEPT_PAGES
        ]
    if suite != "sweep":
        return load_workloads(HERE / ("workloads.json" if suite == "table" else "variants.json"))
    points = (
        Workload(f"{model}-b{batch}-{keys}", f"sweep-{model}", *heads, 16, True, [[batch, 1, keys]])
        for model, heads in _SWEPT_HEADS.items()
        for batch in _SWEPT_BATCHES
        for keys in _SWEPT_CONTEXTS
    )
    return [point for point in points if point.traffic <= _MAX_SWEPT_BYTES]


def load_targets() -> dict[str, Target]:
    rows = json.loads((HERE / "targets.json").read_text())
    return {name: Target(**row) for name, row in rows.items()}
