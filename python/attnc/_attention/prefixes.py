"""`torch.ops.attnc.plan_prefixes`: the sequences that begin with the same pages."""

import torch
from torch import Tensor

from attnc._attention.binder import check_plan, even_starts
from attnc._ir.function import FunctionBuilder
from attnc._ir.types import PLAN, PLAN_COLUMNS, buffer_type
from attnc._launch.operands import INTEGERS, Operands, refuse_type
from attnc._launch.plan import launch
from attnc._launch.replay import replayed
from attnc._runtime.ops import Op, names_in

_SCHEMA = (
    "Tensor page_table, Tensor lengths, SymInt page_size, Tensor? q_starts, SymInt max_queries, "
    "Tensor(a!) out"
)
_NAMES = names_in(_SCHEMA)


def _bind(operands: Operands) -> list[FunctionBuilder]:
    sequences = len(operands.dense("page_table", INTEGERS, [None, None]))
    operands.dense("lengths", INTEGERS, [sequences])
    page, most = operands.integer("page_size", 1, 65536), operands.integer("max_queries", 0)
    check_plan(operands, "out", sequences)
    if operands.has("q_starts"):
        operands.dense("q_starts", INTEGERS, [sequences + 1])
    else:
        device = operands.device
        operands.convert("q_starts", lambda _: even_starts(sequences, most, device))
    operands.constants["max_queries"] = most

    program, table = (
        FunctionBuilder("plan_prefixes", f"paged{page}"),
        buffer_type(["?", "?"], "i32"),
    )
    program.lines += [
        f"attn.plan_prefixes {program.use('page_table', table)}"
        f" lengths({program.use('lengths')}) page({page})",
        f"    starts({program.use('q_starts')}) longest({program.use('max_queries', 'i32')})"
        f" into {program.use('out', PLAN)} : {table}",
    ]
    return [program]


_op = Op("plan_prefixes", _SCHEMA, lambda *values: launch(_bind, _NAMES, values))


@replayed()
def plan_prefixes(
    page_table: Tensor,
    lengths: Tensor,
    page_size: int,
    *,
    q_starts: Tensor | None = None,
    max_queries: int | Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Finds the decodes that begin with the same pages, for the `prefixes` of `attention`.

    It runs on the tensors' device without synchronising, and a CUDA graph may capture it. One plan
    serves every layer of a step that has this table.

    Args:
        page_table, lengths, q_starts, max_queries: as `attention` gets them. Without `q_starts`,
            each sequence has `max_queries` queries, by default one.
        page_size: the tokens in a page.
        out: int32 [B, 16]; receives the plan, and is returned.
    """
    if not isinstance(page_table, Tensor):
        refuse_type("page_table", "a tensor", page_table)
    if out is None:
        out = page_table.new_empty((*page_table.shape[:1], PLAN_COLUMNS), dtype=torch.int32)
    # Without a bound that the host can read, only single queries join a group.
    most = 1 if max_queries is None or isinstance(max_queries, Tensor) else max_queries
    _op(page_table, lengths, page_size, q_starts, most, out)
    return out
