"""Writes `attn` programs."""

import math
from dataclasses import dataclass, fields
from typing import Literal

import torch

from attnc.records import Record, mxfp4, mxfp8, nvfp4
from harness.regions import MASKS, SCORES, Region

DTYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f8E4M3FN": torch.float8_e4m3fn,
    "f8E5M2": torch.float8_e5m2,
    "i8": torch.int8,
}

View = Literal[
    "plain", "csr", "csr_lengths", "batched", "batched_rows", "batched_left", "batched_rows_left"
]
Scales = Literal["tensor", "head", "sequence", "token"]
Layout = Literal["rows", "packed", "columns"]
"""What is dense in a page: a token's columns, 16 bytes of them, or a column's tokens."""

BLOCKS = {"nvfp4": nvfp4, "mxfp4": mxfp4, "mxfp8": mxfp8}

LEGACY: tuple[Layout, Layout] = ("packed", "columns")

SCALES_OF = {"keys": "k_scales", "values": "v_scales"}

_LIST = "memref<?xi32>"


@dataclass(frozen=True)
class Partitions:
    """Computes attention as `attn.partial`, then `attn.merge`."""

    size: int | None = None
    """Keys in each; None leaves the division to the compiler."""
    statistics: Literal["lse", "max_sum"] = "lse"
    dtype: str = "f32"

    def __str__(self) -> str:
        return f"{self.size}_{self.statistics}_{self.dtype}"

    @property
    def buffers(self) -> dict[str, str]:
        """The argument that holds each statistic."""
        return {name: f"part_{name}" for name in self.statistics.split("_")}


