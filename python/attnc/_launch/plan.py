"""Turns the arguments of an operation into its launches.

Checking them takes far longer than a launch does, so it is done once for all calls that differ
only in their tensors' contents. The binding tells those apart by a fingerprint.
"""

import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.cuda import is_current_stream_capturing

from attnc import kernels
from attnc._ir.function import FunctionBuilder
from attnc._launch.operands import Operands
from attnc._launch.overlap import copy_overlapped
from attnc._runtime import native
from attnc._runtime.errors import ArgumentError
from attnc._runtime.function import Function
from attnc._runtime.guard import Picker

Bind = Callable[[Operands], Sequence[FunctionBuilder]]
"""Checks a call's operands, notes what they need, and gives the functions to run on them."""

_INVALID_ARGUMENT = -1
_MOST_PLANS = 4096
_CHECKED_DEVICES = ("cpu",)
"""On a GPU, reading the indices would synchronise."""


class Launch(NamedTuple):
    function: Function
    code: int | None
    workspace_bytes: int
    pick: Picker
    """Its arguments, from the converted operands."""
    aliases: dict[str, str]
    """The caller's names for arguments that the function names otherwise."""


class Run(NamedTuple):
    plan: "Plan"
    inputs: Sequence[Any]
    made: Tensor | None
    """The result among the inputs, if the caller gave none."""
    converted: Sequence[Any]


class _Recording(threading.local):
    runs: list[Run] | None = None
    """Those of the call that is being recorded."""


recording = _Recording()


class Plan:
    """All that is the same for calls with one fingerprint."""

    def __init__(self, bind: Bind, names: Sequence[str], given: Sequence[Any]) -> None:
        operands = Operands(dict(zip(names, given, strict=True)))
        self.names, self.device = names, operands.device
        programs = bind(operands)
        # A constant's place is after the call's own values.
        places = {name: place for place, name in enumerate([*names, *operands.constants])}
        self.constants = tuple(operands.constants.values())
        self.conversions = [(places[name], convert) for name, convert in operands.conversions]
        self.staged = [places[name] for name in operands.staged]
        is_checked = self.device.type in _CHECKED_DEVICES or kernels.settings().checked
        self.check_contents = operands.check_contents if is_checked else None

        bound = operands.values | operands.constants
        self.launches: list[Launch] = []
        self.written: list[int] = []
        for program in programs:
            function = kernels.provide(program.name, program.text, self.device)
            wanted = [program.aliases.get(a.name, a.name) for a in function.arguments]
            pairs = zip(wanted, function.arguments, strict=True)
            self.written += [places[name] for name, argument in pairs if argument.is_written]
            code = function.load(self.device).address
            size = function.workspace_bytes(*(bound[name] for name in wanted))
            pick = operator.itemgetter(*(places[name] for name in wanted))
            self.launches.append(Launch(function, code, size, pick, program.aliases))
        self.launch = native.binding().run

    def run(self, given: Sequence[Any]) -> Tensor | None:
        """Returns the result that it made, if the call gave none."""
        # A check reads tensors back, so a graph cannot capture it.
        if self.check_contents and not (given[0].is_cuda and is_current_stream_capturing()):
            self.check_contents(dict(zip(self.names, given, strict=True)))
        values: list[Any] = [*given, *self.constants]
        inputs, made = list(given), None
        for place, convert in self.conversions:
            values[place] = convert(values[place])
            if inputs[place] is None and place in self.written:
                made = inputs[place] = values[place]

        for function, code, size, pick, aliases in self.launches:
            arguments, address = pick(values), 0
            if size:
                # Freeing it on return is safe: the allocator reuses it only on this stream.
                workspace = torch.empty(size, dtype=torch.uint8, device=self.device)
                address = workspace.data_ptr()
            if (status := self.launch(code, address, size, *arguments)) == _INVALID_ARGUMENT:
                arguments = copy_overlapped(function, arguments)
                status = self.launch(code, address, size, *arguments)
            try:
                function.check(status, arguments)
            except ArgumentError as error:
                words = str(error).split("'")
                raise ArgumentError("'".join(aliases.get(w, w) for w in words)) from None
        for place in self.staged:
            inputs[place].copy_(values[place].view_as(inputs[place]))
        if (runs := recording.runs) is not None:
            runs.append(Run(self, inputs, made, values))
        return made


_plans: dict[tuple[Bind, str, int], Plan] = kernels.memo()


def launch(
    bind: Bind, names: Sequence[str], fixed: tuple[Any, ...], changing: tuple[float, ...] = ()
) -> Tensor | None:
    """`names` are of both kinds of operand. Those that are `changing` do not select the plan."""
    fingerprint, given = native.fingerprint(fixed), fixed + changing
    # A copy and a swap have one binder, and may have like operands under other names.
    key = (bind, names[0], fingerprint)
    if (plan := _plans.get(key)) is None:
        plan = Plan(bind, names, given)
        if len(_plans) >= _MOST_PLANS:
            _plans.clear()
        # A fingerprint misses the value of an array that stands for a number.
        if fingerprint and all(isinstance(v, Tensor) for v in fixed if hasattr(v, "__dlpack__")):
            _plans[key] = plan
    return plan.run(given)
