"""Inputs and float64 results for sparse attention, records and the indexer."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from attnc.records import Field, Record

# By name, as the torch of vLLM 0.7 lacks one.
_TYPES = {
    "bf16": "bfloat16",
    "f16": "float16",
    "f32": "float32",
    "f8E4M3FN": "float8_e4m3fn",
    "f8E5M2": "float8_e5m2",
    "f8E8M0FNU": "float8_e8m0fnu",
    "i8": "int8",
}
E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6)


def _get_dtype(field: Field) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, _TYPES[field.code])
    return dtype


def read_field(rows: Tensor, field: Field) -> Tensor:
    """In float64, from the bytes [..., size] of whole records."""
    raw = rows[..., field.offset : field.end].clone(memory_format=torch.contiguous_format)
    if field.code == "f4E2M1FN":
        codes = torch.stack([raw & 15, raw >> 4], -1).flatten(-2)
        values = torch.tensor(E2M1, dtype=torch.float64, device=rows.device)[codes.long()]
    else:
        values = raw.flatten().view(_get_dtype(field)).view(*raw.shape[:-1], field.count)
        values = values.float().double()
    if not field.scales:
        return values
    group = field.count // field.scales.count
    return values * read_field(rows, field.scales).repeat_interleave(group, -1)


def join_tails(cache: Tensor, record: Record) -> Tensor:
    """A copy of a cache [pages, page, heads, size] in which each record's bytes lie together."""
    *lead, _ = cache.shape
    body = record.size - record.tail
    parts = cache.flatten(1).tensor_split([math.prod(lead[1:]) * body], 1)
    return torch.cat([parts[0].reshape(*lead, body), parts[1].reshape(*lead, record.tail)], -1)


def part_tails(rows: Tensor, record: Record) -> Tensor:
    """The reverse. Pages are padded to a multiple of 16 bytes."""
    parts = [part.flatten(1) for part in rows.tensor_split([record.size - record.tail], -1)]
    size = rows.shape[1:].numel()
    pages = torch.cat([*parts, rows.new_zeros(len(rows), -size % 16)], 1)
    return pages[:, :size].view(rows.shape)


def decode(rows: Tensor, record: Record, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    """The values of whole records, as `dtype`."""
    return torch.cat([read_field(rows, field) for field in record.fields], -1).float().to(dtype)


def _draw_field(rows: Tensor, field: Field, values: Tensor) -> None:
    if field.code == "f4E2M1FN":
        rows[..., field.offset : field.end].random_(256)
    else:
        rows[..., field.offset : field.end] = values.to(_get_dtype(field)).view(torch.uint8)


def draw_records(record: Record, lead: tuple[int, ...], device: str | torch.device) -> Tensor:
    """Whole records whose values are about 1, with a different scale in each group."""
    rows = torch.zeros((*lead, record.size), dtype=torch.uint8, device=device)
    for field in record.fields:
        spread = 1 if not field.scales else 3 if field.bits == 4 else 20
        _draw_field(rows, field, spread * torch.randn(*lead, field.count, device=device))
        if scales := field.scales:
            exponents = 2 * torch.rand(*lead, scales.count, device=device) - 1
            _draw_field(rows, scales, 2**exponents / spread)
    return rows


class Result(NamedTuple):
    out: Tensor
    lse: Tensor
    key_lse: Tensor
    key_max: Tensor


def attend_to(
    q: Tensor,
    keys: Tensor,
    values: Tensor,
    scale: float,
    sinks: Tensor | None = None,
    change: Callable[[Tensor], Tensor] = lambda scores: scores,
) -> Result:
    """One token's heads [H, D] on the keys [n, D] that they all list. `change` takes [H, n]."""
    scores = change(q.double() @ keys.double().T * scale)
    nothing = scores.new_full((len(q), 1), -math.inf)
    bare = torch.cat([scores, nothing], 1)
    lse = torch.cat([scores, nothing if sinks is None else sinks.double()[:, None]], 1).logsumexp(1)
    out = (scores - lse[:, None]).exp().nan_to_num(0) @ values.double()
    key_lse = bare.logsumexp(1).nan_to_num(math.nan, math.inf, math.inf)
    return Result(out, lse, key_lse, bare.amax(1))


def list_positions(entries: Tensor, granule: int, keys: int) -> Tensor:
    """Those that a list stands for, among so many `keys`."""
    entries = entries[entries >= 0].long()
    positions = entries[:, None] * granule + torch.arange(granule, device=entries.device)
    return positions[positions < keys]


def score_keys(q: Tensor, keys: Tensor, scales: Tensor, weights: Tensor) -> Tensor:
    """The indexer's logits [T, N] of queries [T, H, D] for keys [N, D]."""
    products = (q.float().double() @ keys.float().double().T).relu()
    return (products * weights.double()[..., None]).sum(1) * scales.double()
