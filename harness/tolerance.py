"""Decides whether a result is right.

- The relative L2 error of each output row is under `ROW_ERROR`.
- In a 16-bit type, the largest error of a sequence is within twice that of plain
  attention in the same type, plus one unit of rounding.
- A row whose reference is zero is exactly zero.
- A log-sum-exp is within `LSE_ERROR`, and exactly -inf for a row that sees no key.
"""

import math

import torch
from torch import Tensor

from harness.problem import Problem
from harness.program import DTYPES
from harness.reference import attend

ROW_ERROR = {torch.bfloat16: 8e-3, torch.float16: 1e-3, torch.float32: 1e-5}
LSE_ERROR = 1e-3


class Mismatch(AssertionError):
    """A result lies outside the tolerance."""


def _require_below(errors: Tensor, bound: float, what: str) -> float:
    """Returns the largest of `errors`, among which a NaN counts as infinite."""
    if not errors.numel():
        return 0.0
    errors = errors.nan_to_num(math.inf, math.inf)
    worst = float(errors.max())
    if worst >= bound:
        place = [int(i) for i in (errors == worst).nonzero()[0]]
        raise Mismatch(
            f"{what} is {worst:.3g} at {place}, but must be under {bound:.3g} "
            f"({int((errors >= bound).sum())} of {errors.numel()} are not)"
        )
    return worst


def check_rows(
    got: Tensor, want: Tensor, dtype: torch.dtype, what: str, plain: Tensor | None = None
) -> float:
    """Holds `got` to the bounds of `dtype`. Returns the worst relative error of a row."""
    difference = got.double() - want
    distance = difference.norm(dim=-1)
    # Against a zero row, any difference is an infinite error.
    relative = (distance / want.norm(dim=-1)).masked_fill(distance == 0, 0)
    worst = _require_below(relative, ROW_ERROR[dtype], f"{what}: the relative error of a row")
    if plain is not None and dtype.itemsize == 2 and worst:
        unit = torch.finfo(dtype).eps * 2 ** math.floor(math.log2(float(want.abs().max())))
        bound = 2 * float((plain - want).abs().max()) + unit
        _require_below(difference.abs(), bound, f"{what}: the error of an element")
    return worst


def check_logarithms(got: Tensor, want: Tensor, what: str) -> None:
    errors = (got.double() - want).abs().masked_fill(got == want, 0)
    _require_below(errors, LSE_ERROR, f"{what}: the error")


def _name(problem: Problem, sequence: int) -> str:
    queries, keys = problem.sequences[sequence]
    return f"sequence {sequence} ({queries} queries, {keys} keys)"


def check_output(problem: Problem) -> float:
    """Checks the problem's `out` and `lse`. Returns the worst relative error of a row."""
    out, lse = problem.arguments["out"], problem.arguments.get("lse")
    worst = 0.0
    for sequence in range(len(problem.sequences)):
        want, rows = attend(problem, sequence), problem.rows(sequence)
        name = _name(problem, sequence)
        worst = max(worst, check_rows(out[rows], want.out, out.dtype, name, want.plain_out))
        if lse is not None:
            check_logarithms(lse[rows], want.lse, f"LSE of {name}")

    # A merge writes all its rows, since it does not know of sequences.
    written = ["parts"] if problem.program.partitions else problem.outputs
    for name in written:
        buffer = problem.arguments[name]
        unowned = torch.cat([buffer[: problem.q_starts[0]], buffer[problem.q_starts[-1] :]])
        if not unowned.isnan().all():
            raise Mismatch(f"rows of '{name}' that no sequence owns were written")
    return worst


def check_partitions(problem: Problem) -> None:
    """Checks each partition of a fixed size against attention over its own keys."""
    partitions, arguments = problem.program.partitions, problem.arguments
    assert partitions
    assert partitions.size
    # However they are stored, partial results have the precision of the inputs' type.
    dtype = DTYPES[problem.program.precision]
    count = arguments["parts"].shape[2]
    for sequence, (_, length) in enumerate(problem.sequences):
        for index in range(count):
            end = length if index == count - 1 else (index + 1) * partitions.size
            want = attend(problem, sequence, keys=range(index * partitions.size, end))
            at = (problem.rows(sequence), slice(None), index)
            name = f"partition {index} of {_name(problem, sequence)}"
            check_rows(arguments["parts"][at], want.out, dtype, name, want.plain_out)
            if partitions.statistics == "lse":
                check_logarithms(arguments["part_lse"][at], want.lse, f"LSE of {name}")
                continue
            check_logarithms(arguments["part_max"][at], want.maximum, f"maximum of {name}")
            log_sum = (want.lse - want.maximum).nan_to_num(-math.inf)
            check_logarithms(arguments["part_sum"][at].log(), log_sum, f"log of the sum of {name}")
