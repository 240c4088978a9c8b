"""Finds how to do what a recorded call did, to the tensors of a like call."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from attnc._launch.overlap import count_spanned
from attnc._launch.plan import Plan, Run
from attnc._runtime import native
from attnc._runtime.guard import Picker, picker


@dataclass(frozen=True, slots=True)
class Replay:
    """Its sources are a call's tensors, and then the result if it must `make` that."""

    run: Callable[..., int]
    """Gives 0, or else the fingerprint of tensors that it did not run on."""
    make: Callable[[], Tensor] | None
    written: Picker | None
    """Picks the caller's tensors that it writes."""
    returned: int | None
    """The place of the source that the call returns."""
    plan: Plan
    """Keeps the code loaded."""


def make_replay(run: Run, tensors: Sequence[Tensor], result: object) -> Replay | None:
    """For a call on `tensors`. None if it used any others, or has another result than the plan."""
    sources = [*tensors] if run.made is None else [*tensors, run.made]
    returned = _find_itself(result, sources)
    if result is not run.made and (run.made is not None or returned is None):
        return None
    # The binding repeats a launch alone, if that is all, and its arguments are views of sources.
    is_bare = len(run.plan.launches) == 1 and not run.plan.check_contents
    arguments = run.plan.launches[0].pick(run.converted) if is_bare else ()
    places = [_find_viewed(a, sources) if isinstance(a, Tensor) else -1 for a in arguments]
    count, expected = len(tensors), native.fingerprint(tensors)
    if is_bare and None not in places:
        function, code, workspace_bytes, *_ = run.plan.launches[0]
        pairs = itertools.chain(*zip(places, arguments, strict=True))
        repeat = native.binding().record(code, workspace_bytes, count, expected, *pairs)
        written = [p for p, a in zip(places, function.arguments, strict=True) if a.is_written]
    else:
        constants = tuple(value for value in run.inputs if not isinstance(value, Tensor))
        spare = itertools.count(len(sources))
        places = [
            _find_itself(v, sources) if isinstance(v, Tensor) else next(spare) for v in run.inputs
        ]
        if None in places:
            return None
        repeat = _repeat_plan(run.plan, operator.itemgetter(*places), constants, count, expected)
        written = [places[place] for place in run.plan.written]
    own = [place for place in range(count) if place in written]
    make = None if run.made is None else _maker(run.made)
    return Replay(repeat, make, picker(own) if own else None, returned, run.plan)


def _repeat_plan(
    plan: Plan, pick: Picker, constants: tuple[Any, ...], count: int, expected: int
) -> Callable[..., int]:
    """With its checks and copies, if the first `count` sources have the `expected` fingerprint."""

    def repeat(*sources: Tensor) -> int:
        if (fingerprint := native.fingerprint(sources[:count]) or -1) != expected:
            return fingerprint
        # A default device would be consulted, in Python, about each step.
        with torch._C.DisableTorchFunction():
            plan.run(pick(sources + constants))
        return 0

    return repeat


def _find_itself(value: object, tensors: Sequence[Tensor]) -> int | None:
    return next((place for place, tensor in enumerate(tensors) if tensor is value), None)


def _find_viewed(view: Tensor, tensors: Sequence[Tensor]) -> int | None:
    """The place of the one tensor that starts where `view` does, if it covers it."""
    found = [t for t in tensors if t.numel() and t.data_ptr() == view.data_ptr()]
    if len(set(map(id, found))) != 1:
        return None
    needed, held = (count_spanned(t) * t.itemsize for t in (view, found[0]))
    return _find_itself(found[0], tensors) if needed <= held else None


def _maker(model: Tensor) -> Callable[[], Tensor]:
    """Allocates tensors like `model`."""
    layout = (tuple(model.shape), model.stride())
    # What Inductor allocates with is twice as fast, but knows only the current device.
    direct = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None)
    if direct and model.is_cuda and model.device.index == torch.cuda.current_device():
        return functools.partial(direct, *layout, model.dtype)
    return functools.partial(torch.empty_strided, *layout, dtype=model.dtype, device=model.device)
