"""Checks single arguments, and notes how each must be converted to suit a kernel."""

import numbers
from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from attnc._ir.types import REALS
from attnc._runtime.errors import ArgumentError

Conversion = Callable[[Any], Tensor]
Shape = Sequence[int | None]

AS_F32 = tuple(dict.fromkeys((torch.float32, *REALS, torch.float64)))
INTEGERS = (torch.int32, torch.int64)

_ALIGNMENT = 16
_WHOLE_NUMBERS: tuple[type[Any], ...] = (int, torch.SymInt, numbers.Integral)


def refuse(name: str, expected: object, got: object) -> NoReturn:
    raise ArgumentError(f"argument '{name}': expected {expected}, but got {got}")


def refuse_type(name: str, expected: str, value: object) -> NoReturn:
    kind = "None" if value is None else type(value).__name__
    raise TypeError(f"argument '{name}': expected {expected}, but got {kind}")


def require_all(name: str, values: Tensor, holds: Tensor, expected: str) -> None:
    if not holds.all():
        refuse(name, expected, int(values[~holds][0]))


def require_tensor(name: str, value: object) -> Tensor:
    return value if isinstance(value, Tensor) else refuse_type(name, "a tensor", value)


def require_count(name: str, value: Any, least: int = 0) -> None:
    """Under torch.compile too, where the number may be a symbol."""
    if not isinstance(value, _WHOLE_NUMBERS):
        refuse_type(name, "an int", value)
    if not least <= value < 2**30:
        refuse(name, f"a number from {least} to {2**30 - 1}", value)


def as_factor(scale: Tensor | float | None, beside: object) -> Tensor | None:
    """A number becomes a tensor on the device of `beside`, which may not be checked yet."""
    if isinstance(scale, (int, float)):
        return torch.full((), scale, dtype=torch.float32, device=getattr(beside, "device", None))
    return scale


def identify(value: object) -> object:
    """Equal for views of the same elements, and for equal numbers."""
    if isinstance(value, (int, float)):
        return value, None
    if not isinstance(value, Tensor) or value.layout != torch.strided:
        return id(value)
    return value.device, value.data_ptr(), value.dtype, value.shape, value.stride(), value.is_neg()


def _show(shape: Shape) -> str:
    return f"[{', '.join('?' if extent is None else str(extent) for extent in shape)}]"


def has_unit_stride(tensor: Tensor, dim: int = -1) -> bool:
    return tensor.stride(dim) == 1 or tensor.shape[dim] == 1 or tensor.numel() == 0


def is_aligned(tensor: Tensor, unit: int = -1) -> bool:
    """Whether each run along dimension `unit` starts where a GPU can load 16 bytes."""
    steps = [
        stride * tensor.element_size()
        for dim, (extent, stride) in enumerate(zip(tensor.shape, tensor.stride(), strict=True))
        if extent > 1 and dim != unit % tensor.ndim
    ]
    return tensor.numel() == 0 or all(n % _ALIGNMENT == 0 for n in [tensor.data_ptr(), *steps])


def dense_copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


def narrow(indices: Tensor) -> Tensor:
    """To int32. An index that is too large stays too large, where it could wrap to a good one."""
    return indices.clamp(-(2**31), 2**31 - 1).int()


def _can_merge_leading(tensor: Tensor) -> bool:
    if 1 in tensor.shape[:2] or tensor.numel() == 0:
        return True
    return tensor.stride(0) == tensor.stride(1) * tensor.shape[1]


