"""Symbolic scalars: arithmetic on them writes the ops of a `score` or `mask` region."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import NoReturn

import torch

from attnc._ir.types import ELEMENTS, strided

# A scalar's type is one of these; the later of two wins.
_TYPES = ("i1", "i32", "i64", "f32")


class Body:
    """The ops of a region so far. Their results are named `prefix` and a number."""

    def __init__(self, prefix: str, arguments: dict[str, str]) -> None:
        """To `arguments`, the function's, it adds the name and type of each that it reads."""
        self.prefix, self.arguments = prefix, arguments
        self.lines: list[str] = []

    def emit(self, op: str, result: str) -> Scalar:
        name = f"%{self.prefix}{len(self.lines)}"
        self.lines.append(f"{name} = {op}")
        return Scalar(self, name, result)

    def argument(self, name: str, kind: str) -> Scalar:
        return Scalar(self, f"%{name}", kind)

    def declare(self, name: str, kind: str) -> Scalar:
        """An argument of the function."""
        self.arguments.setdefault(name, kind)
        return self.argument(name, kind)

    def lift(self, value: object) -> Scalar:
        if isinstance(value, Scalar):
            return value
        if isinstance(value, bool):
            return self.emit(f"arith.constant {'true' if value else 'false'}", "i1")
        if isinstance(value, int):
            kind = "i32" if -(2**31) <= value < 2**31 else "i64"
            return self.emit(f"arith.constant {value} : {kind}", kind)
        if isinstance(value, float):
            return self.emit(f"arith.constant {literal(value)} : f32", "f32")
        raise TypeError(f"cannot compute with a {type(value).__name__} in a score or a mask")

    def unify(self, values: Sequence[object], least: str = "i1") -> list[Scalar]:
        """Converts the values to one type, which is `least` or later."""
        scalars = [self.lift(value) for value in values]
        kind = _TYPES[max([_TYPES.index(least), *(_TYPES.index(s.type) for s in scalars)])]
        return [scalar.cast(kind) for scalar in scalars]

    def apply(
        self, integer: str | None, real: str | None, *values: object, least: str = "i32"
    ) -> Scalar:
        """The op `integer` or `real`, as the values' common type asks."""
        operands = self.unify(values, least if integer else "f32")
        kind = operands[0].type
        op = real if kind == "f32" else integer
        if op is None:
            raise TypeError(f"{integer} needs integers or booleans, but got a real number")
        result = "i1" if op.startswith("arith.cmp") else kind
        return self.emit(f"{op} {', '.join([o.name for o in operands])} : {kind}", result)

    def where(self, condition: object, chosen: object, otherwise: object) -> Scalar:
        test, (a, b) = self.lift(condition).cast("i1"), self.unify([chosen, otherwise])
        return self.emit(f"arith.select {test.name}, {a.name}, {b.name} : {a.type}", a.type)

    def load(
        self, name: str, dtype: torch.dtype, indices: Sequence[object], memref: str | None = None
    ) -> Scalar:
        """An element of the argument `name`, or 0 if it is out of bounds."""
        places = []
        for index in indices:
            (place,) = self.unify([index], "i32")
            cast = f"arith.index_cast {place.name} : {place.type} to index"
            places.append(self.emit(cast, "index").name)
        stored = ELEMENTS[dtype]
        memref = memref or strided(stored, len(indices))
        self.declare(name, memref)
        value = self.emit(f"memref.load %{name}[{', '.join(places)}] : {memref}", stored)
        if stored in _TYPES:
            return value
        if dtype.is_floating_point:
            return self.emit(f"arith.extf {value.name} : {stored} to f32", "f32")
        extend = "arith.extsi" if dtype.is_signed else "arith.extui"
        value = self.emit(f"{extend} {value.name} : {stored} to i32", "i32")
        return value != 0 if dtype == torch.bool else value


def literal(value: float) -> str:
    if abs(value) <= torch.finfo(torch.float32).max:
        return f"{value:.9e}"
    return "0x" + struct.pack(">f", value * float("inf")).hex().upper()


def _operator(
    integer: str | None, real: str | None, least: str = "i32"
) -> Callable[[Scalar, object], Scalar]:
    return lambda x, y: x.body.apply(integer, real, x, y, least=least)


class Scalar:
    """One value of a region. Operands of its operators are converted to the widest type."""

    def __init__(self, body: Body, name: str, kind: str) -> None:
        self.body, self.name, self.type = body, name, kind

    def cast(self, kind: str) -> Scalar:
        if kind == self.type:
            return self
        if kind == "i1":
            return self != 0
        if kind == "f32":
            op = "uitofp" if self.type == "i1" else "sitofp"
        else:
            op = {"i1": "extui", "i32": "extsi", "i64": "trunci", "f32": "fptosi"}[self.type]
        return self.body.emit(f"arith.{op} {self.name} : {self.type} to {kind}", kind)

    def __bool__(self) -> NoReturn:
        raise TypeError("a scalar has no truth value until its kernel runs")

    __add__ = __radd__ = _operator("arith.addi", "arith.addf")
    __sub__ = _operator("arith.subi", "arith.subf")
    __mul__ = __rmul__ = _operator("arith.muli", "arith.mulf", least="i1")
    __truediv__ = _operator(None, "arith.divf")
    __and__ = __rand__ = _operator("arith.andi", None, least="i1")
    __or__ = __ror__ = _operator("arith.ori", None, least="i1")
    __xor__ = __rxor__ = _operator("arith.xori", None, least="i1")
    __lshift__ = _operator("arith.shli", None)
    __rshift__ = _operator("arith.shrsi", None)
    __eq__ = _operator("arith.cmpi eq,", "arith.cmpf oeq,")  # type: ignore[assignment]
    __ne__ = _operator("arith.cmpi ne,", "arith.cmpf une,")  # type: ignore[assignment]
    __lt__ = _operator("arith.cmpi slt,", "arith.cmpf olt,")
    __le__ = _operator("arith.cmpi sle,", "arith.cmpf ole,")
    __gt__ = _operator("arith.cmpi sgt,", "arith.cmpf ogt,")
    __ge__ = _operator("arith.cmpi sge,", "arith.cmpf oge,")

    def __neg__(self) -> Scalar:
        return self * -1

    def __invert__(self) -> Scalar:
        return self ^ (True if self.type == "i1" else -1)

    def __abs__(self) -> Scalar:
        return self.body.apply("math.absi", "math.absf", self)

    def __rsub__(self, other: object) -> Scalar:
        return self.body.lift(other) - self

    def __rtruediv__(self, other: object) -> Scalar:
        return self.body.lift(other) / self
