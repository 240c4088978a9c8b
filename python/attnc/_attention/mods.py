"""Carries a call's `score_mod` and `mask_mod` from `attention` to its kernel."""

import functools
import re
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from attnc._ir.region import Region
from attnc._launch.operands import Operands, refuse
from attnc._mods.lowering import lower
from attnc._mods.recorder import Recorder, Recording
from attnc._mods.trace import MaskMod, ScoreMod, Traced

SCHEMA = (
    "str? score_mod, str? mask_mod, Tensor[] score_captured, Tensor[] mask_captured, "
    "Scalar[]? score_numbers=None, Scalar[]? mask_numbers=None"
)
"""What was recorded of each mod, and the tensors and the numbers that it used."""

_NO_MOD: tuple[None, list[Tensor], list[float]] = (None, [], [])


def record_mods(
    score_mod: ScoreMod | Traced | None, mask_mod: MaskMod | Traced | None, q: Tensor
) -> tuple[Any, ...]:
    """The values for `SCHEMA`. `q` may not be checked yet."""
    score = _NO_MOD if score_mod is None else _record("score", score_mod, q)
    mask = _NO_MOD if mask_mod is None else _record("mask", mask_mod, q)
    return tuple([value for pair in zip(score, mask, strict=True) for value in pair])


def trace_for_one_call(kind: str, mod: ScoreMod | MaskMod, q: object) -> Traced:
    return as_traced(kind, _record(kind, mod, q))


def as_traced(kind: str, recording: Recording) -> Traced:
    return Traced(kind, None, tuple(recording.tensors), recording.text, recording.numbers, ())


def _record(kind: str, mod: ScoreMod | MaskMod | Traced, q: object) -> Recording:
    return record(kind, mod, q.device if isinstance(q, Tensor) else torch.device("cpu"))


def record(kind: str, mod: ScoreMod | MaskMod | Traced, device: torch.device) -> Recording:
    if not isinstance(mod, Traced):
        if not callable(mod):
            raise TypeError(f"argument '{kind}_mod': expected a function, but got {mod!r}")
        return Recorder(kind, device).record(mod)
    if mod.kind != kind:
        raise TypeError(f"argument '{kind}_mod': expected a {kind} mod, but got a {mod.kind} mod")
    return mod.prepare()


def as_operands(
    score_mod: str | None,
    mask_mod: str | None,
    score_captured: Sequence[Tensor],
    mask_captured: Sequence[Tensor],
    score_numbers: Sequence[float] = (),
    mask_numbers: Sequence[float] = (),
) -> tuple[tuple[str, ...], tuple[Any, ...], tuple[float, ...]]:
    """Their names, those that select a plan, and the numbers, of which a kernel takes some."""
    score, mask = _specialize(score_mod, score_numbers), _specialize(mask_mod, mask_numbers)
    names = _name(len(score_captured), len(mask_captured), len(score_numbers), len(mask_numbers))
    return names, (score, mask, *score_captured, *mask_captured), (*score_numbers, *mask_numbers)


@functools.cache
def _name(*counts: int) -> tuple[str, ...]:
    stems = ("score_captured", "mask_captured", "score_number", "mask_number")
    numbered = (f"{stem}{i}" for stem, n in zip(stems, counts, strict=True) for i in range(n))
    return "score_mod", "mask_mod", *numbered


@functools.lru_cache(maxsize=1024)
def _history(recording: str) -> tuple[list[str], set[int]]:
    """The first numbers that came with a recording, and the places of those that have changed."""
    return [], set()


def _specialize(recording: str | None, numbers: Sequence[float]) -> str | None:
    """What `lower` takes. A number is a constant there until a call has another value for it."""
    if recording is None:
        return None
    (first, changed), spelled = _history(recording), list(map(repr, numbers))
    first[:] = first or spelled

    def source(arguments: Collection[int]) -> str:
        words = [_argument_type(numbers[s]) if s in arguments else n for s, n in enumerate(spelled)]
        return f"{recording}\n{' '.join(words)}"

    if spelled == first:
        return source(())
    changed |= {slot for slot, number in enumerate(first) if spelled[slot] != number}
    # Another thread may add to it.
    changed = changed.copy()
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
                expected = f"it to capture tensors on {device}, like '{operands.model}'"
                refuse(f"{kind}_mod", expected, f"one on {tensor.device}")
            operands.as_bytes(name)
    return region
