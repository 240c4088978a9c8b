"""Score and mask regions, each written twice: in MLIR, and in torch for the reference."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

Batch = Sequence[tuple[int, int]]
"""Each sequence's numbers of queries and keys."""


class Place(NamedTuple):
    """A region's arguments, shaped to broadcast to [heads, queries, keys]."""

    score: Tensor
    seq: int
    head: Tensor
    qpos: Tensor
    kpos: Tensor


@dataclass(frozen=True)
class Region:
    body: str
    """MLIR that defines %result."""
    evaluate: Callable[..., Tensor]
    """Takes a Place, and the buffers by name."""
    buffers: Mapping[str, tuple[str, Callable[[Batch], Tensor]]] = field(default_factory=dict)
    """The type and contents of each function argument that it reads."""


def _load(buffer: Tensor, *indices: Tensor) -> Tensor:
    """A load out of bounds gives 0."""
    inside, clamped = torch.tensor(True, device=buffer.device), []
    for index, extent in zip(indices, buffer.shape, strict=True):
        inside = inside & (index >= 0) & (index < extent)
        clamped.append(index.clamp(0, extent - 1))
    return buffer[tuple(clamped)].where(inside, 0)


def _seeded() -> torch.Generator:
    return torch.Generator().manual_seed(0)


def _draw_bias(batch: Batch) -> Tensor:
    """It hides some keys, and all from each sequence's second query."""
    queries, keys = (max([1, *counts]) for counts in zip((1, 1), *batch, strict=True))
    bias = 2 * torch.randn(len(batch), queries, keys, generator=_seeded())
    bias[:, 1:2] = -math.inf
    return bias.masked_fill(bias < -2, -math.inf).bfloat16()


def _draw_tree(_: Batch) -> Tensor:
    """Whether each of 48 draft tokens descends from each other."""
    ancestors, random = torch.eye(48, dtype=torch.int8), _seeded()
    for node in range(1, len(ancestors)):
        ancestors[node] |= ancestors[int(torch.randint(node, (), generator=random))]
    return ancestors


def _draw_bits(batch: Batch) -> Tensor:
    count = sum(queries * keys for queries, keys in batch) // 8 + 1
    return torch.randint(-128, 128, (count,), generator=_seeded(), dtype=torch.int8)


def _bit_origins(batch: Batch) -> Tensor:
    """Sequence s has the bit of (qpos, kpos) at origins[s, 0] + qpos * origins[s, 1] + kpos."""
    origins, start = [], 0
    for queries, keys in batch:
        origins += [start - (keys - queries) * keys, keys]
        start += queries * keys
    return torch.tensor(origins).int().view(-1, 2)


def _has_bit(at: Place, bits: Tensor, origins: Tensor) -> Tensor:
    bit = origins[at.seq, 0] + at.qpos * origins[at.seq, 1] + at.kpos
    return _load(bits, bit >> 3).long() >> (bit & 7) & 1 != 0


def _in_chunk(at: Place) -> Tensor:
    # To `divui`, a negative position is 2^32 more.
    start = at.qpos - at.qpos % 2**32 % 48
    return (at.kpos >= start) & (at.kpos < start + 48)


# The position of each sequence's first query.
_PREFIXES = {"prefixes": ("memref<?xi32>", lambda b: torch.tensor([k - q for q, k in b]).int())}

