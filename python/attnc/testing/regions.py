"""Score and mask regions, each written twice: in MLIR, and in torch for the reference."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor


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
    buffers: Mapping[str, tuple[str, Tensor]] = field(default_factory=dict)
    """The type and contents of each function argument that it reads."""


def _load(buffer: Tensor, index: Tensor) -> Tensor:
    """A load out of bounds gives 0."""
    inside = (index >= 0) & (index < len(buffer))
    return buffer[index.clamp(0, len(buffer) - 1)] * inside


_RANDOM = torch.Generator().manual_seed(0)

SCORES = {
    "softcap": Region(
        """%cap = arith.constant 3.0 : f32
    %ratio = arith.divf %s, %cap : f32
    %tanh = math.tanh %ratio : f32
    %result = arith.mulf %tanh, %cap : f32""",
        lambda at: torch.tanh(at.score / 3) * 3,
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
        {"slopes": ("memref<?xf32>", 0.6 ** (1.0 + torch.arange(128) % 8))},
    ),
    # Distances run off both ends of the buffer.
    "relative_bias": Region(
        """%distance = arith.subi %qpos, %kpos : i32
    %shifted = arith.addi %distance, %seq : i32
    %index = arith.index_cast %shifted : i32 to index
    %bias = memref.load %biases[%index] : memref<?xf32>
    %result = arith.addf %s, %bias : f32""",
        lambda at, biases: at.score + _load(biases, at.qpos - at.kpos + at.seq),
        {"biases": ("memref<?xf32>", 2 * torch.randn(40, generator=_RANDOM))},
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
        """%sinks = arith.constant 4 : i32
    %reach = arith.constant 20 : i32
    %distance = arith.subi %qpos, %kpos : i32
    %sink = arith.cmpi slt, %kpos, %sinks : i32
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
        {"flags": ("memref<?xi8>", torch.randint(2, (200,), generator=_RANDOM, dtype=torch.int8))},
    ),
}
