"""Lets a result replace an input. The runtime finds the overlap, and refuses it at no cost."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from attnc._runtime.function import Function


def count_spanned(tensor: Tensor) -> int:
    """The elements from its first to its last."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return tensor.numel() and 1 + sum((extent - 1) * stride for extent, stride in steps)


def _may_meet(a: Tensor, b: Tensor) -> bool:
    ends = [tensor.data_ptr() + count_spanned(tensor) * tensor.itemsize for tensor in (a, b)]
    return max(a.data_ptr(), b.data_ptr()) < min(ends)


def _copy(tensor: Tensor) -> Tensor:
    """With the same strides, for which the kernel was chosen."""
    span = tensor.as_strided([count_spanned(tensor)], [1]).clone()
    return span.as_strided(tensor.shape, tensor.stride())


def copy_overlapped(function: Function, arguments: Sequence[Any]) -> tuple[Any, ...]:
    """The arguments, with a copy for each input that a result may overlap."""
    pairs = list(zip(function.arguments, arguments, strict=True))
    results = [value for argument, value in pairs if argument.is_written]
    inputs = [value for argument, value in pairs if argument.is_tensor and not argument.is_written]
    copies = {id(v): _copy(v) for v in inputs if any(_may_meet(v, result) for result in results)}
    return tuple(v if argument.is_written else copies.get(id(v), v) for argument, v in pairs)
