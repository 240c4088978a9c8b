"""Turns the arguments of `attention` into a launch."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from attnc import kernels
from attnc._binder import Binder
from attnc._call import Call
from attnc._operands import Operands
from attnc._program import write_program

_OUT = Call._fields.index("out")


class Plan:
    """All that is the same for calls that differ only in their tensors' contents."""

    def __init__(
        self, call: Sequence[Any], score: Sequence[Tensor], mask: Sequence[Tensor]
    ) -> None:
        names = [
            *Call._fields,
            *(f"score_captured{i}" for i in range(len(score))),
            *(f"mask_captured{i}" for i in range(len(mask))),
        ]
        operands = Operands(dict(zip(names, (*call, *score, *mask), strict=True)))
        self.device = operands.device
        binder = Binder(operands, on_gpu=kernels.target_for(self.device) != "cpu")
        variant = binder.bind()
        self.function = kernels.provide(variant.name, lambda: write_program(variant), self.device)
        self.code = self.function.load(self.device).address

        self.out_shape = (*binder.q.shape[:-1], variant.v_head_size)
        self.out_dtype = variant.out_dtype
        # A constant's place is after the call's own values.
        places = {name: place for place, name in enumerate([*names, *operands.constants])}
        self.constants = tuple(operands.constants.values())
        self.conversions = [(places[name], convert) for name, convert in operands.conversions]
        self.staged = [places[name] for name in operands.staged]
        self.pick = operator.itemgetter(*(places[a.name] for a in self.function.arguments))

    def run(self, given: tuple[Any, ...]) -> Tensor:
        values = [*given, *self.constants]
        out: Tensor | None = values[_OUT]
        if out is None:
            out = values[_OUT] = torch.empty(
                self.out_shape, dtype=self.out_dtype, device=self.device
            )
        for place, convert in self.conversions:
            values[place] = convert(values[place])
        self.function(*self.pick(values))
        for place in self.staged:
            given[place].copy_(values[place].view_as(given[place]))
        return out


def run(call: tuple[Any, ...], score: Sequence[Tensor], mask: Sequence[Tensor]) -> Tensor:
    """`call` has the fields of `Call`; `score` and `mask` are what its mods captured."""
    return Plan(call, score, mask).run((*call, *score, *mask))
