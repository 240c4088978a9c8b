"""Repeats a call's launch without running its Python, which takes longer than the launch.

Calls are told apart in three steps, each cheaper than binding their arguments: by their keywords
and types, by the values of all but their tensors, and by the fingerprint of their tensors.
"""

import functools
import inspect
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor, is_grad_enabled
from torch.compiler import is_dynamo_compiling

from attnc import _native, kernels
from attnc._checked import is_checked
from attnc._function import Function
from attnc._negation import may_be_negated
from attnc._overlap import count_spanned

F = TypeVar("F", bound=Callable[..., Any])

_TENSORS = (Tensor, torch.nn.Parameter)
_ATOMS = (type(None), bool, int, float, str)
_MOST_KEPT = 256
_NO_FINGERPRINT = -1


class Launch(NamedTuple):
    function: Function
    code: int | None
    workspace_bytes: int
    arguments: Sequence[Any]
    made: Tensor | None
    """The result, if the caller gave none."""


class _Recording(threading.local):
    launches: list[Launch] | None = None
    """Those of the call that is being recorded."""


recording = _Recording()


class _Replay(NamedTuple):
    run: Callable[..., int]
    """Gives 0, or else the fingerprint of tensors that it did not run on."""
    make: Callable[[], Tensor] | None
    returned: int | None
    """The place of the tensor that the call returns."""
    function: Function
    """Keeps the code loaded."""


def _span(tensor: Tensor) -> int:
    return count_spanned(tensor) * tensor.itemsize


def _find_source(view: Tensor, tensors: Sequence[Tensor]) -> int | None:
    """The place of the one tensor that starts where `view` does, if it covers it."""
    found = [i for i, t in enumerate(tensors) if t.numel() and t.data_ptr() == view.data_ptr()]
    return found[0] if len(found) == 1 and _span(view) <= _span(tensors[found[0]]) else None


def _maker(model: Tensor) -> Callable[[], Tensor]:
    """Allocates tensors like `model`."""
    layout = (tuple(model.shape), model.stride())
    # What Inductor allocates with is twice as fast, but knows only the current device.
    direct = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None)
    if direct and model.is_cuda and model.device.index == torch.cuda.current_device():
        return functools.partial(direct, *layout, model.dtype)
    return functools.partial(torch.empty_strided, *layout, dtype=model.dtype, device=model.device)


def _unless_negated(run: Callable[..., int]) -> Callable[..., int]:
    return lambda *tensors: _NO_FINGERPRINT if any(map(Tensor.is_neg, tensors)) else run(*tensors)


def _make_replay(launch: Launch, tensors: Sequence[Tensor], result: object) -> _Replay | None:
    made = launch.made
    sources = [*tensors] if made is None else [*tensors, made]
    returned = [place for place, tensor in enumerate(sources) if tensor is result]
    if (made is not None and made is not result) or (result is not None and len(returned) != 1):
        return None
    pairs: list[Any] = []
    for argument in launch.arguments:
        source = _find_source(argument, sources) if isinstance(argument, Tensor) else -1
        if source is None:
            return None
        pairs += [source, argument]
    run = _native.binding().record(
        launch.code, launch.workspace_bytes, len(tensors), _native.fingerprint(tensors), *pairs
    )
    if any(map(may_be_negated, tensors)):
        run = _unless_negated(run)
    make = None if made is None else _maker(made)
    return _Replay(run, make, returned[0] if returned else None, launch.function)


def _picker(places: list[int]) -> Callable[[tuple[Any, ...]], Any]:
    if len(places) > 1:
        return operator.itemgetter(*places)
    return operator.itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def _is_constant(value: object) -> bool:
    return all(map(_is_constant, value)) if isinstance(value, tuple) else type(value) in _ATOMS


def _keep(memo: dict[Any, Any], key: object, value: object) -> None:
    if len(memo) >= _MOST_KEPT:
        memo.clear()
    memo[key] = value


class _Form:
    """The calls with the same keywords and types."""

    def __init__(self, names: Sequence[str], given: Sequence[Any], hints: Sequence[str]) -> None:
        types = [type(value) for value in given]
        self.is_plain = all(kind in (*_TENSORS, *_ATOMS, tuple, list) for kind in types)
        used = [place for place, name in enumerate(names) if name not in hints]
        self.tensors = _picker([place for place in used if types[place] in _TENSORS])
        self.numbers = _picker([place for place in used if types[place] in (*_ATOMS[1:], tuple)])
        self.lists = [place for place in used if types[place] is list]
        self.latest: dict[object, _Replay] = {}
        """By the numbers; it is tried first."""
        self.replays: dict[tuple[object, int], _Replay | None] = {}
        """By the numbers and the fingerprint. None if such calls cannot be replayed."""

    def record(self, call: Callable[[], Any], numbers: object, tensors: Sequence[Tensor]) -> Any:
        key = (numbers, _native.fingerprint(tensors))
        if key in self.replays or not _is_constant(numbers):
            if replay := self.replays.get(key):
                _keep(self.latest, numbers, replay)
            return call()
        launches: list[Launch] = []
        recording.launches = launches
        try:
            result = call()
        finally:
            recording.launches = None
        is_simple = len(launches) == 1 and not any(is_checked(t.device) for t in tensors)
        replay = _make_replay(launches[0], tensors, result) if is_simple else None
        _keep(self.replays, key, replay)
        if replay:
            _keep(self.latest, numbers, replay)
        return result


_requires_grad = operator.attrgetter("requires_grad")


def replayed(hints: Sequence[str] = ()) -> Callable[[F], F]:
    """Decorates a function that prepares arguments for `attention`, and ignores its `hints`.

    If a call made one launch, on nothing but its own tensors or views of them, and returned its
    result or None, then like calls only repeat that launch. So in such a case the function must
    have no other effect, and depend on nothing but its arguments' numbers, types, shapes and
    strides.
    """

    def decorate(function: F) -> F:
        parameters = list(inspect.signature(function).parameters)
        forms: dict[tuple[object, ...], _Form] = kernels.memo()

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling() or recording.launches is not None:
                return function(*args, **kwargs)
            given = args + tuple(kwargs.values())
            key = (*kwargs, *map(type, given))
            if (form := forms.get(key)) is None:
                form = _Form([*parameters[: len(args)], *kwargs], given, hints)
                _keep(forms, key, form)
            tensors, numbers = form.tensors(given), form.numbers(given)
            if not form.is_plain or (is_grad_enabled() and any(map(_requires_grad, tensors))):
                return function(*args, **kwargs)
            for place in form.lists:
                numbers += (tuple(given[place]),)

            try:
                replay = form.latest.get(numbers)
                while replay:
                    run, make, returned, _ = replay
                    sources = (*tensors, make()) if make else tensors
                    if not (fingerprint := run(*sources)):
                        return None if returned is None else sources[returned]
                    other = form.replays.get((numbers, fingerprint))
                    if replay := None if other is replay else other:
                        form.latest[numbers] = replay
            except (BufferError, RuntimeError, TypeError):
                # The function itself will say what is wrong.
                return function(*args, **kwargs)
            return form.record(functools.partial(function, *args, **kwargs), numbers, tensors)

        return cast(F, call)

    return decorate
