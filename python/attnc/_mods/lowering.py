"""Turns the recording of a mod into a region, and leaves it to torch to say what each step means.

The steps are replayed on meta tensors, where a traced value has one dimension, of one element. A
number that is an argument has none, which gives it the weak say in types that a Python number has.
"""

import contextlib
import functools
import json
import pkgutil
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, get_args

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map

from attnc._ir.region import Counter, DirectIndex, Place, Region
from attnc._ir.scalar import Scalar
from attnc._ir.types import ELEMENTS, FP8
from attnc._mods.builder import Builder
from attnc._mods.dispatcher import META, Dispatcher, Refusal

READ = "read"
"""The step that gives an element of a captured tensor."""
RESULT = "result"
"""The last step of the mod itself."""
COUNT_QUERIES, START_AT, IN_BLOCKS = "count_queries", "start_at", "in_blocks"
"""The steps that `compose` adds. The first two have no result, and so take no step's number."""

_ARGUMENT_TYPES = ("i32", "i64", "f32")
_QUERY = 3
"""Its place among the results."""
_Tensors = Literal["arguments", "all", "none"]
"""Which numbers of a step are passed as tensors."""


class Lowered(NamedTuple):
    region: Region
    constants: frozenset[int]
    """Numbers that torch does not take as arguments. If there are any, `region` is of no use."""
    divisors: frozenset[int]
    """Numbers that are arguments, and must not be 0."""


@contextlib.contextmanager
def _isolated(default: torch.dtype) -> Iterator[None]:
    """A recording means the same whatever modes and default type are in force later."""
    with contextlib.ExitStack() as stack:
        if default != torch.get_default_dtype():
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(default)
        with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.inference_mode(False):
            yield


