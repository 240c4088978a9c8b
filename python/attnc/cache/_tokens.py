"""The programs that write new tokens to a cache, or rotate them."""

import functools
import math

import torch
from torch import Tensor

from attnc import kernels
from attnc._ir.types import BYTES, ELEMENTS, REALS
from attnc._launch.operands import INTEGERS, Operands, has_unit_stride, is_aligned, refuse
from attnc.cache import _checks
from attnc.cache._program import Program, define

_CACHED = (*REALS, *BYTES)


class Tokens(Program):
    """A program over the tokens of the operand `model`."""

    def __init__(self, operands: Operands, word: str, model: str, rank: int) -> None:
        tensor = operands.check(model, _CACHED, [None] * rank)
        self.model, self.lead = model, list(tensor.shape[:-1])
        self.sequences: int | None = None
        self.tokens_each = self.lead[1] if rank == 4 and self.lead[0] else 0
        """Of every sequence, or 0 if the shapes do not say."""
        super().__init__(operands, word, f"h{self.lead[-1]}")

    def listed_positions(self, name: str) -> str:
        tensor = self.operands.check(name, INTEGERS, self.lead[:1])
        self.words.append(f"{name}{ELEMENTS[tensor.dtype]}")
        self.lines.append(f"%at_{name} = attn.listed_positions {self.buffer(name, ['?'])}")
        return f"%at_{name}"

    def next_positions(self, name: str, *, fixed: bool = False, clause: str = "") -> str:
        """`name` holds the position of each sequence's first token."""
        operands, starts = self.operands, ""
        if not operands.has("starts"):
            self.sequences = self.lead[0]
        self.sequences = len(operands.dense(name, INTEGERS, [self.sequences]))
        self.words.append(name + "fixed" * fixed)
        if operands.has("starts"):
            operands.dense("starts", INTEGERS, [self.sequences + 1])
            starts = f" starts({self.use('starts')})"
            self.words.append("starts")
        op = f"attn.next_positions {'fixed ' * fixed}{self.use(name)}"
        self.lines.append(f"%at_{name} = {op}{starts}{clause}")
        return f"%at_{name}"

    def rotary(self, source: str, positions: str) -> str:
        """Returns the clause that rotates `source`."""
        operands = self.operands
        size = operands.check(source, REALS).shape[-1]
        cos = operands.check("cos", REALS, [None, None])
        if not 0 < 2 * cos.shape[1] <= size:
            expected = f"from 1 to {size // 2} columns, for heads of size {size}"
            refuse("cos", expected, f"shape {list(cos.shape)}")
        for name in ("cos", "sin"):
            operands.dense(name, (cos.dtype,), cos.shape)
            tables = self.declare(name, ["?", cos.shape[1]])
        style = "interleaved " if operands.values["interleaved"] else ""
        self.words.append(f"{style.strip() or 'rotary'}{cos.shape[1]}{ELEMENTS[cos.dtype]}")
        self.lines.append(f"%rotation = attn.rotary {style}%cos, %sin at {positions} : {tables}")
        return " rotary(%rotation)"

    def require_rotary_rows(self, positions: int) -> None:
        if self.operands.has("cos") and len(cos := self.operands.values["cos"]) < positions:
            refuse("cos", f"a row for each of {positions} positions", len(cos))

    def listed_rotary(self, source: str) -> str:
        if not self.operands.has("cos"):
            self.operands.forbid("without 'rotary'", "positions")
            return ""
        return self.rotary(source, self.listed_positions("positions"))

    def pool(self, name: str, size: int) -> str:
        """Declares a cache. Its page size is not compiled in."""
        operands, heads = self.operands, self.lead[-1]
        cache = operands.check(name, _CACHED)
        head = list(cache.shape[3:]) if cache.ndim == 5 else [size]
        operands.check(name, (), [None, None, heads, *head])
        if math.prod(head) != size:
            refuse(name, f"heads of size {size}", f"shape {list(cache.shape)}")
        self.words.append(ELEMENTS[cache.dtype] + (f"x{head[1]}" if cache.ndim == 5 else ""))
        unit = -1
        if not has_unit_stride(cache):
            if cache.ndim == 5 or not has_unit_stride(cache, 1):
                expected = "a stride of 1 along the last dimension, or along the tokens"
                refuse(name, expected, f"strides {cache.stride()}")
            unit = 1
            self.words.append("transposed")
        # A cache is too large to be copied into line.
        if kernels.target_for(cache.device) != "cpu" and not is_aligned(cache, unit):
            self.unaligned.add(name)
            self.words.append("unaligned")
        return self.declare(name, ["?", "?", heads, *head], unit)

    def scales(self, cache: Tensor, given: str, computed: str) -> str:
        operands, heads = self.operands, self.lead[-1]
        if cache.dtype not in BYTES:
            operands.forbid("for a cache that is not of an 8-bit type", given, computed)
        if operands.has(computed):
            operands.forbid(f"with '{computed}'", given)
            operands.check(computed, (torch.float32,), cache.shape[:3])
            self.words.append("tokenscales")
            return f" token_scales({self.buffer(computed, ['?', '?', heads])})"
        if not operands.has(given):
            return ""
        shape = [heads] if self.sequences is None else [self.sequences, heads]
        operands.factors(given, shape)
        self.words.append("scale")
        return f" scales({self.buffer(given, ['?'] * len(shape))})"

    def write(self, sources: list[str], rotary: str, cache: str, at: str, prefix: str) -> None:
        """`prefix` starts the names of the scales."""
        operands = self.operands
        size = sum(operands.check(name, _CACHED, [*self.lead, None]).shape[-1] for name in sources)
        kinds = ", ".join(self.heads(name) for name in sources)
        pool = self.pool(cache, size)
        scales = self.scales(operands.values[cache], f"{prefix}scale", f"{prefix}token_scales")
        new = ", ".join(f"%{name}" for name in sources)
        self.lines += [
            f"attn.cache_write {new}{rotary} into %{cache}[{at}]{scales}",
            f"    : {kinds} -> {pool}",
        ]

    def write_keys_and_values(self, rotary: str, at: str) -> None:
        self.write(["key"], rotary, "key_cache", at, "k_")
        if self.operands.has("value"):
            self.write(["value"], "", "value_cache", at, "v_")
        else:
            self.operands.forbid("without 'value'", "value_cache", "v_scale", "v_token_scales")

    def slots(self, other: str) -> str:
        """vLLM pads its tokens, here the model and `other`, but not always their slots."""
        operands = self.operands
        count = len(operands.check("slots", INTEGERS, [None]))
        if count < self.lead[0]:
            for name in {self.model, "positions", other} & operands.values.keys():
                if operands.has(name) and operands.check(name).shape[:1] == (self.lead[0],):
                    operands.convert(name, lambda tensor: tensor[:count])
            self.lead[0] = count
        return self.listed_positions("slots")


