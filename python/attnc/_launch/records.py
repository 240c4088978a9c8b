"""Passes a cache of records to a program, as a buffer of their bodies and one of their tails."""

import functools
import math

import torch
from torch import Tensor

from attnc._ir.function import FunctionBuilder
from attnc._ir.types import buffer_type
from attnc._launch.operands import Operands, Shape, has_unit_stride, is_aligned, refuse, refuse_type
from attnc.records import Record


def get_key(name: str, record: Record | None) -> str | None:
    if record is not None and not isinstance(record, Record):
        refuse_type(name, "an attnc.records.Record", record)
    return None if record is None else record.key


def _has_heads_outside(cache: Tensor) -> bool:
    return not cache[:1].is_contiguous() and cache[:1].transpose(1, 2).is_contiguous()


def split_page(cache: Tensor, *, before: int, size: int) -> Tensor:
    """Of pages that hold `before` bytes for each token and head, the next `size` for each."""
    pages, page, heads, _ = cache.shape
    offset = int(cache.storage_offset()) + page * heads * before
    inner = (size, page * size) if _has_heads_outside(cache) else (heads * size, size)
    return cache.as_strided((pages, page, heads, size), (cache.stride(0), *inner, 1), offset)


def require_dense_pages(name: str, cache: Tensor) -> None:
    if not (cache[:1].is_contiguous() or _has_heads_outside(cache)):
        expected = "contiguous pages, as their scales lie at their ends"
        refuse(name, expected, f"strides {cache.stride()}")


def require_whole_rows(name: str, cache: Tensor) -> None:
    """Of a slice along the tokens, the scales would be looked for among the codes."""
    if cache.stride(0) >= math.prod(cache.shape[1:]) + 16:
        expected = (
            "whole rows with no gap between them, as their scales lie at their ends; "
            "shorten them with 'lengths', or space them with a page table"
        )
        refuse(name, expected, f"shape {list(cache.shape)} with strides {cache.stride()}")


def bind_records(operands: Operands, name: str, record: Record, lead: Shape) -> None:
    """The operand `name`_tail must be the same tensor."""
    cache = operands.check(name, (torch.uint8, torch.int8), [*lead, record.size])
    body, strides = record.size - record.tail, cache.stride()
    if record.tail:
        if cache.ndim != 4:
            refuse(name, "pages, as its records have a tail", f"shape {list(cache.shape)}")
        require_dense_pages(name, cache)
        cache = operands.convert(name, functools.partial(split_page, before=0, size=body))
        tail = functools.partial(split_page, before=body, size=record.tail)
        operands.convert(f"{name}_tail", tail)
        operands.as_bytes(f"{name}_tail")
    # A cache is too large to be copied into line.
    if not (has_unit_stride(cache) and is_aligned(cache)):
        expected = "contiguous records, and pages, that start at multiples of 16 bytes"
        refuse(name, expected, f"strides {strides} at address {cache.data_ptr():#x}")
    operands.as_bytes(name)


def declare_records(
    program: FunctionBuilder, name: str, record: Record, lead: list[object]
) -> tuple[str, str]:
    """Returns the clauses that describe the argument `name`, and its type."""
    kind = buffer_type([*lead, record.size - record.tail], "i8")
    program.use(name, kind)
    clauses = f" record({record})"
    if record.tail:
        clauses += program.typed_clause(
            "tail", f"{name}_tail", buffer_type([*lead, record.tail], "i8")
        )
    return clauses, kind


def describe_record(record: Record) -> str:
    """A word for a function's name."""
    runs = [run for field in record.fields for run in (field, field.scales) if run]
    words = "".join(f"_{run.count}{run.code}at{run.offset}" for run in runs)
    return f"record{record.size}{words}" + f"_tail{record.tail}" * bool(record.tail)
