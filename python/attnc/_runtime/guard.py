"""Recognises, quickly, tensors like some that were found to need nothing of torch.

To ask each tensor about its type, its sign, its gradient and the rest takes longer than a launch.
Dynamo's guard compares all that at once, by the dispatch keys of the tensors and of the thread.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, is_grad_enabled
from torch._C import (
    DisableTorchFunction,
    _get_function_stack_at,
    _is_torch_function_mode_enabled,
    _len_torch_dispatch_stack,
    _len_torch_function_stack,
)
from torch._C._dynamo.guards import TensorGuards
from torch.autograd import forward_ad
from torch.utils._device import DeviceContext

Guard = Callable[[Sequence[object]], bool]
Picker = Callable[[Sequence[Any]], Any]

MOST_GUARDS = 4
"""That are worth trying in turn."""


def picker(places: Sequence[int]) -> Picker:
    """Gives a tuple, however few the places."""
    if len(places) > 1:
        return operator.itemgetter(*places)
    return operator.itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def find_firsts(values: Sequence[object]) -> tuple[int, ...] | None:
    """The place at which each value first comes, if any is repeated."""
    ids = list(map(id, values))
    return tuple(map(ids.index, ids)) if len(set(ids)) < len(ids) else None


def has_function_mode() -> bool:
    """Other than a default device, which has no interest in a call."""
    depth = _len_torch_function_stack()
    while depth and type(_get_function_stack_at(depth - 1)) is DeviceContext:
        depth -= 1
    return depth > 0


def make_guard(tensors: Sequence[Tensor]) -> Guard | None:
    """Accepts as many values, if they differ from `tensors` in shapes and strides at most.

    The same values must be repeated. There is none for tensors that it would not accept itself.
    """
    if forward_ad._current_level >= 0:
        return None
    if firsts := find_firsts(tensors):
        # Dynamo's takes no tensor twice.
        distinct, twins = picker(sorted(set(firsts))), picker(firsts)
        once = make_guard(distinct(tensors))
        return once and (lambda v: all(map(operator.is_, v, twins(v))) and once(distinct(v)))
    with DisableTorchFunction():
        if any(tensor.is_nested for tensor in tensors):
            return None
        shapes: list[Any] = [[None] * tensor.ndim for tensor in tensors]
        requires_grad = any(tensor.requires_grad for tensor in tensors)
    check = TensorGuards(*tensors, dynamic_dims_sizes=shapes, dynamic_dims_strides=shapes).check

    def guard(values: Sequence[Any]) -> bool:
        if _is_torch_function_mode_enabled():
            # A default device would be consulted, in Python, about each tensor.
            with DisableTorchFunction():
                return not has_function_mode() and guard(values)
        if _len_torch_dispatch_stack() or forward_ad._current_level >= 0:
            return False
        try:
            # The check would end the process at a tensor that has no strides.
            for value in values:
                if value.is_nested:
                    return False
        except AttributeError:
            return False
        return check(*values) and not (requires_grad and is_grad_enabled())

    return guard