def _bind_write(operands: Operands) -> list[Program]:
    operands.check_contents = _checks.check_write
    program = Tokens(operands, "write", "key", 3)
    at = program.slots("value")
    program.write_keys_and_values(program.listed_rotary("key"), at)
    return [program]


def _bind_write_mla(operands: Operands) -> list[Program]:
    operands.check_contents = _checks.check_write
    # One head may be left out of the shapes.
    for name, rank, dim in (
        ("latent", 2, 1),
        ("rope", 2, 1),
        ("cache", 3, 2),
        ("token_scales", 2, 2),
    ):
        if operands.has(name) and operands.check(name).ndim == rank:
            operands.convert(name, functools.partial(torch.unsqueeze, dim=dim))
    program = Tokens(operands, "write_mla", "latent", 3)
    at = program.slots("rope")
    rotary = program.listed_rotary("rope")
    # Some models have no rotary columns.
    has_rope = operands.check("rope", _CACHED, [*program.lead, None]).shape[-1] > 0
    program.write(["latent", "rope"] if has_rope else ["latent"], rotary, "cache", at, "")
    return [program]


def _bind_append(operands: Operands) -> list[Program]:
    operands.check_contents = _checks.check_append
    program = Tokens(operands, "append", "key", 3 if operands.has("starts") else 4)
    clause = ""
    if operands.has("page_table"):
        operands.forbid("with 'page_table'", "rows")
        sequences = len(operands.check("lengths", INTEGERS, [None]))
        operands.dense("page_table", INTEGERS, [sequences, None])
        clause = f" table({program.buffer('page_table', ['?', '?'], -1)})"
        program.words.append("paged")
    elif operands.has("rows"):
        operands.dense("rows", INTEGERS, operands.check("lengths", INTEGERS, [None]).shape)
        clause = f" rows({program.use('rows')})"
        program.words.append("rows")
    at = program.next_positions("lengths", clause=clause)

    rotary = ""
    if not operands.has("cos"):
        operands.forbid("without 'rotary'", "rotary_offsets")
    elif operands.has("rotary_offsets"):
        rotary = program.rotary("key", program.next_positions("rotary_offsets"))
    else:
        rotary = program.rotary("key", at)
    program.write_keys_and_values(rotary, at)

    sequences = len(operands.values["lengths"])
    room = operands.values["key_cache"].shape[1]
    room *= operands.values["page_table"].shape[1] if operands.has("page_table") else 1
    if program.tokens_each > room:
        refuse(
            "key", f"at most the {room} tokens that a sequence has room for", program.tokens_each
        )
    program.require_rotary_rows(program.tokens_each)
    for name in filter(operands.has, () if clause else ("key_cache", "value_cache")):
        if len(operands.values[name]) < sequences:
            expected = f"a row for each of the {sequences} sequences, or 'page_table' or 'rows'"
            refuse(name, expected, f"shape {list(operands.values[name].shape)}")
    return [program]


