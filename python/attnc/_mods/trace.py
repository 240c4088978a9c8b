"""Traces a `score_mod` or a `mask_mod` ahead of its calls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from attnc._mods.dispatcher import Refusal
from attnc._mods.lowering import lower
from attnc._mods.recorder import READERS, Recorder, Recording
from attnc._runtime.errors import ArgumentError

ScoreMod = Callable[[Any, Any, Any, Any, Any], Any]
MaskMod = Callable[[Any, Any, Any, Any], Any]


class _Made:
    """Stands for a tensor that the preparations make, by its place among all such."""

    def __init__(self, place: int) -> None:
        self.place = place


class _Preparation(NamedTuple):
    """A call of torch that a mod made on captured tensors alone, such as `1 / t`."""

    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]
    seen: str | None
    """What it gave, if it is one of the readers."""
    shapes: list[list[int]]
    """Of the tensors that it gave. These may depend on contents, and the mod may have read them."""


def _map(change: Callable[[Any], Any], item: Any) -> Any:
    if isinstance(item, dict):
        return {key: _map(change, value) for key, value in item.items()}
    if isinstance(item, slice):
        return slice(*_map(change, (item.start, item.stop, item.step)))
    if isinstance(item, (tuple, list)):
        items = [_map(change, value) for value in item]
        return items if isinstance(item, list) else tuple(items)
    return change(item)


def _tensors(item: Any) -> list[Tensor]:
    leaves: list[Any] = []
    _map(leaves.append, item)
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


def _shapes(item: Any) -> list[list[int]]:
    return [list(tensor.shape) for tensor in _tensors(item)]


@dataclass(frozen=True)
class Traced:
    """A mod that has been traced. A call reads its tensors as they then are."""

    kind: str
    """'score' or 'mask'."""
    body: str | None
    """The ops of its region, unless it was traced under torch.compile."""
    tensors: tuple[Tensor | _Made, ...]
    text: str = field(compare=False, repr=False)
    numbers: Sequence[float] = field(compare=False, repr=False)
    preparations: Sequence[_Preparation] = field(compare=False, repr=False)

    @property
    def key(self) -> object:
        """Internal: a string for all but its tensors, unless each call must prepare those."""
        return object() if self.preparations else f"{self.text}\n{self.numbers}"

    def prepare(self) -> Recording:
        """Internal: what recording the mod now would give."""
        made: list[Tensor] = []

        def resolve(item: Any) -> Any:
            return made[item.place] if isinstance(item, _Made) else item

        for function, args, kwargs, seen, shapes in self.preparations:
            result = function(*_map(resolve, args), **_map(resolve, kwargs))
            if seen is not None and repr(result) != seen:
                raise ArgumentError(
                    f"argument '{self.kind}_mod': '{function.__name__}' of a captured tensor gave "
                    f"{seen} when it was traced, but gives {result} now; use the tensor itself"
                )
            if _shapes(result) != shapes:
                raise ArgumentError(
                    f"argument '{self.kind}_mod': '{function.__name__}' of a captured tensor gave "
                    f"shapes {shapes} when it was traced, but gives {_shapes(result)} now"
                )
            made += _tensors(result)
        return Recording(self.text, [resolve(t) for t in self.tensors], list(self.numbers))


class _Tracer(Recorder):
    """Also notes what the mod computes from captured tensors, for each call to do again."""

    def __init__(self, kind: str) -> None:
        super().__init__(kind, torch.empty(0).device)
        self.calls: list[tuple[Callable[..., Any], Sequence[Any], dict[str, Any], Any]] = []

    def evaluate(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if function.__name__ in ("numpy", "__array__"):
            raise Refusal("it hands a captured tensor to NumPy, whose work a call cannot repeat")
        result = function(*args, **kwargs)
        if _tensors(result) or function.__name__ in ("__setitem__", *READERS):
            self.calls.append((function, args, kwargs, result))
        return result

    def trace(self, mod: Callable[..., Any]) -> Traced:
        text, tensors, numbers = self.record(mod)
        made: list[Tensor] = []

        def refer(item: Any) -> Any:
            places = [place for place, tensor in enumerate(made) if tensor is item]
            return _Made(places[-1]) if places else item

        preparations = []
        for function, args, kwargs, result in self.changing_calls():
            seen = repr(result) if function.__name__ in READERS else None
            preparations.append(
                _Preparation(
                    function, _map(refer, args), _map(refer, kwargs), seen, _shapes(result)
                )
            )
            made += _tensors(result)
        body = None
        if not torch.compiler.is_compiling():
            body = lower(f"{text}\n{' '.join(map(repr, numbers))}").region.body
        return Traced(self.kind, body, tuple(map(refer, tensors)), text, numbers, preparations)

    def changing_calls(self) -> list[Any]:
        """Leaves out those that only make constants, such as `torch.arange(8) / 2`."""
        constants: list[Tensor] = []
        changing = []

        def is_constant(tensor: Tensor) -> bool:
            return any([tensor is constant for constant in constants])  # noqa: C419

        for call in self.calls:
            _, args, kwargs, result = call
            if all(map(is_constant, _tensors((args, kwargs)))):
                constants += _tensors(result)
            elif result is None or any(map(is_constant, _tensors(result))):
                # It may have written to a constant, which each call must then make anew.
                return self.calls
            else:
                changing.append(call)
        return changing


def trace_score_mod(score_mod: ScoreMod) -> Traced:
    """Traces `score_mod(score, seq, head, qpos, kpos)` once, instead of at every call."""
    return _Tracer("score").trace(score_mod)


def trace_mask_mod(mask_mod: MaskMod) -> Traced:
    """Traces `mask_mod(seq, head, qpos, kpos)` once, instead of at every call."""
    return _Tracer("mask").trace(mask_mod)
