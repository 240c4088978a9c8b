"""The rows of the benchmark, and the times that they must meet."""

import json
from dataclasses import dataclass
from pathlib import Path

from attnc.testing import Program
from attnc.testing.program import Scales

HERE = Path(__file__).parent

# cuDNN's microseconds on the card for which targets.json was written.
YARDSTICKS = {"llama8b-b64-4k": 343.0, "llama8b-4x4k": 903.0}

_MAX_DECODE_TOKENS = 16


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
    kv_dtype: str | None = None
    scales: Scales | None = None
    kv_slice: bool = False
    score_std: float = 1

    @property
    def is_plain(self) -> bool:
        """Whether the peers are set up for this row."""
        return not self.kv_dtype and not self.kv_slice

    @property
    def sequences(self) -> list[tuple[int, int]]:
        return [(queries, keys) for count, queries, keys in self.seqs for _ in range(count)]

    @property
    def window(self) -> tuple[int, int]:
        return (self.window_left, 0 if self.window_left >= 0 else -1)

    def program(self, schedule: str | None = None) -> Program:
        counts = {queries for queries, _ in self.sequences}
        is_decode = len(counts) == 1 and max(counts) <= _MAX_DECODE_TOKENS
        return Program(
            "decode" if is_decode else "prefill",
            tokens=max(counts) if is_decode else 1,
            q_heads=self.q_heads,
            kv_heads=self.kv_heads,
            head_size=self.head_size,
            v_head_size=self.v_head_size,
            dtype="bf16",
            kv_dtype=self.kv_dtype,
            scales=self.scales,
            kv_slice=self.kv_slice,
            page_size=self.page_size,
            causal=self.causal and max(counts) > 1,
            window=self.window_left >= 0,
            lse=False,
            schedule=schedule,
        )

    def _visible(self) -> list[tuple[int, int]]:
        """Each sequence's queries, and the keys that any of them sees."""
        if self.window_left < 0:
            return self.sequences
        return [(q, min(k, q + self.window_left)) for q, k in self.sequences]

    @property
    def _width(self) -> int:
        return self.head_size + (self.v_head_size or self.head_size)

    @property
    def traffic(self) -> int:
        """The bytes that a call must read or write."""
        columns = self.head_size if self.kv_slice else self._width
        key = self.kv_heads * columns * (1 if self.kv_dtype else 2)
        return sum(q * self.q_heads * self._width * 2 + k * key for q, k in self._visible())

    @property
    def flops(self) -> int:
        pairs = sum(q * k - self.causal * q * (q - 1) // 2 for q, k in self._visible())
        return 2 * pairs * self.q_heads * self._width


@dataclass(frozen=True)
class Target:
    required_us: float
    goal_us: float
    yardstick: str
    """The workload whose cuDNN time scales these to another card."""


def load_workloads(path: Path) -> list[Workload]:
    return [Workload(**row) for row in json.loads(path.read_text())]


def load_targets() -> dict[str, Target]:
    rows = json.loads((HERE / "targets.json").read_text())
    return {name: Target(**row) for name, row in rows.items()}