SCORES = {
    "softcap": Region(
        """%cap = arith.constant 3.0 : f32
    %ratio = arith.divf %s, %cap : f32
    %tanh = math.tanh %ratio : f32
    %result = arith.mulf %tanh, %cap : f32""",
        lambda at: torch.tanh(at.score / 3) * 3,
    ),
    "any_softcap": Region(
        """%limit = memref.load %cap[] : memref<f32>
    %ratio = arith.divf %s, %limit : f32
    %tanh = math.tanh %ratio : f32
    %result = arith.mulf %tanh, %limit : f32""",
        lambda at, cap: torch.tanh(at.score / cap) * cap,
        {"cap": ("memref<f32>", lambda _: torch.tensor(30.0))},
    ),
    "key_bias": Region(
        """%index = arith.index_cast %kpos : i32 to index
    %bias = memref.load %key_biases[%index] : memref<?xf32>
    %result = arith.addf %s, %bias : f32""",
        lambda at, key_biases: at.score + _load(key_biases, at.kpos),
        {"key_biases": ("memref<?xf32>", lambda _: torch.randn(1000, generator=_seeded()))},
    ),
    "alibi": Region(
        """%index = arith.index_cast %head : i32 to index
    %slope = memref.load %slopes[%index] : memref<?xf32>
    %offset = arith.subi %kpos, %qpos : i32
    %signed = arith.sitofp %offset : i32 to f32
    %distance = math.absf %signed : f32
    %penalty = arith.mulf %slope, %distance : f32
    %result = arith.subf %s, %penalty : f32""",
        lambda at, slopes: at.score - _load(slopes, at.head).double() * (at.kpos - at.qpos).abs(),
        {"slopes": ("memref<?xf32>", lambda _: 0.6 ** (1.0 + torch.arange(128) % 8))},
    ),
    # Distances run off both ends of the buffer.
    "relative_bias": Region(
        """%distance = arith.subi %qpos, %kpos : i32
    %shifted = arith.addi %distance, %seq : i32
    %index = arith.index_cast %shifted : i32 to index
    %bias = memref.load %biases[%index] : memref<?xf32>
    %result = arith.addf %s, %bias : f32""",
        lambda at, biases: at.score + _load(biases, at.qpos - at.kpos + at.seq),
        {"biases": ("memref<?xf32>", lambda _: 2 * torch.randn(40, generator=_seeded()))},
    ),
    "bias": Region(
        """%sequence = arith.index_cast %seq : i32 to index
    %prefix = memref.load %prefixes[%sequence] : memref<?xi32>
    %query = arith.subi %qpos, %prefix : i32
    %row = arith.index_cast %query : i32 to index
    %column = arith.index_cast %kpos : i32 to index
    %narrow = memref.load %bias_table[%sequence, %row, %column] : memref<?x?x?xbf16>
    %bias = arith.extf %narrow : bf16 to f32
    %result = arith.addf %s, %bias : f32""",
        lambda at, prefixes, bias_table: (
            at.score + _load(bias_table[at.seq], at.qpos - prefixes[at.seq], at.kpos)
        ),
        {**_PREFIXES, "bias_table": ("memref<?x?x?xbf16>", _draw_bias)},
    ),
}

