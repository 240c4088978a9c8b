"""Repeats a call without running its Python, which takes longer than the launch.

Calls are told apart in steps, each cheaper than binding their arguments: by their keywords, by the
values of all but their tensors, by a guard on the tensors, and by the tensors' fingerprint.
"""

import functools
import inspect
import operator
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeVar, cast, get_args

from torch import Tensor
from torch._C import _increment_version
from torch.compiler import is_dynamo_compiling

from attnc import kernels
from attnc._launch.plan import Run, recording
from attnc._launch.recording import Replay, make_replay
from attnc._mods.trace import Traced
from attnc._runtime import native
from attnc._runtime.errors import DeviceError
from attnc._runtime.guard import MOST_GUARDS, Guard, Picker, find_firsts, make_guard, picker
from attnc._runtime.ops import PLAIN_TYPES, go_direct
from attnc.records import Record

F = TypeVar("F", bound=Callable[..., Any])

_ATOMS = (type(None), bool, int, float, str)
_KEYS: dict[type, Callable[[Any], object]] = {
    list: tuple,
    Traced: operator.attrgetter("key"),
    Record: operator.attrgetter("key"),
}
"""What stands for a value that cannot be looked up itself."""
_MOST_KEPT = 256


def _with_key(pick: Picker, place: int, kind: type) -> Picker:
    key = _KEYS[kind]
    return lambda given: (pick(given), key(v) if type(v := given[place]) is kind else v)


def _with_captured(pick: Picker, place: int) -> Picker:
    return lambda given: pick(given) + given[place].tensors


def _is_constant(value: object) -> bool:
    return all(map(_is_constant, value)) if isinstance(value, tuple) else type(value) in _ATOMS


def _keep(memo: dict[Any, Any], key: object, value: object) -> None:
    if len(memo) >= _MOST_KEPT:
        memo.clear()
    memo[key] = value


class _Form:
    """The calls with the same keywords and types, in which the same tensors are repeated."""

    def __init__(
        self,
        given: Sequence[Any],
        names: Mapping[int, str],
        hints: Container[str],
        read: Container[str],
    ) -> None:
        """`read` has the parameters that do not ask for a tensor, and so would read one."""
        kinds = {p: type(value) for p, value in enumerate(given) if names.get(p) not in hints}
        tensors = [p for p in kinds if kinds[p] in PLAIN_TYPES and names.get(p) not in read]
        others = {place: kind for place, kind in kinds.items() if place not in tensors}
        self.is_plain = all(kind in (*_ATOMS, tuple, *_KEYS) for kind in others.values())
        self.tensors = picker(tensors)
        self.numbers = picker([place for place, kind in others.items() if kind not in _KEYS])
        for place, kind in others.items():
            if kind in _KEYS:
                self.numbers = _with_key(self.numbers, place, kind)
            if kind is Traced:
                self.tensors = _with_captured(self.tensors, place)
        self.latest: dict[object, Replay | Literal[False] | None] = {}
        """By the numbers; it is tried first. False if no tensors would allow a replay."""
        self.replays: dict[tuple[object, int], Replay | None] = {}
        """By the numbers and the fingerprint. None if such calls cannot be replayed."""

    def record(self, call: Callable[[], Any], numbers: object, tensors: Sequence[Tensor]) -> Any:
        key = (numbers, native.fingerprint(tensors))
        if key in self.replays:
            if replay := self.replays.get(key):
                _keep(self.latest, numbers, replay)
            return call()
        runs: list[Run] = []
        recording.runs = runs
        try:
            result = call()
        finally:
            recording.runs = None
        replay = make_replay(runs[0], tensors, result) if len(runs) == 1 else None
        _keep(self.replays, key, replay)
        if replay or numbers not in self.latest:
            is_hopeless = len(runs) > 1 or isinstance(result, tuple)
            _keep(self.latest, numbers, False if is_hopeless else replay)
        return result


