"""`torch.ops.attnc.classify_blocks`: how much of each block of scores a mask leaves."""

import hashlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from attnc._attention import mods
from attnc._ir.function import FunctionBuilder
from attnc._ir.scalar import Body, Scalar
from attnc._ir.types import buffer_type
from attnc._launch.operands import Operands, refuse
from attnc._launch.plan import launch
from attnc._mods.compose import HIDDEN
from attnc._mods.recorder import Recording
from attnc._runtime.ops import Op, names_in

LARGEST_BLOCK = 4096

_SCHEMA = (
    "Tensor(a!) states, SymInt queries, SymInt keys, SymInt rows, SymInt columns, "
    "bool checks_extents"
)
_NAMES = tuple(names_in(_SCHEMA))


class Classification(FunctionBuilder):
    """Writes `states` for the numbers `queries` and `keys`."""

    def __init__(self) -> None:
        super().__init__("classify")

    def finish(self, visible: Scalar, rows: int, columns: int, query: str = "qpos") -> None:
        """The mask is all of `visible`'s body. `query` names the region's third argument."""
        kind = buffer_type(["?"] * 4, "i8")
        self.lines = [
            f"attn.classify_blocks queries({self.use('queries', 'i32')})"
            f" keys({self.use('keys', 'i32')}) block({rows}, {columns})",
            f"    into {self.use('states', kind)} : {kind}",
            f"mask(%seq: i32, %head: i32, %{query}: i32, %kpos: i32) {{",
            *(f"  {op}" for op in [*visible.body.lines, f"attn.yield {visible.name} : i1"]),
            "}",
        ]
        self.words += [f"{rows}x{columns}", hashlib.sha256(self.text().encode()).hexdigest()[:16]]


def _bind(operands: Operands) -> list[FunctionBuilder]:
    sequences, heads, _, _ = operands.check("states", (torch.int8,), [None] * 4).shape
    queries, keys = (operands.integer(name, 0) for name in ("queries", "keys"))
    rows, columns = (operands.integer(name, 1, LARGEST_BLOCK) for name in ("rows", "columns"))
    region = mods.bind_mod(operands, "mask")
    assert region
    counts = {"seq": sequences, "head": heads, "qpos": queries, "query": queries, "kpos": keys}
    for name, dim, place in region.direct_indices if operands.values["checks_extents"] else ():
        if (shape := list(operands.values[name].shape))[dim] < counts[place]:
            holder = f"dimension {dim} of its captured tensor of shape {shape}"
            refuse("mask_mod", f"{holder} to have {counts[place]} entries", shape[dim])
    program = Classification()
    program.finish(region.inline(Body("t", program.arguments)), rows, columns)
    return [program]


def _run(*values: Any) -> None:
    *own, text, captured, numbers = values
    names, fixed, changing = mods.as_operands(None, text, (), captured, (), numbers)
    launch(_bind, _NAMES + names, (*own, *fixed), changing)


_op = Op("classify_blocks", f"{_SCHEMA}, str mask_mod, Tensor[] captured, Scalar[] numbers", _run)


def classify_blocks(
    mask: Recording,
    shape: Sequence[int],
    size: tuple[int, int],
    device: torch.device,
    *,
    checks_extents: bool,
) -> Tensor:
    """`shape` is that of the scores. Gives HIDDEN, PARTIAL or WHOLE for each block."""
    (sequences, heads, queries, keys), (rows, columns) = shape, size
    blocks = (sequences, heads, -(-queries // rows), -(-keys // columns))
    states = torch.empty(blocks, dtype=torch.int8, device=device)
    if states.numel():
        _op(states, queries, keys, rows, columns, checks_extents, *mask)
    return states.add_(HIDDEN)  # The kernel counts from 0.
