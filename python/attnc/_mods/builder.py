"""Builds the region of a mod, in which a scalar of any of torch's types is an i1, i64 or f32."""

import re
from collections.abc import Sequence

import torch

from attnc._ir.region import DirectIndex, Region
from attnc._ir.scalar import Body, Scalar, literal
from attnc._ir.types import ELEMENTS

HALVES = (torch.float16, torch.bfloat16)

_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


class Builder(Body):
    """Writes each op once, and in the end only those that the result needs."""

    def __init__(self, prefix: str) -> None:
        super().__init__(prefix, {})
        self.known: dict[str, Scalar] = {}
        self.constants: dict[str, float] = {}
        self.divisors: set[str] = set()
        self.unwrapped: dict[str, str] = {}
        """What each integer that was wrapped to a narrow type was before."""

    def emit(self, op: str, result: str) -> Scalar:
        if op not in self.known:
            self.known[op] = super().emit(op, result)
        return self.known[op]

    def lift(self, value: object) -> Scalar:
        if isinstance(value, bool) or not isinstance(value, (int, float)):
            return super().lift(value)
        if isinstance(value, int):
            value = (value + 2**63) % 2**64 - 2**63
            scalar = self.emit(f"arith.constant {value} : i64", "i64")
        else:
            scalar = self.emit(f"arith.constant {literal(value)} : f32", "f32")
        self.constants[scalar.name] = value
        return scalar

    def unify(self, values: Sequence[object], least: str = "i1") -> list[Scalar]:
        if least == "f32" or any(isinstance(v, Scalar) and v.type == "f32" for v in values):
            values = [float(v) if isinstance(v, int) else v for v in values]
        return super().unify(values, "i64" if least == "i32" else least)

    def number(self, value: float, dtype: torch.dtype) -> Scalar:
        if dtype == torch.bool:
            return self.lift(bool(value))
        return self.convert(
            self.lift(float(value) if dtype.is_floating_point else int(value)), dtype
        )

    def convert(self, x: Scalar, dtype: torch.dtype) -> Scalar:
        """Rounds or wraps `x` as storing it in `dtype` would."""
        if dtype == torch.bool:
            return x.cast("i1")
        # No target has float64. Where it is the default, the mod did not ask for it.
        if dtype == torch.float32 or dtype == torch.get_default_dtype() == torch.float64:
            return x.cast("f32")
        if dtype not in (*HALVES, *_INTEGERS):
            kinds = ", ".join(map(str, [torch.bool, *_INTEGERS, *HALVES, torch.float32]))
            raise TypeError(f"a traced value cannot be cast to {dtype}, only to {kinds}")
        stored = ELEMENTS[dtype]
        if dtype in HALVES:
            x = self.emit(f"arith.truncf {x.cast('f32').name} : f32 to {stored}", stored)
            return self.emit(f"arith.extf {x.name} : {stored} to f32", "f32")
        if x.type == "f32":
            # Converting a real that does not fit is undefined; x86 gives the least integer.
            kind, limit = ("i64", 2.0**63) if dtype == torch.int64 else ("i32", 2.0**31)
            x = self.where(abs(x) < limit, x, -limit).cast(kind)
        limits = torch.iinfo(dtype)
        fits = x.type == "i1" or limits.min <= self.constants.get(x.name, 2**63) <= limits.max
        x = x.cast("i64")
        if fits or dtype == torch.int64:
            return x
        narrow = self.emit(f"arith.trunci {x.name} : i64 to {stored}", stored)
        extend = "arith.extsi" if dtype.is_signed else "arith.extui"
        wrapped = self.emit(f"{extend} {narrow.name} : {stored} to i64", "i64")
        self.unwrapped[wrapped.name] = x.name
        return wrapped

    def note_divisor(self, divisor: Scalar) -> None:
        if self.constants.get(divisor.name) == 0:
            raise ZeroDivisionError("an integer is divided by 0")
        self.divisors.add(self.unwrapped.get(divisor.name, divisor.name))

    def count_from_end(self, index: Scalar, size: str) -> Scalar:
        """Adds the argument `size` to a negative index, in a way that shows the sum's range."""
        extent = self.apply("arith.maxsi", None, self.declare(size, "i32"), 0)
        return self.where(index < 0, self.apply("arith.minsi", None, index, 0) + extent, index)

    def finish(self, result: Scalar, direct_indices: Sequence[DirectIndex]) -> Region:
        needed, lines = {result.name[1:]}, []
        for line in reversed(self.lines):
            defined, *used = re.findall(r"%(\w+)", line)
            if defined in needed:
                needed.update(used)
                lines.append(line)
        return Region(
            "\n".join(reversed(lines)),
            result.name,
            result.type,
            tuple((name, kind) for name, kind in self.arguments.items() if name in needed),
            tuple(index for index in dict.fromkeys(direct_indices) if index.tensor in needed),
        )
