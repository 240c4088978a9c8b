"""`torch.ops.attnc.indexer_logits`: the scores by which a sparse model chooses its keys."""

from typing import Any

import torch

from attnc._ir.function import FunctionBuilder
from attnc._ir.types import ELEMENTS, FP8, buffer_type
from attnc._launch.operands import (
    AS_F32,
    INTEGERS,
    Operands,
    has_unit_stride,
    is_aligned,
    refuse,
    require_all,
)
from attnc._launch.plan import launch
from attnc._runtime.ops import Op, names_in

_SCHEMA = (
    "Tensor q, Tensor k, Tensor k_scales, Tensor weights, Tensor? lengths, Tensor? page_table, "
    "Tensor? begins, Tensor? ends, Tensor(a!) out"
)
_NAMES = names_in(_SCHEMA)
_MOST_HEADS, _WIDEST_HEAD, _MOST_ELEMENTS = 128, 256, 128 * 128


def _check_contents(call: dict[str, Any]) -> None:
    lengths = torch.tensor([len(call["k"])], device="cpu")
    if call["page_table"] is not None:
        lengths, table = (call[name].cpu().long() for name in ("lengths", "page_table"))
        pages, page = call["k"].shape[:2]
        room = page * table.shape[1]
        ids = table[torch.arange(0, room, page, device="cpu") < lengths[:, None]]
        require_all("page_table", ids, (ids >= 0) & (ids < pages), f"pages from 0 to {pages - 1}")
        require_all("lengths", lengths, (lengths >= 0) & (lengths <= room), f"lengths up to {room}")
    limits = lengths.repeat_interleave(len(call["q"]) // max(len(lengths), 1))
    ends = limits if call["ends"] is None else call["ends"].cpu().long()
    begins = 0 * ends if call["begins"] is None else call["begins"].cpu().long()
    require_all("begins", begins, (begins >= 0) & (begins <= limits), "a key of the sequence")
    require_all("ends", ends, ends <= limits, "no end beyond the sequence")
    counts, columns = ends - begins, call["out"].shape[1]
    require_all("out", counts, counts <= columns, f"at most its {columns} keys for a query")


def _declare_keys(operands: Operands, program: FunctionBuilder, size: int) -> str:
    """Defines %keys, and returns its type."""
    is_paged = operands.has("page_table")
    k = operands.check("k", FP8, [None] * (1 + is_paged) + [1, size])
    if not (has_unit_stride(k) and is_aligned(k)):
        refuse("k", "contiguous keys at multiples of 16 bytes", f"strides {k.stride()}")
    operands.check("k_scales", (torch.float32,), k.shape[:-1])
    element, paging = ELEMENTS[k.dtype], ""
    lead = ["?", *k.shape[1:-1]]
    types = buffer_type([*lead, size], element)
    program.use("k", types)
    if is_paged:
        sequences = len(operands.dense("lengths", INTEGERS, [None]))
        operands.dense("page_table", INTEGERS, [sequences, None])
        table = buffer_type(["?", "?"], "i32")
        op = f"paged_kv %k[{program.use('page_table', table)}] lengths({program.use('lengths')})"
        types, paging = f"{types}, {table}", f", page = {k.shape[1]}"
    else:
        # All keys are one sequence.
        count, device = len(k), k.device
        operands.convert(
            "lengths", lambda _: torch.arange(2, dtype=torch.int32, device=device) * count
        )
        program.aliases["k_starts"] = "lengths"
        op = f"ragged_kv %k starts({program.use('k_starts')})"
    scales = program.typed_clause("token_scales", "k_scales", buffer_type(lead, "f32", None))
    kind = f"!attn.kv<heads = 1, dim = {size}, {element}{paging}>"
    program.words += [f"k{size}{element}", f"paged{k.shape[1]}" if is_paged else "ragged"]
    program.lines.append(f"%keys = attn.{op}{scales} : {types} -> {kind}")
    return kind


def _bind(operands: Operands) -> list[FunctionBuilder]:
    operands.check_contents = _check_contents
    q = operands.check("q", (*FP8, torch.bfloat16, torch.float16), [None] * 3)
    tokens, heads, size = q.shape
    fits = 0 < heads <= _MOST_HEADS and 0 < size <= _WIDEST_HEAD and heads * size <= _MOST_ELEMENTS
    if not fits or size % 16:
        expected = (
            f"up to {_MOST_HEADS} heads of a multiple of 16 up to {_WIDEST_HEAD} elements, "
            f"and at most {_MOST_ELEMENTS} in all"
        )
        refuse("q", expected, f"shape {list(q.shape)}")
    operands.token_rows("q", batched=False, heads=True, written=False)
    program = FunctionBuilder("indexer", ELEMENTS[q.dtype], f"h{heads}")
    query = buffer_type(["?", heads, size], ELEMENTS[q.dtype])
    program.use("q", query)
    keys = _declare_keys(operands, program, size)

    operands.cast("weights", AS_F32, [tokens, heads])
    clauses = program.typed_clause("weights", "weights", buffer_type(["?", heads], "f32", None))
    for name in filter(operands.has, ("begins", "ends")):
        operands.dense(name, INTEGERS, [tokens])
        clauses += f" {name}({program.use(name)})"
        program.words.append(name)
    operands.check("out", (torch.float32,), [tokens, None])
    out = buffer_type(["?", "?"], "f32")
    program.lines += [
        f"attn.indexer_logits packed %q, %keys{clauses}",
        f"    into {program.use('out', out)} : {query}, {keys} -> {out}",
    ]
    return [program]


indexer_logits = Op("indexer_logits", _SCHEMA, lambda *values: launch(_bind, _NAMES, values))
