"""Traces a `score_mod` or a `mask_mod` into the body of a region."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from attnc._mlir import ELEMENTS
from attnc._scalar import Body, Scalar

ScoreMod = Callable[[Any, Any, Any, Any, Any], Any]
MaskMod = Callable[[Any, Any, Any, Any], Any]

_PLACE = ("seq", "head", "qpos", "kpos")
_CASTS = {torch.bool: "i1", torch.int32: "i32", torch.int64: "i64", torch.float32: "f32"}
_NARROW = (torch.float16, torch.bfloat16)


class Traced(NamedTuple):
    """A mod that has been traced. A call reads its tensors as they then are."""

    kind: str
    """'score' or 'mask'."""
    body: str
    tensors: tuple[Tensor, ...]


class _Value(Scalar):
    """A scalar that passes for a tensor of no dimensions."""

    body: _Trace

    @classmethod
    def __torch_function__(
        cls, function: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        flat = [item for a in (*args, *kwargs.values()) for item in _as_tuple(a)]
        trace = next(item.body for item in flat if isinstance(item, _Value))
        if function.__name__ == "__getitem__":
            return _Row(trace, args[0], ())[args[1]]
        if function is torch.where:
            return _where(trace, *args, **kwargs)
        return getattr(trace.lift(args[0]), function.__name__)(*args[1:], **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return functools.partial(_METHODS[name], self)
        raise AttributeError(f"'{name}' cannot be traced; these can: {', '.join(sorted(_METHODS))}")

    @property
    def dtype(self) -> torch.dtype:
        return next(dtype for dtype, kind in _CASTS.items() if kind == self.type)


def _where(trace: _Trace, condition: object, input: object, other: object) -> Scalar:
    """With the names that torch gives its arguments."""
    return trace.where(condition, input, other)


def _as_tuple(value: object) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


class _Row:
    """A captured tensor, of which some leading indices are known."""

    def __init__(self, trace: _Trace, tensor: Tensor, indices: tuple[object, ...]) -> None:
        self.trace, self.tensor, self.indices = trace, tensor, indices

    def __getitem__(self, more: object) -> _Row | Scalar:
        indices = self.indices + _as_tuple(more)
        if len(indices) < self.tensor.ndim:
            return _Row(self.trace, self.tensor, indices)
        return self.trace.read(self.tensor, indices)


class _Trace(Body):
    def __init__(self, kind: str) -> None:
        super().__init__(kind)
        self.tensors: list[Tensor] = []

    def emit(self, op: str, result: str) -> Scalar:
        return _Value(self, super().emit(op, result).name, result)

    def argument(self, name: str, kind: str) -> Scalar:
        return _Value(self, f"%{name}", kind)

    def lift(self, value: object) -> Scalar:
        if isinstance(value, _Row):
            return self.read(value.tensor, value.indices)
        return self.read(value, ()) if isinstance(value, Tensor) else super().lift(value)

    def read(self, tensor: Tensor, indices: tuple[object, ...]) -> Scalar:
        if tensor.numel() == 1 and not indices:
            indices = (0,) * tensor.ndim
        if len(indices) != tensor.ndim:
            raise IndexError(
                f"a captured tensor of shape {list(tensor.shape)} needs {tensor.ndim} indices, "
                f"but got {len(indices)}"
            )
        if tensor.dtype not in ELEMENTS or (tensor.is_floating_point() and tensor.itemsize == 1):
            raise TypeError(f"a captured tensor cannot be of type {tensor.dtype}")
        if not any(tensor is known for known in self.tensors):
            self.tensors.append(tensor)
        number = [tensor is known for known in self.tensors].index(True)
        name = f"{self.prefix}_captured{number}"
        for dim, index in enumerate(indices):
            if isinstance(index, Scalar) and index.name[1:] in _PLACE:
                self.lines.append(f"// {name} {dim} {index.name}")
        places = [self.wrap(index, f"{name}_size{dim}") for dim, index in enumerate(indices)]
        return self.load(name, tensor.dtype, places)

    def wrap(self, index: object, size: str) -> Scalar:
        """A negative index counts from the end."""
        place = self.lift(index)
        if place.name in ("%seq", "%head", "%kpos") or (isinstance(index, int) and index >= 0):
            return place
        return self.where(place < 0, place + self.argument(size, "i32"), place)

    def finish(self, result: Scalar) -> Traced:
        # The last op must give the result; this one folds away.
        self.where(True, result, result)
        return Traced(self.prefix, "\n".join(self.lines), tuple(self.tensors))


def _op(integer: str | None, real: str) -> Callable[..., Scalar]:
    return lambda x, *rest: x.body.apply(integer, real, x, *rest)


_minimum, _maximum = _op("arith.minsi", "arith.minimumf"), _op("arith.maxsi", "arith.maximumf")
_exp, _log = _op(None, "math.exp"), _op(None, "math.log")


def _clamp(x: Scalar, min: object = None, max: object = None) -> Scalar:
    x = x if min is None else _maximum(x, min)
    return x if max is None else _minimum(x, max)


def _to(x: Scalar, dtype: torch.dtype) -> Scalar:
    if dtype in _CASTS:
        return x.cast(_CASTS[dtype])
    if dtype not in _NARROW:
        kinds = ", ".join(map(str, [*_CASTS, *_NARROW]))
        raise TypeError(f"a traced value cannot be cast to {dtype}, only to {kinds}")
    narrow = ELEMENTS[dtype]
    rounded = x.body.emit(f"arith.truncf {x.cast('f32').name} : f32 to {narrow}", narrow)
    return x.body.emit(f"arith.extf {rounded.name} : {narrow} to f32", "f32")


def _divide(x: Scalar, other: object, rounding_mode: str | None = None) -> Scalar:
    if rounding_mode == "trunc":
        return x.body.apply("arith.divsi", None, x, other)
    return x // other if rounding_mode == "floor" else x / other


def _logical(combine: Callable[[Scalar, Scalar], Scalar]) -> Callable[..., Scalar]:
    return lambda x, y: combine(x.cast("i1"), x.body.lift(y).cast("i1"))


# By the name of the torch function or method.
_METHODS: dict[str, Callable[..., Scalar]] = {
    **{
        name: getattr(operator, name)
        for name in ("abs", "add", "eq", "ge", "gt", "le", "lt", "mul", "ne", "neg", "pow", "sub")
    },
    **{
        name: _op(None, f"math.{name}")
        for name in ("ceil", "exp", "exp2", "floor", "log", "log2", "rsqrt", "sqrt", "tanh")
    },
    "bitwise_and": operator.and_,
    "bitwise_not": operator.invert,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bool": lambda x: x.cast("i1"),
    "clamp": _clamp,
    "div": _divide,
    "float": lambda x: x.cast("f32"),
    "floor_divide": operator.floordiv,
    "int": lambda x: x.cast("i32"),
    "log10": lambda x: _log(x) / math.log(10),
    "logical_and": _logical(operator.and_),
    "logical_not": lambda x: x == 0,
    "logical_or": _logical(operator.or_),
    "logical_xor": _logical(operator.xor),
    "long": lambda x: x.cast("i64"),
    "masked_fill": lambda x, mask, value: x.body.where(mask, value, x),
    "maximum": _maximum,
    "minimum": _minimum,
    # FlexAttention's and_masks and or_masks start from these.
    "new_ones": lambda x, size, dtype=None: _to(x.body.lift(1), dtype or x.dtype),
    "new_zeros": lambda x, size, dtype=None: _to(x.body.lift(0), dtype or x.dtype),
    "relu": lambda x: _maximum(x, 0),
    "remainder": operator.mod,
    "sigmoid": lambda x: 1 / (1 + _exp(-x)),
    "square": lambda x: x * x,
    "to": _to,
    "where": lambda x, condition, other: x.body.where(condition, x, other),
}


def trace_score_mod(score_mod: ScoreMod) -> Traced:
    """Traces `score_mod(score, seq, head, qpos, kpos)` once, instead of at every call."""
    trace = _Trace("score")
    place = [trace.argument(name, "i32") for name in _PLACE]
    result = score_mod(trace.argument("s", "f32"), place[0], place[1], place[2], place[3])
    return trace.finish(trace.lift(result).cast("f32"))


def trace_mask_mod(mask_mod: MaskMod) -> Traced:
    """Traces `mask_mod(seq, head, qpos, kpos)` once, instead of at every call."""
    trace = _Trace("mask")
    result = trace.lift(mask_mod(*[trace.argument(name, "i32") for name in _PLACE]))
    if result.type != "i1":
        raise TypeError(f"argument 'mask_mod': expected it to return a bool, but got {result.type}")
    return trace.finish(result)