def _bind_rotate(operands: Operands) -> list[Program]:
    operands.check_contents = _checks.check_rotate
    if operands.has("positions"):
        operands.forbid("with 'positions'", "offsets", "starts")
        if operands.values["fixed"]:
            refuse("fixed", "False with 'positions'", True)
        program = Tokens(operands, "rotate", "x", 3)
        at = program.listed_positions("positions")
    elif operands.has("offsets"):
        program = Tokens(operands, "rotate", "x", 3 if operands.has("starts") else 4)
        at = program.next_positions("offsets", fixed=bool(operands.values["fixed"]))
    else:
        raise TypeError("rotate needs 'positions' or 'offsets'")
    rotary = program.rotary("x", at)
    program.require_rotary_rows(0 if operands.values["fixed"] else program.tokens_each)
    operands.check("out", REALS, operands.values["x"].shape)
    kinds = program.heads("x"), program.heads("out", written=True)
    program.lines.append(f"attn.rotate %x{rotary} into %out : {kinds[0]} -> {kinds[1]}")
    return [program]


_KEYS_AND_VALUES = (
    "Tensor key, Tensor? value, Tensor(a!) key_cache, Tensor(b!)? value_cache, Tensor? k_scale, "
    "Tensor? v_scale, Tensor(c!)? k_token_scales, Tensor(d!)? v_token_scales"
)
_ROTARY = "Tensor? cos, Tensor? sin, bool interleaved"

write = define(
    "cache_write",
    f"{_KEYS_AND_VALUES}, Tensor slots, {_ROTARY}, Tensor? positions",
    _bind_write,
)
write_mla = define(
    "cache_write_mla",
    "Tensor latent, Tensor rope, Tensor(a!) cache, Tensor? scale, Tensor(b!)? token_scales, "
    f"Tensor slots, {_ROTARY}, Tensor? positions",
    _bind_write_mla,
)
append = define(
    "cache_append",
    f"{_KEYS_AND_VALUES}, Tensor lengths, Tensor? starts, Tensor? page_table, Tensor? rows, "
    f"{_ROTARY}, Tensor? rotary_offsets",
    _bind_append,
)
rotate = define(
    "rotate",
    f"Tensor x, Tensor(a!) out, {_ROTARY}, Tensor? positions, Tensor? offsets, Tensor? starts, "
    "bool fixed",
    _bind_rotate,
)
