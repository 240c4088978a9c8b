"""Cache formats as data: how the bytes of a token stand for its columns.

A cache of records is a uint8 tensor [pages, page, heads, bytes]. `attnc.attention` reads it, and
`attnc.cache` writes and gathers it.
"""

import dataclasses
import functools
import json
from typing import Literal, get_args

from attnc._runtime.errors import ArgumentError

__all__ = [
    "DEEPSEEK_V4",
    "DEEPSEEK_V32",
    "DEEPSEEK_V41",
    "DEEPSEEK_V41_FP4",
    "INDEXER",
    "Field",
    "Record",
    "mxfp4",
    "mxfp8",
    "nvfp4",
]

Code = Literal["bf16", "f16", "f32", "f8E4M3FN", "f8E5M2", "f8E8M0FNU", "f4E2M1FN", "i8"]

_BITS = {"bf16": 16, "f16": 16, "f32": 32, "f4E2M1FN": 4}
_SCALES = ("f32", "f8E4M3FN", "f8E8M0FNU")


def _require(holds: bool, rule: str, got: object) -> None:
    if not holds:
        raise ArgumentError(f"{rule}, but got {got}")


@dataclasses.dataclass(frozen=True)
class Field:
    """`count` codes from the byte `offset` on. Of two in a byte, the first has the low bits."""

    count: int
    code: Code
    offset: int
    scales: "Field | None" = None
    """Each multiplies as many neighbouring codes."""

    def __post_init__(self) -> None:
        _require(self.code in get_args(Code), f"a code is one of {get_args(Code)}", repr(self.code))
        numbers = (self.count, self.offset)
        is_placed = all(type(n) is int for n in numbers) and self.count > 0 <= self.offset
        _require(is_placed, "a field needs a positive count and an offset", numbers)
        if scales := self.scales:
            is_plain = scales.code in _SCALES and not scales.scales
            _require(is_plain, f"scales are one of {_SCALES}, and have none of their own", scales)
            _require(scales.offset % (scales.bits // 8) == 0, "scales must be aligned", scales)
            has_groups = self.bits <= 8 and self.count % (16 * scales.count) == 0
            _require(has_groups, "a scale serves a multiple of 16 codes of at most 8 bits", self)

    @property
    def bits(self) -> int:
        return _BITS.get(self.code, 8)

    @property
    def end(self) -> int:
        return self.offset + self.count * self.bits // 8

    def __str__(self) -> str:
        times = f" times {self.scales}" if self.scales else ""
        return f"<{self.count} of {self.code} at {self.offset}{times}>"


@dataclasses.dataclass(frozen=True)
class Record:
    """The `size` bytes of one head of one token. Each of its `fields` gives the next columns."""

    size: int
    fields: tuple[Field, ...]
    tail: int = 0
    """So many of the last bytes, which hold only scales, lie apart: a page has the other bytes of
    all its tokens and heads first, and then their tails in the same order."""
    key: str = dataclasses.field(init=False, repr=False, compare=False)
    """Stands for the record among the arguments of a torch op."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "fields", tuple(self.fields))
        body = self.size - self.tail
        is_sized = type(body) is int and 0 < body <= self.size <= 4096 and body % 16 == 0
        rule = "a record has up to 4096 bytes, a multiple of 16 of them before its tail"
        _require(is_sized, rule, f"{self.size} with a tail of {self.tail}")
        _require(bool(self.fields), "a record needs a field", "none")
        for field in self.fields:
            rule = "a field has a multiple of 64 codes, at a multiple of 16 bytes"
            _require(field.count % 64 == 0 and field.offset % 16 == 0, rule, field)
            _require(field.code not in ("f32", "f8E8M0FNU"), "only scales have that type", field)
            _require(field.end <= body, f"codes must end by byte {body}", field)
        scales = [field.scales for field in self.fields if field.scales]
        end = 0
        for run in sorted([*self.fields, *scales], key=lambda run: run.offset):
            room = body if run.offset < body else self.size
            _require(end <= run.offset and run.end <= room, "fields need bytes of their own", run)
            end = run.end
        rows = [dataclasses.astuple(field) for field in self.fields]
        object.__setattr__(self, "key", json.dumps([self.size, rows, self.tail]))

    @staticmethod
    @functools.lru_cache
    def from_key(key: str) -> "Record":
        size, rows, tail = json.loads(key)
        fields = (Field(n, code, at, scales and Field(*scales)) for n, code, at, scales in rows)
        return Record(size, tuple(fields), tail)

    @property
    def columns(self) -> int:
        return sum(field.count for field in self.fields)

    def __str__(self) -> str:
        """As the `attn` dialect writes it."""
        return f"#attn.record<{', '.join(map(str, self.fields))}>"


def _block_scaled(columns: int, code: Code, block: int, scale: Code) -> Record:
    is_whole = type(columns) is int and columns > 0 and columns % 64 == 0
    _require(is_whole, "a block-scaled head has a multiple of 64 columns", columns)
    body, blocks = columns * _BITS.get(code, 8) // 8, columns // block
    return Record(body + blocks, (Field(columns, code, 0, Field(blocks, scale, body)),), blocks)


def nvfp4(columns: int) -> Record:
    """e2m1 codes, and an e4m3 scale for every 16."""
    return _block_scaled(columns, "f4E2M1FN", 16, "f8E4M3FN")


def mxfp4(columns: int) -> Record:
    """e2m1 codes, and a power of two for every 32."""
    return _block_scaled(columns, "f4E2M1FN", 32, "f8E8M0FNU")


def mxfp8(columns: int) -> Record:
    """e4m3 codes, and a power of two for every 32."""
    return _block_scaled(columns, "f8E4M3FN", 32, "f8E8M0FNU")


DEEPSEEK_V32 = Record(
    656, (Field(512, "f8E4M3FN", 0, Field(4, "f32", 512)), Field(64, "bf16", 528))
)
"""vLLM's `fp8_ds_mla`."""

DEEPSEEK_V4 = Record(
    584, (Field(448, "f8E4M3FN", 0, Field(7, "f8E8M0FNU", 576)), Field(64, "bf16", 448)), tail=8
)

DEEPSEEK_V41 = Record(528, (Field(512, "f8E4M3FN", 0, Field(16, "f8E8M0FNU", 512)),))

DEEPSEEK_V41_FP4 = Record(288, (Field(512, "f4E2M1FN", 0, Field(32, "f8E4M3FN", 256)),))
"""Of the compressed cache."""

INDEXER = Record(132, (Field(128, "f8E4M3FN", 0, Field(1, "f32", 128)),), tail=4)
"""The keys of DeepSeek's indexer."""
