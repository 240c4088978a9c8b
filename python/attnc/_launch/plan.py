"""Turns the arguments of an operation into its launches.

Checking them takes far longer than a launch does, so it is done once for all calls that differ
only in their tensors' contents. The binding tells those apart by a fingerprint.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from attnc import kernels
from attnc._ir.function import FunctionBuilder
from attnc._launch.operands import Operands
from attnc._launch.overlap import retry_apart
from attnc._launch.recording import Launch, Run, recording
from attnc._runtime import native

Bind = Callable[[Operands], Sequence[FunctionBuilder]]
"""Checks a call's operands, notes what they need, and gives the functions to run on them."""

_MOST_PLANS = 4096
_CHECKED_DEVICES = ("cpu",)
"""On a GPU, reading the indices would synchronise."""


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
        self.results = [(places[name], make) for name, make in operands.results]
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
            self.launches.append(Launch(function, code, size, pick))
        self.launch = native.binding().run

    def run(self, given: Sequence[Any]) -> Tensor | None:
        """Returns the result that it made, if the call gave none."""
        # A check reads tensors back, so a graph cannot capture it.
        if self.check_contents and not _is_capturing(self.device):
            self.check_contents(dict(zip(self.names, given, strict=True)))
        values: list[Any] = [*given, *self.constants]
        made = None
        for place, make in self.results:
            if values[place] is None:
                made = values[place] = make()
        unconverted = values.copy()
        for place, convert in self.conversions:
            values[place] = convert(values[place])

        for function, code, size, pick in self.launches:
            arguments, address = pick(values), 0
            if size:
                # Freeing it on return is safe: the allocator reuses it only on this stream.
                workspace = torch.empty(size, dtype=torch.uint8, device=self.device)
                address = workspace.data_ptr()
            if status := self.launch(code, address, size, *arguments):
                retry_apart(function, status, (code, address, size), arguments)
        for place in self.staged:
            unconverted[place].copy_(values[place].view_as(unconverted[place]))
        if (notes := recording.notes) is not None:
            # A launch alone would leave out the checks.
            only = self.launches[0] if len(self.launches) == 1 and not self.check_contents else None
            inputs = unconverted[: len(given)]
            notes.runs.append(Run(self.run, inputs, self.written, made, only, values))
        return made


def _is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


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