class _Replay:
    """`numbers` has each one's value, or its type if it is an argument.

    Without them, a single step is replayed for its type alone.
    """

    def __init__(self, kind: str, numbers: Sequence[str] | None) -> None:
        self.kind, self.numbers = kind, numbers
        self.builder = Builder(kind)
        self.dispatcher = Dispatcher(self.builder)
        self.constants: set[int] = set()
        self.arguments: dict[int, Scalar] = {}
        self.direct_indices: list[DirectIndex] = []
        self.places: dict[str, Counter] = {}
        self.results: list[Tensor] = []

    def run(self, steps: Sequence[str], default: torch.dtype) -> Tensor:
        """Gives the result of the last step."""
        with _isolated(default):
            score = self.builder.argument("s", "f32")
            self.results.append(self.dispatcher.new(score, torch.float32))
            for place in get_args(Place):
                position = self.builder.argument(place, "i32").cast("i64")
                self.places[position.name] = place
                self.results.append(self.dispatcher.new(position, torch.int64))
            for step in steps:
                function, args, kwargs = json.loads(step, object_hook=self.resolve)
                if function in (COUNT_QUERIES, START_AT, IN_BLOCKS):
                    getattr(self, function)(*args, **kwargs)
                    continue
                try:
                    self.results.append(self.call(function, args, kwargs))
                except Exception as error:
                    name = function.rpartition(".")[2]
                    raise Refusal(error if name == function else f"in '{name}', {error}") from error
        return self.results[-1]

    def resolve(self, item: dict[str, Any]) -> Any:
        match item:
            case {"$step": _, "type": name} if self.numbers is None:
                dtype = pkgutil.resolve_name(name)
                anything = self.builder.convert(self.builder.argument("s", "f32"), dtype)
                return self.dispatcher.new(anything, dtype)
            case {"$step": step}:
                return self.results[step + 4]
            case {"$name": name}:
                return pkgutil.resolve_name(name)
            case {"$int": slot}:
                return functools.partial(self.number, slot, torch.int64)
            case {"$float": slot}:
                return functools.partial(self.number, slot, torch.get_default_dtype())
        return item

    def number(self, slot: int, dtype: torch.dtype, tensors: _Tensors) -> Any:
        spelled = "1" if self.numbers is None else self.numbers[slot]
        is_real = dtype.is_floating_point
        if spelled in _ARGUMENT_TYPES and tensors != "none":
            scalar = self.builder.declare(f"{self.kind}_number{slot}", spelled)
            self.arguments[slot] = scalar.cast("f32" if is_real else "i64")
            return self.dispatcher.new(self.arguments[slot], dtype, ())
        if spelled in _ARGUMENT_TYPES:
            self.constants.add(slot)
            spelled = "1"
        value = float(spelled) if is_real else int(spelled)
        if tensors == "all":
            return self.dispatcher.new(self.builder.lift(value), dtype, ())
        return value

    def call(self, function: str, args: list[Any], kwargs: dict[str, Any]) -> Tensor:
        name, _, part = function.rstrip("]").partition("[")

        def attempt(tensors: _Tensors) -> Tensor:
            listed, named = tree_map(
                lambda a: a(tensors) if isinstance(a, functools.partial) else a, (args, kwargs)
            )
            if name == READ:
                return self.read(*listed)
            if name == RESULT and isinstance(listed[0], Tensor):
                return listed[0]
            with self.dispatcher:
                if name == RESULT:
                    return torch.full((1,), listed[0], device=META)
                result = pkgutil.resolve_name(name)(*listed, **named)
                result = result[int(part)] if part else result
                if not isinstance(result, Tensor):
                    raise Refusal(f"the result is a {type(result).__name__}, and not a tensor")
                return result.view(1)

        # Some functions take only tensors or only numbers, such as the two bounds of a clamp.
        for tensors in ("arguments", "all"):
            with contextlib.suppress(Refusal, TypeError):
                return attempt(tensors)
        return attempt("none")

    def read(self, place: str, dtype: torch.dtype, indices: list[Any]) -> Tensor:
        builder, name = self.builder, f"{self.kind}_captured{place}"
        if dtype not in ELEMENTS or dtype in FP8:
            raise Refusal(f"a captured tensor cannot be of type {dtype}")
        positions = []
        for dim, index in enumerate(indices):
            kind = index.dtype if isinstance(index, Tensor) else type(index)
            if kind not in (int, torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8):
                raise Refusal(f"an index must be an integer, but got {kind}")
            position = self.dispatcher.get(index, torch.int64)
            if direct := self.places.get(position.name):
                self.direct_indices.append(DirectIndex(name, dim, direct))
            if direct == "qpos" or not (direct or (kind is int and index >= 0)):
                position = builder.count_from_end(position, f"{name}_size{dim}")
            positions.append(position)
        element = builder.load(name, dtype, positions)
        return self.dispatcher.new(element.cast("i64") if element.type == "i32" else element, dtype)

    def first_position(self, first: Any) -> Scalar:
        """`first` is a number, or the place of a tensor that has one for each sequence."""
        if not isinstance(first, str):
            return self.dispatcher.get(first("arguments"), torch.int64)
        seq = self.builder.argument("seq", "i32")
        return self.builder.load(f"{self.kind}_captured{first}", torch.int32, [seq]).cast("i64")

    def query(self, first: Any = None) -> Scalar:
        query = self.dispatcher.get(self.results[_QUERY], torch.int64)
        return query if first is None else query - self.first_position(first)

    def count_queries(self, first: Any) -> None:
        query = self.query(first)
        self.places[query.name] = "query"
        self.results[_QUERY] = self.dispatcher.new(query, torch.int64)

    def start_at(self, first: Any) -> None:
        position = self.query() + self.first_position(first)
        self.results[_QUERY] = self.dispatcher.new(position, torch.int64)

    def in_blocks(
        self, place: str, first: Any, size: list[int], spans: list[bool | None], kinds: str
    ) -> None:
        builder, result = self.builder, self.results[-1]
        if result.dtype != torch.bool:
            return  # `lower` refuses it.
        visible = self.dispatcher.get(result, torch.bool)
        ops = builder.finish(visible, ()).body
        indices: list[object] = [
            builder.argument(name, "i32") if (f"%{name} " in ops if span is None else span) else 0
            for name, span in zip(("seq", "head"), spans, strict=True)
        ]
        positions = self.query(first), builder.argument("kpos", "i32")
        indices += map(_find_block, positions, size)
        state = builder.load(f"{self.kind}_captured{place}", torch.int8, indices)
        if kinds == "both":
            visible = visible | (state > 0)
        visible = state >= 0 if kinds == "whole" else (state >= 0) & visible
        self.results.append(self.dispatcher.new(visible, torch.bool))


def _find_block(position: Scalar, size: int) -> Scalar:
    if size.bit_count() == 1:
        return position >> size.bit_length() - 1
    return position.body.apply("arith.floordivsi", None, position, size)


@functools.lru_cache(maxsize=1024)
def lower(source: str) -> Lowered:
    """`source` is a recording, and then a line with its numbers, as `_Replay` takes them."""
    heading, *steps, numbers = source.split("\n")
    kind, default, *_ = heading.split()
    replay = _Replay(kind, numbers.split())
    try:
        result = replay.run(steps, pkgutil.resolve_name(default))
    except Refusal as refusal:
        raise TypeError(f"argument '{kind}_mod' cannot be traced: {refusal}") from refusal
    if kind == "mask" and result.dtype != torch.bool:
        raise TypeError(
            f"argument 'mask_mod': expected it to return a bool, but got {result.dtype}"
        )
    scalar = replay.dispatcher.get(result, torch.bool if kind == "mask" else torch.float32)
    return Lowered(
        replay.builder.finish(scalar, replay.direct_indices),
        frozenset(replay.constants),
        frozenset(
            slot for slot, n in replay.arguments.items() if n.name in replay.builder.divisors
        ),
    )


def step_dtype(step: str, default: torch.dtype) -> torch.dtype:
    """The type of a step's result, while torch's default type is `default`."""
    return _Replay("step", None).run([step], default).dtype