MASKS = {
    # Affine, so it bounds the tiles that are visited.
    "band": Region(
        """%gap = arith.constant 3 : i32
    %first = arith.constant 21 : i32
    %last = arith.subi %qpos, %gap : i32
    %before = arith.cmpi slt, %kpos, %last : i32
    %after = arith.cmpi sge, %kpos, %first : i32
    %result = arith.andi %before, %after : i1""",
        lambda at: (at.kpos < at.qpos - 3) & (at.kpos >= 21),
    ),
    # Its first tiles are wholly hidden from late queries.
    "chunked": Region(
        """%bits = arith.constant 5 : i32
    %qchunk = arith.shrsi %qpos, %bits : i32
    %kchunk = arith.shrsi %kpos, %bits : i32
    %result = arith.cmpi eq, %qchunk, %kchunk : i32""",
        lambda at: at.qpos >> 5 == at.kpos >> 5,
    ),
    # A disjunction of affine terms bounds nothing.
    "sinks": Region(
        """%kept = arith.constant 4 : i32
    %reach = arith.constant 20 : i32
    %distance = arith.subi %qpos, %kpos : i32
    %sink = arith.cmpi slt, %kpos, %kept : i32
    %near = arith.cmpi sle, %distance, %reach : i32
    %result = arith.ori %sink, %near : i1""",
        lambda at: (at.kpos < 4) | (at.qpos - at.kpos <= 20),
    ),
    "lookup": Region(
        """%zero = arith.constant 0 : i8
    %shift = arith.addi %seq, %head : i32
    %position = arith.addi %kpos, %shift : i32
    %index = arith.index_cast %position : i32 to index
    %flag = memref.load %flags[%index] : memref<?xi8>
    %result = arith.cmpi ne, %flag, %zero : i8""",
        lambda at, flags: _load(flags, at.kpos + at.seq + at.head) != 0,
        {"flags": ("memref<?xi8>", lambda _: torch.randint(2, (200,), generator=_seeded()).char())},
    ),
    # Unlike "chunked", this form bounds the tiles.
    "aligned_chunks": Region(
        """%size = arith.constant 48 : i32
    %chunk = arith.divui %qpos, %size : i32
    %start = arith.muli %chunk, %size : i32
    %end = arith.addi %start, %size : i32
    %after = arith.cmpi sge, %kpos, %start : i32
    %before = arith.cmpi slt, %kpos, %end : i32
    %result = arith.andi %after, %before : i1""",
        _in_chunk,
    ),
    "some_causal": Region(
        """%zero = arith.constant 0 : i32
    %far = arith.constant 536870912 : i32
    %sequence = arith.index_cast %seq : i32 to index
    %flag = memref.load %is_causal[%sequence] : memref<?xi1>
    %reach = arith.select %flag, %zero, %far : i32
    %last = arith.addi %qpos, %reach : i32
    %result = arith.cmpi sle, %kpos, %last : i32""",
        lambda at, is_causal: (at.kpos <= at.qpos) | ~is_causal[at.seq],
        {"is_causal": ("memref<?xi1>", lambda batch: torch.arange(len(batch)) % 3 != 0)},
    ),
    # Draft tokens see the prefix and their ancestors.
    "tree": Region(
        """%zero = arith.constant 0 : i8
    %sequence = arith.index_cast %seq : i32 to index
    %prefix = memref.load %prefixes[%sequence] : memref<?xi32>
    %node = arith.subi %qpos, %prefix : i32
    %other = arith.subi %kpos, %prefix : i32
    %row = arith.index_cast %node : i32 to index
    %column = arith.index_cast %other : i32 to index
    %flag = memref.load %ancestors[%row, %column] : memref<?x?xi8>
    %is_ancestor = arith.cmpi ne, %flag, %zero : i8
    %is_prefix = arith.cmpi slt, %kpos, %prefix : i32
    %result = arith.ori %is_prefix, %is_ancestor : i1""",
        lambda at, prefixes, ancestors: (
            (at.kpos < prefixes[at.seq])
            | (_load(ancestors, at.qpos - prefixes[at.seq], at.kpos - prefixes[at.seq]) != 0)
        ),
        {**_PREFIXES, "ancestors": ("memref<?x?xi8>", _draw_tree)},
    ),
    # FlashInfer's packed form: a bit for each query and key, the lowest first.
    "bits": Region(
        """%c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %three = arith.constant 3 : i32
    %seven = arith.constant 7 : i32
    %sequence = arith.index_cast %seq : i32 to index
    %origin = memref.load %origins[%sequence, %c0] : memref<?x2xi32>
    %pitch = memref.load %origins[%sequence, %c1] : memref<?x2xi32>
    %row = arith.muli %qpos, %pitch : i32
    %start = arith.addi %origin, %row : i32
    %bit = arith.addi %start, %kpos : i32
    %whole = arith.shrsi %bit, %three : i32
    %index = arith.index_cast %whole : i32 to index
    %byte = memref.load %bits[%index] : memref<?xi8>
    %wide = arith.extui %byte : i8 to i32
    %within = arith.andi %bit, %seven : i32
    %shifted = arith.shrui %wide, %within : i32
    %result = arith.trunci %shifted : i32 to i1""",
        _has_bit,
        {"bits": ("memref<?xi8>", _draw_bits), "origins": ("memref<?x2xi32>", _bit_origins)},
    ),
    # vLLM's: the two nearest blocks of 16, and every third, in a phase that slides with the head.
    "block_sparse": Region(
        """%zero = arith.constant 0 : i32
    %local = arith.constant 2 : i32
    %stride = arith.constant 3 : i32
    %size = arith.constant 16 : i32
    %qblock = arith.floordivsi %qpos, %size : i32
    %kblock = arith.divsi %kpos, %size : i32
    %slid = arith.addi %kblock, %head : i32
    %phase = arith.remsi %slid, %stride : i32
    %is_stripe = arith.cmpi eq, %phase, %zero : i32
    %distance = arith.subi %qblock, %kblock : i32
    %is_near = arith.cmpi slt, %distance, %local : i32
    %result = arith.ori %is_stripe, %is_near : i1""",
        lambda at: ((at.kpos // 16 + at.head) % 3 == 0) | (at.qpos // 16 - at.kpos // 16 < 2),
    ),
}
