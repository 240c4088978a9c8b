"""Notes what a call does, and finds how to do the same to the tensors of a like call."""

import functools
import itertools
import operator
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from attnc._launch.overlap import count_spanned
from attnc._runtime import native
from attnc._runtime.function import Function
from attnc._runtime.guard import Picker, picker


class Launch(NamedTuple):
    function: Function
    code: int | None
    workspace_bytes: int
    pick: Picker
    """Its arguments, from the converted operands of a plan."""


class Run(NamedTuple):
    """One run of a plan."""

    again: Callable[[Sequence[Any]], object]
    inputs: Sequence[Any]
    written: Sequence[int]
    """Places among the inputs."""
    made: Tensor | None
    """The result among the inputs, if the caller gave none."""
    launch: Launch | None
    """If there was one, and no check."""
    converted: Sequence[Any]


@dataclass
class Notes:
    runs: list[Run] = field(default_factory=list)
    factors: list[tuple[Tensor, Callable[[], Tensor]]] = field(default_factory=list)
    """The tensors that were made of numbers, and how."""


class _Recording(threading.local):
    notes: Notes | None = None
    """Of the call that is being recorded."""


recording = _Recording()


def as_factor(scale: Tensor | float | None, beside: Tensor) -> Tensor | None:
    """A number becomes a tensor on the device of `beside`, which may not be checked yet."""
    if not isinstance(scale, (int, float)):
        return scale
    device = getattr(beside, "device", None)
    make = functools.partial(torch.full, (), scale, dtype=torch.float32, device=device)
    factor: Tensor = make()
    if not torch.compiler.is_dynamo_compiling() and recording.notes is not None:
        recording.notes.factors.append((factor, make))
    return factor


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
    launch: Launch | None
    """Keeps the code loaded."""


def make_replay(notes: Notes, tensors: Sequence[Tensor], result: object) -> Replay | None:
    """For a call on `tensors`. None if it used any others, or did more than run a plan."""
    if len(notes.runs) != 1:
        return None
    (run,) = notes.runs
    made = [] if run.made is None else [run.made]
    sources = [*tensors, *made, *(factor for factor, _ in notes.factors)]
    returned = _find_itself(result, sources)
    if (made and run.made is not result) or (result is not None and returned is None):
        return None
    expected = (len(tensors), native.fingerprint(tensors))
    found = _repeat_launch(run, sources, *expected) or _repeat_plan(run, sources, *expected)
    if found is None:
        return None
    repeat, written = found
    if notes.factors:
        repeat = _with_factors(repeat, [make for _, make in notes.factors])
    own = [place for place in written if place < len(tensors)]
    make = _maker(made[0]) if made else None
    return Replay(repeat, make, picker(own) if own else None, returned, run.launch)


_Repeat = tuple[Callable[..., int], list[int]]
"""A function of the sources, and the places of those that it writes."""


def _repeat_launch(run: Run, sources: list[Tensor], count: int, expected: int) -> _Repeat | None:
    """The binding does that alone, if every argument is a view of a source."""
    if run.launch is None:
        return None
    function, code, workspace_bytes, pick = run.launch
    pairs: list[Any] = []
    written = []
    for argument, declared in zip(pick(run.converted), function.arguments, strict=True):
        source = _find_viewed(argument, sources) if isinstance(argument, Tensor) else -1
        if source is None:
            return None
        pairs += [source, argument]
        if declared.is_written:
            written.append(source)
    return native.binding().record(code, workspace_bytes, count, expected, *pairs), written


def _repeat_plan(run: Run, sources: list[Tensor], count: int, expected: int) -> _Repeat | None:
    """With its checks and copies, if it was given the sources themselves."""
    constants = tuple(value for value in run.inputs if not isinstance(value, Tensor))
    places, spare, again = [], itertools.count(len(sources)), run.again
    for value in run.inputs:
        if not isinstance(value, Tensor):
            places.append(next(spare))
        elif (place := _find_itself(value, sources)) is not None:
            places.append(place)
        else:
            return None
    pick = operator.itemgetter(*places)

    def repeat(*given: Tensor) -> int:
        if (fingerprint := native.fingerprint(given[:count]) or -1) != expected:
            return fingerprint
        # A default device would be consulted, in Python, about each step.
        with torch._C.DisableTorchFunction():
            again(pick(given + constants))
        return 0

    return repeat, [places[place] for place in run.written]


def _with_factors(run: Callable[..., int], makers: list[Callable[[], Tensor]]) -> Any:
    return lambda *sources: run(*sources, *[make() for make in makers])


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
