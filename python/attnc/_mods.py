"""Carries a call's `score_mod` and `mask_mod` from `attention` to its kernel."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from attnc._errors import ArgumentError
from attnc._ir.region import DirectIndex, Region
from attnc._mlir import ELEMENTS, strided
from attnc._operands import Operands
from attnc._trace import MaskMod, ScoreMod, Traced, trace_mask_mod, trace_score_mod

SCHEMA = (
    "str? score_mod, str? mask_mod, Tensor[] score_captured, Tensor[] mask_captured, "
    "Scalar[] score_numbers, Scalar[] mask_numbers"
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
        return ModOperands(
            (self.score_mod, self.mask_mod, *self.score_captured, *self.mask_captured), (), self
        )


NO_MODS = Mods()


class ModOperands(NamedTuple):
    """What mods add to the operands of a call."""

    fixed: tuple[Any, ...]
    """These select a plan, by their fingerprint."""
    changing: tuple[float, ...]
    """These do not."""
    mods: Mods

    def names(self) -> list[str]:
        """Of `fixed`, and then of `changing`."""
        return [
            "score_mod",
            "mask_mod",
            *(f"score_captured{i}" for i in range(len(self.mods.score_captured))),
            *(f"mask_captured{i}" for i in range(len(self.mods.mask_captured))),
        ]


def record_mods(
    score_mod: ScoreMod | Traced | None, mask_mod: MaskMod | Traced | None, q: Tensor
) -> Mods:
    """`q` may not be checked yet."""
    _, score, score_tensors = (None, None, ()) if score_mod is None else _trace("score", score_mod)
    _, mask, mask_tensors = (None, None, ()) if mask_mod is None else _trace("mask", mask_mod)
    return Mods(score, mask, list(score_tensors), list(mask_tensors), [], [])


def _trace(kind: str, mod: ScoreMod | MaskMod | Traced) -> Traced:
    if not isinstance(mod, Traced):
        if not callable(mod):
            raise TypeError(f"argument '{kind}_mod': expected a function, but got {mod!r}")
        return trace_score_mod(mod) if kind == "score" else trace_mask_mod(mod)  # type: ignore[arg-type]
    if mod.kind != kind:
        raise TypeError(f"argument '{kind}_mod': expected a {kind} mod, but got a {mod.kind} mod")
    return mod


def bind_mod(operands: Operands, kind: str) -> Region | None:
    """Checks the operands of the 'score' or the 'mask' mod, if there is one."""
    if (body := operands.values.get(f"{kind}_mod")) is None:
        return None
    device, arguments = operands.device, []
    for name in [name for name in operands.values if name.startswith(f"{kind}_captured")]:
        tensor = operands.values[name]
        if tensor.device != device and tensor.is_cpu and tensor.ndim == 0:
            operands.convert(name, lambda t: t.new_full((), t.item(), device=device))
        elif tensor.device != device:
            raise ArgumentError(
                f"argument '{kind}_mod': expected it to capture tensors on {device}, "
                f"like 'q', but got one on {tensor.device}"
            )
        arguments.append((name, strided(ELEMENTS[tensor.dtype], tensor.ndim)))
        operands.as_bytes(name)
        for dim, extent in enumerate(tensor.shape):
            if (size := f"{name}_size{dim}") in body:
                arguments.append((size, "i32"))
                operands.constants[size] = extent
    direct = re.findall(r"// (\w+) (\d+) %(\w+)", body)
    return Region(
        body,
        body.splitlines()[-1].split()[0],
        "f32" if kind == "score" else "i1",
        tuple(arguments),
        tuple(DirectIndex(name, int(dim), place) for name, dim, place in direct),
    )
