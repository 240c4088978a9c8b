"""What an attention call fixes at compile time."""

import hashlib
from dataclasses import dataclass
from typing import Literal

import torch

from attnc._ir.region import Region
from attnc._ir.types import ELEMENTS
from attnc._launch.records import describe_record
from attnc.records import Record

Layout = Literal["paged", "csr", "ragged", "batched", "pooled"]


@dataclass(frozen=True)
class Memory:
    """How keys or values are stored."""

    dtype: torch.dtype
    head_size: int
    columns: int = 0
    """If not 0, the head is split into runs of this many elements."""
    transposed: bool = False
    """Tokens are adjacent, instead of a head's elements."""
    unaligned: bool = False
    scales: Literal["scale", "token_scales"] | None = None
    record: Record | None = None
    """If there is one, `dtype` is what it is read as."""

    def describe(self, prefix: str) -> list[str]:
        traits = [
            self.columns and f"x{self.columns}",
            self.transposed and "transposed",
            self.unaligned and "unaligned",
            self.scales,
            self.record and describe_record(self.record),
        ]
        head = f"{prefix}{self.head_size}{ELEMENTS[self.dtype]}"
        return [head, *(trait for trait in traits if trait)]


@dataclass(frozen=True)
class KeyList:
    """How queries list their keys. The strings are the names of arguments."""

    name: str
    counts: str | None
    is_shared: bool
    """All KV heads have the same list."""
    granule: int
    skips_outside: bool

    def describe(self) -> list[str]:
        traits = [not self.is_shared and "per_head", self.counts, self.skips_outside and "skipping"]
        return [f"{self.name}{self.granule}", *(trait for trait in traits if trait)]


@dataclass(frozen=True)
class Extra:
    """A second pool of keys."""

    page: int
    keys: Memory
    key_list: KeyList


@dataclass(frozen=True)
class Variant:
    is_decode: bool
    """Each sequence has one query, and there is no `q_starts`."""
    heads: int
    kv_heads: int
    dtype: torch.dtype
    out_dtype: torch.dtype
    layout: Layout
    page: int | None
    keys: Memory
    values: Memory | int
    """An integer stands for that many leading columns of the keys."""
    features: frozenset[str]
    """'causal', 'invariant', and the optional arguments that are present."""
    dtypes: tuple[tuple[str, torch.dtype], ...] = ()
    """Of those arguments that may have several."""
    partition_size: int | None = None
    score_mod: Region | None = None
    mask_mod: Region | None = None
    has_limits: bool = False
    """Whether what the regions read bounds the lengths. That follows from the rest."""
    key_list: KeyList | None = None
    extra: Extra | None = None

    @property
    def v_head_size(self) -> int:
        return self.values if isinstance(self.values, int) else self.values.head_size

    @property
    def name(self) -> str:
        """Says all of the above. `attn-compile --model` names its functions alike."""
        words = ["decode" if self.is_decode else "prefill", ELEMENTS[self.dtype]]
        if self.out_dtype != self.dtype:
            words.append(f"to_{ELEMENTS[self.out_dtype]}")
        words += [f"h{self.heads}", f"kv{self.kv_heads}", f"{self.layout}{self.page or ''}"]
        words += self.keys.describe("k")
        values = self.values
        words += [f"slice{values}"] if isinstance(values, int) else values.describe("v")
        if self.key_list:
            words += self.key_list.describe()
        if extra := self.extra:
            words += [f"pooled{extra.page}", *extra.keys.describe("k"), *extra.key_list.describe()]
        dtypes = {name: str(dtype).removeprefix("torch.") for name, dtype in self.dtypes}
        words += [f"{name}_{dtypes.get(name, '')}".rstrip("_") for name in sorted(self.features)]
        if self.partition_size:
            words.append(f"partition{self.partition_size}")
        if self.score_mod or self.mask_mod:
            traced = repr((self.score_mod, self.mask_mod)).encode()
            words.append(f"mod{hashlib.sha256(traced).hexdigest()[:16]}")
        return "_".join(words)
