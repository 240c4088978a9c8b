"""Writes the `score`, `mask` and `valid` regions of a variant."""

import functools
import operator
from collections.abc import Iterator

import torch

from attnc._attention.variant import Variant
from attnc._ir.scalar import Body, Scalar
from attnc._ir.types import INT_LIST

_PLACE = "%seq: i32, %head: i32, %qpos: i32, %kpos: i32"
_LENGTHS = "%seq: i32, %queries: i32, %keys: i32"

# Further than any key is from a query, yet safe to add to a position.
_FAR = 2**29


class Regions:
    """Adds what they read to the function's `arguments`."""

    def __init__(self, variant: Variant, arguments: dict[str, str]) -> None:
        self.variant, self.has = variant, variant.features.__contains__
        self.body = Body("t", arguments)
        self.seq, self.head, self.qpos, self.kpos = (
            self.body.argument(name, "i32") for name in ("seq", "head", "qpos", "kpos")
        )

    def write(self) -> list[str]:
        score = self.score(self.body.argument("s", "f32"))
        lines = self.close(f"score(%s: f32, {_PLACE})", score)
        lines += self.require_all(f"mask({_PLACE})", self.conditions())
        return lines + self.require_all(f"valid({_LENGTHS})", self.limits())

    def require_all(self, head: str, conditions: Iterator[Scalar]) -> list[str]:
        first = next(conditions, None)
        if first is None:
            return []
        return self.close(head, functools.reduce(operator.and_, conditions, first))

    def close(self, head: str, result: Scalar) -> list[str]:
        ops, self.body.lines = self.body.lines, []
        end = f"attn.yield {result.name} : {result.type}"
        return [f"{head} {{", *(f"  {op}" for op in [*ops, end]), "}"] if ops else []

    def load(self, name: str, *indices: object) -> Scalar:
        dtype = dict(self.variant.dtypes).get(name, torch.float32)
        return self.body.load(name, dtype, indices)

    def entry(self, name: str, index: object) -> Scalar:
        """Of a list of integers."""
        return self.body.load(name, torch.int32, [index], INT_LIST)

    def count(self, starts: str) -> Scalar:
        return self.entry(starts, self.seq + 1) - self.entry(starts, self.seq)

    def key_count(self) -> Scalar:
        if self.variant.layout == "ragged":
            return self.count("k_starts")
        if self.has("last_page"):
            pages = self.count("page_starts")
            keys = (pages - 1) * self.variant.page + self.entry("last_page", self.seq)
            return self.body.where(pages > 0, keys, 0)
        keys = self.entry("lengths", self.seq)
        return keys - self.entry("left_padding", self.seq) if self.has("left_padding") else keys

    def first_position(self) -> Scalar:
        """Of the sequence's first query."""
        return self.key_count() - self.query_count()

    def query_count(self) -> Scalar | int:
        return 1 if self.variant.is_decode else self.count("q_starts")

    def head_of(self, mask: str) -> Scalar | int:
        return self.head if self.has(f"{mask}_per_head") else 0

    def divide(self, position: Scalar, size: object) -> Scalar:
        return self.body.apply("arith.divui", None, position, size)

    def score(self, score: Scalar) -> Scalar:
        seq, head, qpos, kpos = self.seq, self.head, self.qpos, self.kpos
        if self.has("q_scale"):
            if self.has("kv_head_map"):
                kv_head = self.entry("kv_head_map", head)
            else:
                kv_head = self.divide(head, self.variant.heads // self.variant.kv_heads)
            score = score * self.load("q_scale", seq, kv_head)
        if self.has("softcap"):
            cap = self.body.declare("softcap", "f32")
            score = self.body.apply(None, "math.tanh", score / cap) * cap
        if self.has("alibi_slopes"):
            score = score - self.load("alibi_slopes", seq, head) * abs((qpos - kpos).cast("f32"))
        if self.has("bias"):
            score = score + self.load("bias", seq, head, qpos - self.first_position(), kpos)
        if self.has("tree_bias"):
            # Earlier keys are out of its bounds, and so read 0.
            first = self.first_position()
            score = score + self.load("tree_bias", seq, qpos - first, kpos - first)
        mod = self.variant.score_mod
        return mod.inline(self.body, score) if mod else score

    def conditions(self) -> Iterator[Scalar]:
        """Those that are linear in the positions need no list of tiles."""
        seq, qpos, kpos = self.seq, self.qpos, self.kpos
        if self.has("causal_each"):
            yield kpos <= qpos + self.body.where(self.load("causal_each", seq), 0, _FAR)
        if self.has("chunk"):
            chunk = self.body.declare("chunk", "i32")
            start = self.divide(qpos, chunk) * chunk
            yield kpos >= start
            yield kpos < start + chunk
            # Queries that outnumber the keys have negative positions, in no chunk.
            if not self.has("causal") and not self.variant.is_decode:
                yield qpos >= 0
        if self.has("mask"):
            yield self.load("mask", seq, self.head_of("mask"), qpos - self.first_position(), kpos)
        if self.has("tree_mask"):
            first = self.first_position()
            yield (kpos < first) | self.load("tree_mask", seq, qpos - first, kpos - first)
        if self.has("bit_mask"):
            bit = (qpos - self.first_position()).cast("i64") * self.key_count() + kpos
            byte = self.load("bit_mask", self.entry("bit_mask_starts", seq) + (bit >> 3))
            yield ((byte >> (bit & 7).cast("i32")) & 1) != 0
        if self.has("block_mask"):
            row = self.divide(qpos, self.body.declare("block_rows", "i32"))
            column = self.divide(kpos, self.body.declare("block_columns", "i32"))
            yield self.load("block_mask", seq, self.head_of("block_mask"), row, column)
        if self.variant.mask_mod:
            yield self.variant.mask_mod.inline(self.body)

    def whole_mask(self) -> Scalar:
        """With all that the op itself hides, for a region that has %query in place of %qpos."""
        query, qpos, kpos = self.body.argument("query", "i32"), self.qpos, self.kpos
        self.body.lines.append(f"%qpos = arith.addi %query, {self.first_position().name} : i32")
        conditions = [query < self.query_count(), kpos < self.key_count(), *self.conditions()]
        if self.has("causal"):
            conditions.append(kpos <= qpos)
        for side, distance in (("left", qpos - kpos), ("right", kpos - qpos)):
            if self.has("window"):
                most = self.body.declare(side, "i32")
                conditions.append((most < 0) | (distance <= most))
        return functools.reduce(operator.and_, conditions)

    def limits(self) -> Iterator[Scalar]:
        """A sequence that fails one would read past the end of a mask."""
        queries, keys = (self.body.argument(name, "i32") for name in ("queries", "keys"))
        if self.variant.has_limits:
            yield queries <= self.body.declare("most_queries", "i32")
            yield keys <= self.body.declare("most_keys", "i32")
            yield queries - keys <= self.body.declare("most_early_queries", "i32")
        if self.has("bit_mask"):
            first, end = (self.entry("bit_mask_starts", self.seq + n) for n in (0, 1))
            yield (first >= 0) & (end <= self.body.declare("bit_mask_size", "i32"))
            yield queries.cast("i64") * keys <= (end.cast("i64") - first) * 8