def _takes_tensors(parameter: inspect.Parameter) -> bool:
    kind = parameter.annotation
    return kind in (parameter.empty, Any) or Tensor in (kind, *get_args(kind))


def replayed(
    hints: Sequence[str] = (),
    simplify: Callable[[Sequence[Any], dict[str, Any]], dict[str, Any]] | None = None,
) -> Callable[[F], F]:
    """Decorates a function that prepares arguments for an operation, and ignores its `hints`.

    If a call ran one plan, on nothing but its own tensors or views of them, and returned its result
    or None, then like calls only repeat that. So in such a case the function must have no other
    effect, and depend on nothing but its arguments' numbers, types, shapes and strides. It may read
    a tensor that it is given for a parameter of another declared type, such as a flag, and so such
    a call is not repeated. `simplify` replaces the keywords that would prevent a replay.
    """

    def decorate(function: F) -> F:
        parameters = inspect.signature(function, eval_str=True).parameters
        read = {name for name, parameter in parameters.items() if not _takes_tensors(parameter)}
        forms: dict[tuple[object, ...], _Form] = kernels.memo()
        recent: dict[tuple[object, ...], list[tuple[_Form, Guard]]] = kernels.memo()

        def get_form(key: Any, count: int, keywords: Iterable[str], given: Sequence[Any]) -> _Form:
            if (form := forms.get(key)) is None:
                names = dict(enumerate([*list(parameters)[:count], *keywords]))
                _keep(forms, key, form := _Form(given, names, hints, read))
            return form

        def find_form(count: int, keywords: Iterable[str], given: tuple[Any, ...]) -> _Form | None:
            """For a call that is like no recent one. None if it cannot be replayed."""
            key = (*keywords, *map(type, given))
            form = get_form(key, count, keywords, given)
            if not form.is_plain or not _is_constant(form.numbers(given)):
                return None
            tensors = form.tensors(given)
            form = get_form((key, len(tensors), find_firsts(tensors)), count, keywords, given)
            known = recent.get((count, *keywords), [])
            if any(other is form and guard(tensors) for other, guard in known):
                return form
            if not go_direct(tensors):
                return None
            if guard := make_guard(tensors):
                _keep(recent, (count, *keywords), [(form, guard), *known][:MOST_GUARDS])
            return form

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling() or recording.runs is not None:
                return function(*args, **kwargs)
            given = args + tuple(kwargs.values()) if kwargs else args
            form: _Form | None
            for form, guard in recent.get((len(args), *kwargs), ()):
                try:
                    replay = form.latest[numbers := form.numbers(given)]
                except (KeyError, TypeError):
                    continue
                if replay is False:
                    return function(*args, **kwargs)
                if guard(tensors := form.tensors(given)):
                    break
            else:
                if simplify and (simpler := simplify(args, kwargs)):
                    return call(*args, **kwargs | simpler)
                if (form := find_form(len(args), kwargs, given)) is None:
                    return function(*args, **kwargs)
                tensors, numbers = form.tensors(given), form.numbers(given)
                replay = form.latest.get(numbers)

            try:
                while replay:
                    sources = tensors if replay.make is None else (*tensors, replay.make())
                    if not (fingerprint := replay.run(*sources)):
                        if replay.written:
                            _increment_version(replay.written(tensors))
                        return None if replay.returned is None else sources[replay.returned]
                    if fingerprint == -native.DEVICE_ERROR:
                        raise native.last_error(native.DEVICE_ERROR)
                    other = form.replays.get((numbers, fingerprint))
                    if replay := None if other is replay else other:
                        form.latest[numbers] = replay
            except DeviceError:
                raise
            except (BufferError, RuntimeError, TypeError):
                # The function itself will say what is wrong.
                return function(*args, **kwargs)
            return form.record(functools.partial(function, *args, **kwargs), numbers, tensors)

        return cast(F, call)

    return decorate
