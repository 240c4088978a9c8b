"""The programs that write tokens to a cache of records, and gather them from it."""

import functools
import itertools

import torch

from attnc._ir.types import REALS
from attnc._launch.operands import INTEGERS, Operands, refuse
from attnc._launch.records import bind_records, declare_records, describe_record
from attnc.cache import _checks
from attnc.cache._program import Program, define
from attnc.cache._tokens import Tokens
from attnc.records import Record


def _add_heads(operands: Operands, *names: str) -> None:
    """The dimension of one head may be left out."""
    for name in filter(operands.has, names):
        is_cache = name.startswith("cache")
        if operands.check(name).ndim == 2 + is_cache:
            operands.convert(name, functools.partial(torch.unsqueeze, dim=1 + is_cache))


def _declare_cache(program: Tokens, tokens: list[str]) -> tuple[str, str]:
    """For the columns of the operands `tokens`."""
    operands, heads = program.operands, program.lead[-1]
    record = Record.from_key(operands.values["record"])
    sizes = [operands.check(name, REALS, [*program.lead, None]).shape[-1] for name in tokens]
    ends = list(itertools.accumulate(field.count for field in record.fields))
    if sum(sizes) != record.columns or sizes[0] not in ends:
        expected = f"the {record.columns} columns of the record, divided only between fields"
        refuse(tokens[0], expected, " and ".join(map(str, sizes)))
    bind_records(operands, "cache", record, [None, None, heads])
    program.words.append(describe_record(record))
    return declare_records(program, "cache", record, ["?", "?", heads])


def _bind_write(operands: Operands) -> list[Program]:
    operands.check_contents = _checks.check_write
    _add_heads(operands, "key", "rest", "cache", "cache_tail")
    program = Tokens(operands, "write_records", "key", 3)
    at = program.slots("rest")
    sources = list(filter(operands.has, ("key", "rest")))
    clauses, cache = _declare_cache(program, sources)
    if operands.has("scale"):
        operands.factors("scale", [program.lead[-1]])
        program.words.append("scale")
        clauses += f" scales({program.buffer('scale', ['?'])})"
    kinds = ", ".join(program.heads(name) for name in sources)
    program.lines += [
        f"attn.write_records {', '.join(f'%{name}' for name in sources)} into %cache[{at}]",
        f"   {clauses} : {kinds} -> {cache}",
    ]
    return [program]


def _bind_read(operands: Operands) -> list[Program]:
    operands.check_contents = _checks.check_read
    _add_heads(operands, "out", "cache", "cache_tail")
    program = Tokens(operands, "read_records", "out", 3)
    if operands.has("slots"):
        operands.forbid("with 'slots'", "page_table", "starts", "first")
        at = program.listed_positions("slots")
    else:
        sequences = len(operands.dense("page_table", INTEGERS, [None, None]))
        operands.check("starts", INTEGERS, [sequences + 1])
        if not operands.has("first"):
            device = operands.device
            operands.convert(
                "first", lambda _: torch.zeros(sequences, dtype=torch.int32, device=device)
            )
        table = f" table({program.buffer('page_table', ['?', '?'], -1)})"
        at = program.next_positions("first", clause=table)
    clauses, cache = _declare_cache(program, ["out"])
    out = program.heads("out", written=True)
    program.lines += [
        f"attn.read_records %cache[{at}]{clauses}",
        f"    into %out : {cache} -> {out}",
    ]
    return [program]


write_records = define(
    "write_records",
    "Tensor key, Tensor? rest, Tensor(a!) cache, Tensor slots, str record, Tensor? scale",
    _bind_write,
    with_tail="cache",
)
read_records = define(
    "read_records",
    "Tensor(a!) out, Tensor cache, Tensor? slots, Tensor? page_table, Tensor? starts, "
    "Tensor? first, str record",
    _bind_read,
    with_tail="cache",
)
