"""The programs that merge attention over disjoint sets of keys."""

import torch

from attnc._ir.types import ELEMENTS, REALS
from attnc._launch.operands import Operands, dense_copy, has_unit_stride, is_aligned, refuse
from attnc.cache._program import Program, define

_F32 = (torch.float32,)


def _results(program: Program, shape: torch.Size) -> tuple[str, str]:
    """The clause that names the results, and the output's type."""
    program.operands.check("out", REALS, shape)
    program.operands.check("out_lse", _F32, shape[:2])
    out = program.heads("out", written=True)
    return f"into %out lse({program.buffer('out_lse', ['?', shape[1]])})", out


def _bind_two(operands: Operands) -> list[Program]:
    shape = operands.check("a", REALS, [None] * 3).shape
    program = Program(operands, "merge_states", f"h{shape[1]}")
    sides, kinds = [], []
    for name in ("a", "b"):
        operands.check(name, REALS, shape)
        operands.check(f"{name}_lse", _F32, shape[:2])
        kinds.append(program.heads(name))
        sides.append(f"%{name} lse({program.buffer(f'{name}_lse', ['?', shape[1]])})")
    results, out = _results(program, shape)
    program.lines += [
        f"attn.merge_states {', '.join(sides)}",
        f"    {results} : {', '.join(kinds)} -> {out}",
    ]
    return [program]


def _bind_many(operands: Operands) -> list[Program]:
    outs = operands.check("outs", REALS, [None] * 4)
    operands.check("lses", _F32, outs.shape[:3])
    heads, size = outs.shape[2:]
    if size > 576:
        refuse("outs", "heads of at most 576 elements", f"shape {list(outs.shape)}")
    if not (has_unit_stride(outs) and is_aligned(outs)):
        operands.convert("outs", dense_copy)
    for name in ("outs", "lses"):
        operands.convert(name, lambda states: states.movedim(0, 2))
    program = Program(operands, "merge_many", f"h{heads}", ELEMENTS[outs.dtype])
    parts = program.declare("outs", ["?", heads, "?", size])
    lses = program.buffer("lses", ["?", heads, "?"])
    results, out = _results(program, outs.shape[1:])
    program.lines += [f"attn.merge %outs lse({lses})", f"    {results} : {parts} -> {out}"]
    return [program]


_RESULTS = "Tensor(a!) out, Tensor(b!) out_lse"

merge_states = define(
    "merge_states", f"Tensor a, Tensor a_lse, Tensor b, Tensor b_lse, {_RESULTS}", _bind_two
)
merge_many = define("merge_many", f"Tensor outs, Tensor lses, {_RESULTS}", _bind_many)
