"""Carries a call's `score_mod` and `mask_mod` from `attention` to its kernel."""

import functools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from attnc._errors import ArgumentError
from attnc._ir.lowering import lower
from attnc._ir.recorder import Recorder, Recording
from attnc._ir.region import Region
from attnc._operands import Operands
from attnc._trace import MaskMod, ScoreMod, Traced

SCHEMA = (
    "str? score_mod, str? mask_mod, Tensor[] score_captured, Tensor[] mask_captured, "
    "Scalar[]? score_numbers=None, Scalar[]? mask_numbers=None"
)
"""The fields of `Mods`, as arguments of a torch op."""


class Mods(NamedTuple):
    """What was recorded of each mod, and the tensors and the numbers that it used."""

    score_mod: str | None = None
    mask_mod: str | None = None
    score_captured: Sequence[Tensor] = ()
    mask_captured: Sequence[Tensor] = ()
    score_numbers: Sequence[float] = ()
    mask_numbers: Sequence[float] = ()

    def specialize(self) -> "ModOperands":
        score = _specialize(self.score_mod, self.score_numbers)
        mask = _specialize(self.mask_mod, self.mask_numbers)
        fixed = (score, mask, *self.score_captured, *self.mask_captured)
        return ModOperands(fixed, (*self.score_numbers, *self.mask_numbers), self)


NO_MODS = Mods()


class ModOperands(NamedTuple):
    """What mods add to the operands of a call."""

    fixed: tuple[Any, ...]
    """These select a plan, by their fingerprint."""
    changing: tuple[float, ...]
    """These do not: they are all the numbers, of which the kernel takes those that change."""
    mods: Mods

    def names(self) -> list[str]:
        """Of `fixed`, and then of `changing`."""
        return [
            "score_mod",
            "mask_mod",
            *(f"score_captured{i}" for i in range(len(self.mods.score_captured))),
            *(f"mask_captured{i}" for i in range(len(self.mods.mask_captured))),
            *(f"score_number{i}" for i in range(len(self.mods.score_numbers))),
            *(f"mask_number{i}" for i in range(len(self.mods.mask_numbers))),
        ]


def record_mods(
    score_mod: ScoreMod | Traced | None, mask_mod: MaskMod | Traced | None, q: Tensor
) -> Mods:
    """`q` may not be checked yet."""
    score, score_tensors, score_numbers = _record("score", score_mod, q)
    mask, mask_tensors, mask_numbers = _record("mask", mask_mod, q)
    return Mods(score, mask, score_tensors, mask_tensors, score_numbers, mask_numbers)


def _record(
    kind: str, mod: ScoreMod | MaskMod | Traced | None, q: Tensor
) -> Recording | tuple[None, list[Tensor], list[float]]:
    if mod is None:
        return None, [], []
    if not isinstance(mod, Traced):
        if not callable(mod):
            raise TypeError(f"argument '{kind}_mod': expected a function, but got {mod!r}")
        device = q.device if isinstance(q, Tensor) else torch.device("cpu")
        return Recorder(kind, device).record(mod)
    if mod.kind != kind:
        raise TypeError(f"argument '{kind}_mod': expected a {kind} mod, but got a {mod.kind} mod")
    return mod.prepare()


@dataclass
class _History:
    """Of the numbers of one recording."""

    first: list[str] | None = None
    changed: frozenset[int] = frozenset()


@functools.lru_cache(maxsize=1024)
def _history(recording: str) -> _History:
    return _History()


def _specialize(recording: str | None, numbers: Sequence[float]) -> str | None:
    """What `lower` takes. A number is a constant there until a call has another value for it."""
    if recording is None:
        return None
    history, spelled = _history(recording), list(map(repr, numbers))
    if history.first is None:
        history.first = spelled

    def source(arguments: Collection[int]) -> str:
        words = [_argument_type(numbers[s]) if s in arguments else n for s, n in enumerate(spelled)]
        return f"{recording}\n{' '.join(words)}"

    if spelled == history.first:
        return source(())
    history.changed |= {slot for slot, first in enumerate(history.first) if spelled[slot] != first}
    changed = history.changed
    _, constants, divisors = lower(source(changed))
    return source(changed - constants - {slot for slot in divisors if numbers[slot] == 0})


def _argument_type(number: float) -> str:
    return "f32" if isinstance(number, float) else "i32" if abs(number) < 2**31 else "i64"


def bind_mod(operands: Operands, kind: str) -> Region | None:
    """Checks the operands of the 'score' or the 'mask' mod, if there is one."""
    if (source := operands.values.get(f"{kind}_mod")) is None:
        return None
    region, device = lower(source).region, operands.device
    for name, _ in region.arguments:
        if size := re.fullmatch(r"(\w+)_size(\d+)", name):
            operands.constants[name] = operands.values[size[1]].shape[int(size[2])]
        elif isinstance(tensor := operands.values[name], Tensor):
            if tensor.device != device and tensor.is_cpu and tensor.ndim == 0:
                operands.convert(name, lambda t: t.new_full((), t.item(), device=device))
            elif tensor.device != device:
                raise ArgumentError(
                    f"argument '{kind}_mod': expected it to capture tensors on {device}, "
                    f"like 'q', but got one on {tensor.device}"
                )
            operands.as_bytes(name)
    return region
