"""Lets a result replace an input. The runtime finds the overlap, and refuses it at no cost."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from attnc._runtime import native
from attnc._runtime.function import Function

_INVALID_ARGUMENT = -1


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


def retry_apart(
    function: Function, status: int, launch: Sequence[int | None], arguments: Sequence[Any]
) -> None:
    """Repeats a refused launch on copies of the inputs that results may overlap, or raises.

    `launch` holds the code, and the address and size of the workspace.
    """
    if status == _INVALID_ARGUMENT:
        pairs = list(zip(function.arguments, arguments, strict=True))
        results = [value for argument, value in pairs if argument.is_written]
        arguments = [
            _copy(value)
            if argument.is_tensor
            and not argument.is_written
            and any(_may_meet(value, result) for result in results)
            else value
            for argument, value in pairs
        ]
        status = native.binding().run(*launch, *arguments)
    function.check(status, tuple(arguments))
