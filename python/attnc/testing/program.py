"""Writes `attn` programs."""

from dataclasses import dataclass, fields
from typing import Literal

import torch

from attnc.testing.regions import MASKS, SCORES, Region

DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}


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
    out_dtype: str | None = None
    """Only a merge can write another type than the inputs'."""
    page_size: int | None = 16
    """None for ragged keys."""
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

    def __str__(self) -> str:
        changed = [
            f.name if value is True else f"{f.name}={value}"
            for f in fields(self)[1:]
            if (value := getattr(self, f.name)) != f.default
        ]
        return "-".join([self.op, *changed]).replace(" ", "")

    @property
    def v_size(self) -> int:
        return self.v_head_size or self.head_size

    @property
    def regions(self) -> list[Region]:
        return [t[name] for t, name in ((SCORES, self.score), (MASKS, self.mask)) if name]

    def signature(self) -> dict[str, str]:
        """The type of each argument, in order."""
        lead = f"?x{self.page_size}" if self.page_size else "?"
        types = {
            "q": _rows(f"?x{self.q_heads}x{self.head_size}", self.dtype),
            "keys": _rows(f"{lead}x{self.kv_heads}x{self.head_size}", self.dtype),
            "values": _rows(f"{lead}x{self.kv_heads}x{self.v_size}", self.dtype),
        }
        if self.op == "prefill":
            types["q_starts"] = "memref<?xi32>"
        if self.page_size:
            types |= {"table": "memref<?x?xi32, strided<[?, 1]>>", "lengths": "memref<?xi32>"}
        else:
            types["k_starts"] = "memref<?xi32>"
        types["scale"] = "f32"
        if self.window:
            types |= {"left": "i32", "right": "i32"}
        for region in self.regions:
            types |= {name: memref for name, (memref, _) in region.buffers.items()}
        if self.partitions:
            types["parts"] = f"memref<?x{self.q_heads}x?x{self.v_size}x{self.partitions.dtype}>"
            for name in self.partitions.buffers.values():
                types[name] = f"memref<?x{self.q_heads}x?xf32>"
        types["out"] = _rows(f"?x{self.q_heads}x{self.v_size}", self.out_dtype or self.dtype)
        if self.lse:
            types["lse"] = f"memref<?x{self.q_heads}xf32, strided<[?, ?]>>"
        return types

    def text(self) -> str:
        types = self.signature()
        page = f", page = {self.page_size}" if self.page_size else ""
        k_type, v_type = (
            f"!attn.kv<heads = {self.kv_heads}, dim = {size}, {self.dtype}{page}>"
            for size in (self.head_size, self.v_size)
        )
        body = [
            f"%k = {self._view('keys')} -> {k_type}",
            f"%v = {self._view('values')} -> {v_type}",
        ]

        inputs = f"{types['q']}, {k_type}, {v_type}"
        schedule = f" {{schedule = #attn.schedule<{self.schedule}>}}" if self.schedule else ""
        results = f"into %out lse(%lse : {types['lse']})" if self.lse else "into %out"
        if self.partitions:
            size = f" partition_size({self.partitions.size})" if self.partitions.size else ""
            parts = "%parts " + " ".join(
                f"{statistic}(%{name} : {types[name]})"
                for statistic, name in self.partitions.buffers.items()
            )
            body += [
                f"attn.partial {self._operands()}{size} into {parts}{schedule}",
                f"    : {inputs} -> {types['parts']}{self._regions()}",
                f"attn.merge {parts} {results} : {types['parts']} -> {types['out']}",
            ]
        else:
            body += [
                f"attn.{self.op} {self._operands()} {results}{schedule}",
                f"    : {inputs} -> {types['out']}{self._regions()}",
            ]
        return _function("attention", types, body)

    def merge_text(self) -> str:
        """A program whose one function, `merge`, is only the second step."""
        assert self.partitions
        assert self.lse
        statistics = self.partitions.buffers
        signature = self.signature()
        types = {name: signature[name] for name in ("parts", *statistics.values(), "out", "lse")}
        operands = " ".join(f"{kind}(%{name} : {types[name]})" for kind, name in statistics.items())
        body = [
            f"attn.merge %parts {operands} into %out lse(%lse : {types['lse']})",
            f"    : {types['parts']} -> {types['out']}",
        ]
        return _function("merge", types, body)

    def _view(self, name: str) -> str:
        types = self.signature()
        if not self.page_size:
            return f"attn.ragged_kv %{name} starts(%k_starts) : {types[name]}"
        return f"attn.paged_kv %{name}[%table] lengths(%lengths) : {types[name]}, {types['table']}"

    def _operands(self) -> str:
        query = "causal %q" if self.causal else "%q"
        if self.op == "prefill":
            query += " starts(%q_starts)"
        elif self.tokens != 1:
            query += f" tokens({self.tokens})"
        return f"{query}, %k, %v scale(%scale)" + (" window(%left, %right)" if self.window else "")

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