class Operands:
    """The arguments of one call, by name.

    What is noted here is replayed for every call whose tensors have the same
    types, shapes, strides and alignment, so it must hold on to none of them.
    """

    def __init__(self, values: dict[str, Any]) -> None:
        """Every tensor must be on the device of the first."""
        self.values, self.model = values, next(iter(values))
        self.device = self.check(self.model).device
        self.conversions: list[tuple[str, Conversion]] = []
        self.constants: dict[str, int | float] = {}
        self.staged: list[str] = []
        """Results that are computed in a copy, and then copied back."""
        self.check_contents: Callable[[dict[str, Any]], None] | None = None
        """Reads the indices of a call's own arguments, where that is due."""

    def has(self, name: str) -> bool:
        return self.values[name] is not None

    def forbid(self, reason: str, *names: str) -> None:
        for name in filter(self.has, names):
            refuse(name, f"None {reason}", "a value")

    def check(
        self, name: str, dtypes: Collection[torch.dtype] = (), shape: Shape | None = None
    ) -> Tensor:
        tensor = require_tensor(name, self.values[name])
        if tensor.layout != torch.strided:
            refuse(name, "a strided tensor", tensor.layout)
        if tensor.device != self.values[self.model].device:
            refuse(
                name, f"a tensor on {self.device}, like '{self.model}'", f"one on {tensor.device}"
            )
        if dtypes and tensor.dtype not in dtypes:
            refuse(name, f"elements of type {' or '.join(map(str, dtypes))}", tensor.dtype)
        if shape is not None and (
            len(shape) != tensor.ndim
            or any(want not in (None, got) for want, got in zip(shape, tensor.shape, strict=True))
        ):
            refuse(name, f"shape {_show(shape)}", _show(tensor.shape))
        return tensor

    def integer(self, name: str, least: int, most: int = 2**30 - 1) -> int:
        value = self.values[name]
        if not hasattr(value, "__index__") or isinstance(value, Tensor):
            refuse_type(name, "an int", value)
        if not least <= value <= most:
            refuse(name, f"a number from {least} to {most}", value)
        return int(value)

    def convert(self, name: str, conversion: Conversion) -> Tensor:
        self.conversions.append((name, conversion))
        converted = self.values[name] = conversion(self.values[name])
        return converted

    def cast(self, name: str, dtypes: Sequence[torch.dtype], shape: Shape | None = None) -> Tensor:
        """Checks an input, and converts it to the first of `dtypes`."""
        tensor, dtype = self.check(name, dtypes, shape), dtypes[0]
        if tensor.dtype == dtype:
            return tensor
        return self.convert(name, narrow if dtype == torch.int32 else lambda t: t.to(dtype))

    def dense(self, name: str, dtypes: Sequence[torch.dtype], shape: Shape) -> Tensor:
        """Like `cast`, for a small input whose last stride must be 1."""
        tensor = self.cast(name, dtypes, shape)
        return tensor if has_unit_stride(tensor) else self.convert(name, dense_copy)

    def broadcast(
        self, name: str, dtypes: Collection[torch.dtype], shape: Shape, reach: Sequence[int] = ()
    ) -> torch.dtype:
        """An input that a region reads. Where `shape` says None it may have any extent.

        `reach` bounds the indices of the last dimensions, for which an extent of 1 then serves.
        """
        tensor = self.check(name, dtypes)
        given = [1] * (len(shape) - tensor.ndim) + list(tensor.shape)
        if tensor.ndim > len(shape) or any(
            want is not None and got not in (1, want)
            for want, got in zip(shape, given, strict=True)
        ):
            refuse(name, f"a shape that broadcasts to {_show(shape)}", _show(tensor.shape))
        bounds = [1] * (len(shape) - len(reach)) + list(reach)
        full = [
            want if want is not None else bound if got == 1 else got
            for want, got, bound in zip(shape, given, bounds, strict=True)
        ]
        if full != list(tensor.shape):
            steps = [0] * (len(shape) - tensor.ndim) + list(tensor.stride())
            strides = [0 if got == 1 else step for got, step in zip(given, steps, strict=True)]
            self.convert(name, lambda t: t.as_strided(full, strides))
        self.as_bytes(name)
        return tensor.dtype

    def factors(self, name: str, shape: Shape) -> None:
        self.cast(name, AS_F32)
        self.broadcast(name, (), shape)

    def as_bytes(self, name: str) -> None:
        """Regions read booleans and unsigned bytes from buffers of i8."""
        if self.values[name].dtype in (torch.bool, torch.uint8):
            self.convert(name, lambda tensor: tensor.view(torch.int8))

    def token_rows(self, name: str, *, batched: bool, heads: bool, written: bool) -> None:
        """Makes one dimension of the tokens, and with `heads` aligns their last dimension."""
        tensor = self.values[name]
        pairs = zip(tensor.shape, tensor.stride(), strict=True)
        if written and tensor.numel() and any(n > 1 and stride == 0 for n, stride in pairs):
            refuse(name, "distinct elements, as it is written", f"strides {tensor.stride()}")
        if (heads and not (has_unit_stride(tensor) and is_aligned(tensor))) or (
            batched and not _can_merge_leading(tensor)
        ):
            self.convert(name, dense_copy)
            if written:
                self.staged.append(name)
        if batched:
            self.convert(name, lambda t: t.flatten(0, 1))
