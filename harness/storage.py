"""Draws the contents of a cache, and lays tensors out in memory."""

import math
from collections.abc import Iterable
from typing import Literal

import torch
from torch import Tensor

from attnc.records import Record
from harness.program import DTYPES, Layout, Program

Order = Literal["NHD", "HND", "interleaved"]
"""How rows lie: tokens outside heads, heads outside tokens, or that with V beside K."""

# The standard deviation of stored values that have a scale: most of the type's range is in use.
_SPREAD = {"f8E4M3FN": 40.0, "f8E5M2": 300.0, "i8": 30.0}


def raw(tensor: Tensor) -> Tensor:
    """The same memory in a type that every torch operation takes."""
    return tensor.view(torch.uint8) if tensor.itemsize == 1 else tensor


def integers(values: Iterable[int], device: torch.device) -> Tensor:
    return torch.tensor(list(values), dtype=torch.int32, device=device)


def narrow(values: Tensor, dtype: str) -> Tensor:
    """Rounds to `dtype`, saturating."""
    if dtype == "i8":
        return values.round().clamp_(-128, 127).to(torch.int8)
    if DTYPES[dtype].itemsize == 1:
        largest = torch.finfo(DTYPES[dtype]).max
        values = values.clamp(-largest, largest)
    return values.to(DTYPES[dtype])


def normal(shape: tuple[int, ...], dtype: str, spread: float, random: torch.Generator) -> Tensor:
    wide = DTYPES[dtype] if DTYPES[dtype].itemsize > 1 else torch.float16
    values = torch.randn(shape, generator=random, dtype=wide, device=random.device)
    return narrow(values if spread == 1 else values.mul_(spread), dtype)


def poison(tensor: Tensor, where: Tensor) -> None:
    """NaN, or 127 in an integer, wherever `where` holds in the leading dimensions."""
    where = where.view(*where.shape, *[1] * (tensor.dim() - where.dim()))
    raw(tensor).masked_fill_(where, 0x7F if tensor.itemsize == 1 else math.nan)


def draw_scales(
    program: Program, slots: tuple[int, ...], sequences: int, random: torch.Generator
) -> Tensor:
    """Those that `program.scales` names, over two octaves."""
    heads = program.kv_heads
    shapes = {"tensor": (), "head": (heads,), "sequence": (sequences, heads)}
    shape = shapes.get(str(program.scales), (*slots, heads))
    scales: Tensor = 2 ** (2 * torch.rand(shape, generator=random, device=random.device) - 1.5)
    return scales


def draw_blocks(
    record: Record, lead: tuple[int, ...], random: torch.Generator
) -> tuple[Tensor, Tensor]:
    """The codes and the scales of block-scaled records whose values are about 1, as int8."""
    shape, device = (*lead, record.size - record.tail), random.device
    (field,) = record.fields
    if field.bits == 4:
        spread = 3
        codes = torch.randint(-128, 128, shape, generator=random, dtype=torch.int8, device=device)
    else:
        spread = 40
        codes = normal(shape, field.code, spread, random).view(torch.int8)
    octaves = 2 * torch.rand(*lead, record.tail, generator=random, device=device) - 1.5
    is_power = field.scales and field.scales.code == "f8E8M0FNU"
    scales = (2**octaves / spread).to(torch.float8_e8m0fnu if is_power else torch.float8_e4m3fn)
    return codes, scales.view(torch.int8)


def draw_cache(
    program: Program, slots: tuple[int, ...], size: int, sequences: int, random: torch.Generator
) -> tuple[Tensor, Tensor | None]:
    """Stored values as [*slots, heads, size], and scales that make them about unit-normal."""
    dtype, heads = program.cache_dtype, program.kv_heads
    if not program.scales:
        return normal((*slots, heads, size), dtype, 2 if dtype == "i8" else 1, random), None
    scales = draw_scales(program, slots, sequences, random)
    stored = normal((*slots, heads, size), dtype, _SPREAD[dtype], random)
    return stored, scales / _SPREAD[dtype]


def reorder(tensor: Tensor, *dimensions: int) -> Tensor:
    """A copy in which `dimensions` go from the slowest to the fastest."""
    copy = torch.empty_permuted(tensor.shape, dimensions, dtype=tensor.dtype, device=tensor.device)
    return copy.copy_(tensor)


def heads_outside(tensor: Tensor, rank: int) -> Tensor:
    """A copy in which heads, which follow `rank` dimensions of slots, go outside the tokens."""
    return reorder(tensor, *range(rank - 1), rank, rank - 1, *range(rank + 1, tensor.dim()))


def arrange(cache: Tensor, layout: Layout, order: Order, pack: int) -> Tensor:
    if layout == "packed":
        return reorder(torch.unflatten(cache, -1, (cache.shape[-1] // pack, pack)), 0, 2, 3, 1, 4)
    if layout == "columns":
        return reorder(cache, 0, 2, 3, 1)
    return cache if order == "NHD" else heads_outside(cache, cache.dim() - 2)


def interleave(keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    both = torch.cat([raw(keys), raw(values)], dim=-1).view(keys.dtype)
    both = heads_outside(both, both.dim() - 2)
    return both[..., : keys.shape[-1]], both[..., keys.shape[-1] :]


def misalign(tensor: Tensor) -> Tensor:
    """A copy that starts one element past an aligned address, and has odd strides."""
    strides, span = [0] * tensor.dim(), 1
    for dimension in sorted(range(tensor.dim()), key=lambda d: (tensor.stride(d), -d)):
        strides[dimension] = span
        span = span * max(1, tensor.shape[dimension]) | 1
    memory = tensor.new_empty(span + 1)
    poison(memory, memory.new_ones((), dtype=torch.bool))
    return memory.as_strided(tensor.shape, strides, 1).copy_(tensor)
