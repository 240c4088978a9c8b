"""Turns the arguments of `attention` into a launch.

Checking them takes far longer than a launch does, so it is done once for all calls that differ
only in their tensors' contents. The binding tells those apart by a fingerprint.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from attnc import _native, _replay, kernels
from attnc._binder import Binder
from attnc._call import TENSORS, Call
from attnc._checked import check_contents, is_checked, run_check
from attnc._mods import Mods
from attnc._operands import Operands
from attnc._overlap import retry_apart
from attnc._program import write_program

_OUT = Call._fields.index("out")
_NUMBERS = [place for place, name in enumerate(Call._fields) if name not in TENSORS]
_MOST_PLANS = 4096


class Plan:
    """All that is the same for calls with one fingerprint."""

    def __init__(self, names: Sequence[str], given: Sequence[Any]) -> None:
        operands = Operands(dict(zip(names, given, strict=True)))
        self.device = operands.device
        binder = Binder(operands, on_gpu=kernels.target_for(self.device) != "cpu")
        variant = binder.bind()
        self.function = kernels.provide(variant.name, lambda: write_program(variant), self.device)
        self.code = self.function.load(self.device).address
        wanted = [argument.name for argument in self.function.arguments]
        self.checked = is_checked(self.device)
        self.check = functools.partial(check_contents, binder.limits)

        self.out_shape = (*binder.q.shape[:-1], variant.v_head_size)
        self.out_dtype = variant.out_dtype
        # A constant's place is after the call's own values.
        places = {name: place for place, name in enumerate([*names, *operands.constants])}
        self.constants = tuple(operands.constants.values())
        self.conversions = [(places[name], convert) for name, convert in operands.conversions]
        self.staged = [places[name] for name in operands.staged]
        self.pick = operator.itemgetter(*(places[name] for name in wanted))
        bound = operands.values | operands.constants
        self.workspace_bytes = self.function.workspace_bytes(*(bound[name] for name in wanted))
        self.launch = _native.binding().run

    def run(self, given: tuple[Any, ...]) -> Tensor:
        if self.checked:
            run_check(self.check, Call._make(given[: len(Call._fields)]), self.device)
        values: list[Any] = [*given, *self.constants]
        out: Tensor | None = values[_OUT]
        if out is None:
            out = torch.empty(*self.out_shape, dtype=self.out_dtype, device=self.device)
            values[_OUT] = out
        for place, convert in self.conversions:
            values[place] = convert(values[place])

        arguments, size, address = self.pick(values), self.workspace_bytes, 0
        if size:
            # Freeing it on return is safe: the allocator reuses it only on this stream.
            workspace = torch.empty(size, dtype=torch.uint8, device=self.device)
            address = workspace.data_ptr()
        if status := self.launch(self.code, address, size, *arguments):
            retry_apart(self.function, status, (self.code, address, size), arguments)
        if (launches := _replay.recording.launches) is not None:
            made = out if given[_OUT] is None else None
            launches.append(_replay.Launch(self.function, self.code, size, arguments, made))
        for place in self.staged:
            given[place].copy_(values[place].view_as(given[place]))
        return out


_plans: dict[int, Plan] = kernels.memo()


def run(call: tuple[Any, ...], mods: Mods) -> Tensor:
    """`call` has the fields of `Call`."""
    given, added = call, None
    if mods.score_mod is None and mods.mask_mod is None:
        key = _native.fingerprint(call)
    else:
        added = mods.specialize()
        key = _native.fingerprint(call + added.fixed)
        given = call + added.fixed + added.changing
    if (plan := _plans.get(key)) is None:
        plan = Plan([*Call._fields, *(added.names() if added else ())], given)
        if len(_plans) >= _MOST_PLANS:
            _plans.clear()
        # A fingerprint misses the value of an array that stands for a number.
        if key and not any(hasattr(call[place], "__dlpack__") for place in _NUMBERS):
            _plans[key] = plan
    return plan.run(given)
