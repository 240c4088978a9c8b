"""Repeats a call's launch without running its Python, which takes longer than the launch.

Calls are told apart in steps, each cheaper than binding their arguments: by their keywords, by a
guard on their tensors, by the values of all else, and by the fingerprint of their tensors.
"""

import functools
import inspect
import operator
import threading
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, cast, get_args

import torch
from torch import Tensor
from torch._C import _increment_version
from torch.compiler import is_dynamo_compiling

from attnc import _native, kernels
from attnc._checked import is_checked
from attnc._dispatch import PLAIN_TYPES, go_direct
from attnc._function import Function
from attnc._guard import MOST_GUARDS, Guard, make_guard
from attnc._overlap import count_spanned

F = TypeVar("F", bound=Callable[..., Any])
_Picker = Callable[[tuple[Any, ...]], Any]

_ATOMS = (type(None), bool, int, float, str)
_MOST_KEPT = 256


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


@dataclass(frozen=True, slots=True)
class _Replay:
    run: Callable[..., int]
    """Gives 0, or else the fingerprint of tensors that it did not run on."""
    make: Callable[[], Tensor] | None
    written: _Picker | None
    """Picks the caller's tensors that the launch writes."""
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


def _make_replay(launch: Launch, tensors: Sequence[Tensor], result: object) -> _Replay | None:
    made = launch.made
    sources = [*tensors] if made is None else [*tensors, made]
    returned = [place for place, tensor in enumerate(sources) if tensor is result]
    if (made is not None and made is not result) or (result is not None and len(returned) != 1):
        return None
    pairs: list[Any] = []
    written = []
    for argument, declared in zip(launch.arguments, launch.function.arguments, strict=True):
        source = _find_source(argument, sources) if isinstance(argument, Tensor) else -1
        if source is None:
            return None
        pairs += [source, argument]
        if declared.is_written and source < len(tensors):
            written.append(source)
    run = _native.binding().record(
        launch.code, launch.workspace_bytes, len(tensors), _native.fingerprint(tensors), *pairs
    )
    make = None if made is None else _maker(made)
    pick = _picker(written) if written else None
    return _Replay(run, make, pick, returned[0] if returned else None, launch.function)


def _picker(places: list[int]) -> _Picker:
    if len(places) > 1:
        return operator.itemgetter(*places)
    return operator.itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def _with_list(pick: _Picker, place: int) -> _Picker:
    return lambda given: (pick(given), tuple(v) if type(v := given[place]) is list else v)


def _is_constant(value: object) -> bool:
    return all(map(_is_constant, value)) if isinstance(value, tuple) else type(value) in _ATOMS


def _keep(memo: dict[Any, Any], key: object, value: object) -> None:
    if len(memo) >= _MOST_KEPT:
        memo.clear()
    memo[key] = value


class _Form:
    """The calls with the same keywords and types."""

    def __init__(
        self,
        names: Sequence[str],
        given: Sequence[Any],
        hints: Container[str],
        read: Container[str],
    ) -> None:
        """`read` has the parameters that do not ask for a tensor, and so would read one."""
        used = [place for place, name in enumerate(names) if name not in hints]
        tensors = [p for p in used if type(given[p]) in PLAIN_TYPES and names[p] not in read]
        others = [place for place in used if place not in tensors]
        self.is_plain = all(type(given[place]) in (*_ATOMS, tuple, list) for place in others)
        self.tensors = _picker(tensors)
        self.numbers = _picker([place for place in others if type(given[place]) is not list])
        for place in others:
            if type(given[place]) is list:
                self.numbers = _with_list(self.numbers, place)
        self.latest: dict[object, _Replay | None] = {}
        """By the numbers; it is tried first."""
        self.replays: dict[tuple[object, int], _Replay | None] = {}
        """By the numbers and the fingerprint. None if such calls cannot be replayed."""

    def record(self, call: Callable[[], Any], numbers: object, tensors: Sequence[Tensor]) -> Any:
        key = (numbers, _native.fingerprint(tensors))
        if key in self.replays:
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
        if replay or numbers not in self.latest:
            _keep(self.latest, numbers, replay)
        return result


def _takes_tensors(parameter: inspect.Parameter) -> bool:
    kind = parameter.annotation
    return kind is parameter.empty or Tensor in (kind, *get_args(kind))


def replayed(hints: Sequence[str] = ()) -> Callable[[F], F]:
    """Decorates a function that prepares arguments for `attention`, and ignores its `hints`.

    If a call made one launch, on nothing but its own tensors or views of them, and returned its
    result or None, then like calls only repeat that launch. So in such a case the function must
    have no other effect, and depend on nothing but its arguments' numbers, types, shapes and
    strides. It may read a tensor that it is given for a parameter of another declared type, such
    as a flag, and so such a call is not repeated.
    """

    def decorate(function: F) -> F:
        parameters = inspect.signature(function, eval_str=True).parameters
        read = {name for name, parameter in parameters.items() if not _takes_tensors(parameter)}
        forms: dict[tuple[object, ...], _Form] = kernels.memo()
        recent: dict[tuple[object, ...], list[tuple[_Form, Guard]]] = kernels.memo()

        def find_form(count: int, keywords: Iterable[str], given: tuple[Any, ...]) -> _Form | None:
            """For a call that is like no recent one. None if it cannot be replayed."""
            key = (*keywords, *map(type, given))
            if (form := forms.get(key)) is None:
                form = _Form([*list(parameters)[:count], *keywords], given, hints, read)
                _keep(forms, key, form)
            if not form.is_plain:
                return None
            tensors, key = form.tensors(given), (count, *keywords)
            known = recent.get(key, [])
            if any(other is form and guard(tensors) for other, guard in known):
                return form
            if not go_direct(tensors):
                return None
            if guard := make_guard(tensors):
                _keep(recent, key, [(form, guard), *known][:MOST_GUARDS])
            return form

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling() or recording.launches is not None:
                return function(*args, **kwargs)
            given = args + tuple(kwargs.values()) if kwargs else args
            form: _Form | None
            for form, guard in recent.get((len(args), *kwargs), ()):
                if guard(tensors := form.tensors(given)):
                    try:
                        replay = form.latest[numbers := form.numbers(given)]
                        break
                    except (KeyError, TypeError):
                        pass
            else:
                form = find_form(len(args), kwargs, given)
                if form is None or not _is_constant(numbers := form.numbers(given)):
                    return function(*args, **kwargs)
                tensors, replay = form.tensors(given), form.latest.get(numbers)

            try:
                while replay is not None:
                    sources = tensors if replay.make is None else (*tensors, replay.make())
                    if not (fingerprint := replay.run(*sources)):
                        if replay.written:
                            _increment_version(replay.written(tensors))
                        return None if replay.returned is None else sources[replay.returned]
                    other = form.replays.get((numbers, fingerprint))
                    if replay := None if other is replay else other:
                        form.latest[numbers] = replay
            except (BufferError, RuntimeError, TypeError):
                # The function itself will say what is wrong.
                return function(*args, **kwargs)
            return form.record(functools.partial(function, *args, **kwargs), numbers, tensors)

        return cast(F, call)

    return decorate