@dataclass(frozen=True)
class Program:
    """What is fixed at compile time. The program has one function, `attention`."""

    op: Literal["decode", "prefill"] = "decode"
    tokens: int = 1
    """Query tokens of each sequence, in decode."""
    q_heads: int = 4
    kv_heads: int = 2
    head_size: int = 64
    v_head_size: int | None = None
    dtype: str = "f16"
    """The queries' type."""
    kv_dtype: str | None = None
    blocks: str | None = None
    """Instead, a key of `BLOCKS`. Each cache is then its codes, and has a tail of scales."""
    scales: Scales | None = None
    """What has a scale of its own, in an 8-bit or block-scaled cache."""
    out_dtype: str | None = None
    """For a merge, or for FP8 queries, where the default is bf16."""
    page_size: int | None = 16
    """None for ragged keys. A batched view has no pages."""
    view: View = "plain"
    """`plain` is a page table, or ragged keys. `csr` has the lengths of last pages."""
    layouts: tuple[Layout, Layout] = ("rows", "rows")
    """Of keys and of values."""
    kv_slice: bool = False
    """The values are the first `v_head_size` columns of the keys."""
    unaligned: bool = False
    """Queries, cache and output are aligned only to their elements."""
    sinks: bool = False
    head_map: bool = False
    """Takes the KV head of each query head as an argument."""
    invariant: bool = False
    longest: bool = False
    """Takes the most queries that a sequence has as an argument, in prefill."""
    causal: bool = False
    window: bool = False
    """Takes the bounds `left` and `right` as arguments."""
    lse: bool = True
    score: str | None = None
    """A key of `regions.SCORES`."""
    mask: str | None = None
    """A key of `regions.MASKS`."""
    partitions: Partitions | None = None
    schedule: str | None = None
    """What stands between the brackets of `#attn.schedule<>`."""

    def __post_init__(self) -> None:
        if self.is_batched:
            object.__setattr__(self, "page_size", None)
        assert self.page_size or (self.layouts == ("rows", "rows") and "csr" not in self.view)

    def __str__(self) -> str:
        changed = [
            f.name if value is True else f"{f.name}={value}"
            for f in fields(self)[1:]
            if (value := getattr(self, f.name)) != f.default
        ]
        return "-".join([self.op, *changed]).replace(" ", "").replace("'", "")

    @property
    def v_size(self) -> int:
        return self.v_head_size or self.head_size

    @property
    def is_batched(self) -> bool:
        return self.view.startswith("batched")

    @property
    def cache_dtype(self) -> str:
        return self.precision if self.blocks else self.kv_dtype or self.dtype

    @property
    def precision(self) -> str:
        """The type whose tolerance the arithmetic must meet."""
        return self.result_dtype if self.dtype.startswith("f8") else self.dtype

    @property
    def result_dtype(self) -> str:
        return self.out_dtype or ("bf16" if self.dtype.startswith("f8") else self.dtype)

    @property
    def caches(self) -> dict[str, tuple[int, Layout]]:
        """The head size and layout of each argument that holds keys or values."""
        keys = {"keys": (self.head_size, self.layouts[0])}
        return keys if self.kv_slice else keys | {"values": (self.v_size, self.layouts[1])}

    @property
    def records(self) -> dict[str, Record]:
        """Of each block-scaled cache."""
        make = BLOCKS[self.blocks] if self.blocks else None
        return {name: make(size) for name, (size, _) in self.caches.items() if make}

    @property
    def tails(self) -> list[str]:
        return [f"{name}_tail" for name in self.records]

    def pack(self, size: int) -> int:
        """The columns that lie together in the `packed` layout."""
        return math.gcd(size, 16 // DTYPES[self.cache_dtype].itemsize)

    @property
    def regions(self) -> list[Region]:
        return [t[name] for t, name in ((SCORES, self.score), (MASKS, self.mask)) if name]

    def signature(self) -> dict[str, str]:
        """The type of each argument, in order."""
        types = {"q": _rows(f"?x{self.q_heads}x{self.head_size}", self.dtype)}
        types |= {name: self._cache_type(*cache) for name, cache in self.caches.items()}
        for name, record in self.records.items():
            heads = f"{self._slots()}x{self.kv_heads}"
            types[name] = _rows(f"{heads}x{record.size - record.tail}", "i8")
            types[f"{name}_tail"] = _rows(f"{heads}x{record.tail}", "i8")
        if self.op == "prefill":
            types["q_starts"] = _LIST
        if self.page_size:
            dense = {"table": "memref<?x?xi32, strided<[?, 1]>>"}
            types |= dense if self.view == "plain" else {"indices": _LIST}
        types |= dict.fromkeys(self._lists().values(), _LIST)
        if self.scales:
            types |= {SCALES_OF[name]: self._scales_type() for name in self.caches}
        types["scale"] = "f32"
        if self.window:
            types |= {"left": "i32", "right": "i32"}
        if self.longest:
            types["longest"] = "i32"
        if self.sinks:
            types["sinks"] = "memref<?xf32>"
        if self.head_map:
            types["head_map"] = _LIST
        for region in self.regions:
            types |= {name: memref for name, (memref, _) in region.buffers.items()}
        if self.partitions:
            types["parts"] = f"memref<?x{self.q_heads}x?x{self.v_size}x{self.partitions.dtype}>"
            for name in self.partitions.buffers.values():
                types[name] = f"memref<?x{self.q_heads}x?xf32>"
        types["out"] = _rows(f"?x{self.q_heads}x{self.v_size}", self.result_dtype)
        if self.lse:
            types["lse"] = f"memref<?x{self.q_heads}xf32, strided<[?, ?]>>"
        return types

    def text(self) -> str:
        types = self.signature()
        page = f", page = {self.page_size}" if self.page_size else ""
        k_type, v_type = (
            f"!attn.kv<heads = {self.kv_heads}, dim = {size}, {self.cache_dtype}{page}>"
            for size in (self.head_size, self.v_size)
        )
        values = f"attn.kv_slice %k : {k_type}" if self.kv_slice else self._view("values")
        body = [f"%k = {self._view('keys')} -> {k_type}", f"%v = {values} -> {v_type}"]

        inputs = f"{types['q']}, {k_type}, {v_type}"
        schedule = f" {{schedule = #attn.schedule<{self.schedule}>}}" if self.schedule else ""
        if self.partitions:
            size = f" partition_size({self.partitions.size})" if self.partitions.size else ""
            body += [
                f"attn.partial {self._operands()}{size} into {self._parts()}{schedule}",
                f"    : {inputs} -> {types['parts']}{self._regions()}",
                self._merge(),
            ]
        else:
            body += [
                f"attn.{self.op} {self._operands()} {self._results()}{schedule}",
                f"    : {inputs} -> {types['out']}{self._regions()}",
            ]
        if self.unaligned:
            types |= {
                name: types[name] + " {attn.unaligned}" for name in ("q", *self.caches, "out")
            }
        return _function("attention", types, body)

    def merge_text(self) -> str:
        """A program whose one function, `merge`, is only the second step."""
        assert self.partitions
        assert self.lse
        names, types = ("parts", *self.partitions.buffers.values(), "out", "lse"), self.signature()
        return _function("merge", {name: types[name] for name in names}, [self._merge()])

    def _parts(self) -> str:
        assert self.partitions
        types, buffers = self.signature(), self.partitions.buffers.items()
        return "%parts " + " ".join(f"{kind}(%{name} : {types[name]})" for kind, name in buffers)

    def _results(self) -> str:
        return f"into %out lse(%lse : {self.signature()['lse']})" if self.lse else "into %out"

    def _merge(self) -> str:
        types = self.signature()
        return f"attn.merge {self._parts()} {self._results()} : {types['parts']} -> {types['out']}"

    def _slots(self) -> str:
        """The shape of the cache, without heads and columns."""
        return f"?x{self.page_size}" if self.page_size else "?x?" if self.is_batched else "?"

    def _cache_type(self, size: int, layout: Layout) -> str:
        heads = f"{self._slots()}x{self.kv_heads}"
        if layout == "columns":
            return f"memref<{heads}x{size}x{self.cache_dtype}, strided<[?, 1, ?, ?]>>"
        columns = f"{size // self.pack(size)}x{self.pack(size)}" if layout == "packed" else size
        return _rows(f"{heads}x{columns}", self.cache_dtype)

    def _scales_type(self) -> str:
        if self.scales == "tensor":
            return "memref<f32>"
        shapes = {"head": "?", "sequence": "?x?", "token": f"{self._slots()}x{self.kv_heads}"}
        shape = shapes[str(self.scales)]
        return f"memref<{shape}xf32, strided<[{'?, ' * shape.count('x')}?]>>"

    def _lists(self) -> dict[str, str]:
        """The argument of each clause of the view that takes a list of integers."""
        if self.is_batched:
            optional = {"rows": "cache_rows", "left": "padding"}
            return {"lengths": "lengths"} | {c: a for c, a in optional.items() if c in self.view}
        if not self.page_size:
            return {"starts": "k_starts"}
        clauses = {"csr": ["offsets", "last_page"], "csr_lengths": ["offsets", "lengths"]}
        return {clause: clause for clause in clauses.get(self.view, ["lengths"])}

    def _view(self, name: str) -> str:
        types = self.signature()
        clauses = " ".join(f"{clause}(%{argument})" for clause, argument in self._lists().items())
        if record := self.records.get(name):
            clauses += f" record({record}) tail(%{name}_tail : {types[f'{name}_tail']})"
        if self.scales:
            keyword = "token_scales" if self.scales == "token" else "scales"
            clauses += f" {keyword}(%{SCALES_OF[name]} : {self._scales_type()})"
        if not self.page_size:
            op = "batched_kv" if self.is_batched else "ragged_kv"
            return f"attn.{op} %{name} {clauses} : {types[name]}"
        table = "table" if self.view == "plain" else "indices"
        return f"attn.paged_kv %{name}[%{table}] {clauses} : {types[name]}, {types[table]}"

    def _operands(self) -> str:
        query = "invariant " * self.invariant + "causal " * self.causal + "%q"
        if self.op == "prefill":
            query += " starts(%q_starts)" + " longest(%longest)" * self.longest
        elif self.tokens != 1:
            query += f" tokens({self.tokens})"
        return (
            f"{query}, %k, %v scale(%scale)"
            + " window(%left, %right)" * self.window
            + " sinks(%sinks)" * self.sinks
            + " kv_heads(%head_map)" * self.head_map
        )

    def _regions(self) -> str:
        def region(head: str, body: str, result: str) -> str:
            return (
                f"\n  {head}%seq: i32, %head: i32, %qpos: i32, %kpos: i32) {{"
                f"\n    {body}\n    attn.yield %result : {result}\n  }}"
            )

        score = region("score(%s: f32, ", SCORES[self.score].body, "f32") if self.score else ""
        return score + (region("mask(", MASKS[self.mask].body, "i1") if self.mask else "")


def _rows(shape: str, dtype: str) -> str:
    """A memref whose last dimension is dense, and whose other strides are free."""
    return f"memref<{shape}x{dtype}, strided<[{'?, ' * shape.count('x')}1]>>"


def _function(name: str, types: dict[str, str], body: list[str]) -> str:
    arguments = ",".join(f"\n    %{argument}: {kind}" for argument, kind in types.items())
    return "\n  ".join([f"func.func @{name}({arguments}) {{", *body, "return\n}\n"])
