"""What all cache operations do: write a program, plan its launch once, and be a torch op."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from attnc import _native, _replay, kernels
from attnc._checked import is_checked, run_check
from attnc._dispatch import Op
from attnc._mlir import ELEMENTS, INT_LIST, buffer_type, function_text
from attnc._operands import Operands, is_aligned, refuse
from attnc._overlap import retry_apart

_MOST_PLANS = 4096
_WIDEST_HEAD = 1024


class Program:
    """One function over some of a call's operands. `words` must tell it from every other."""

    def __init__(self, operands: Operands, *words: str) -> None:
        self.operands, self.words = operands, list(words)
        self.arguments: dict[str, str] = {}
        self.aliases: dict[str, str] = {}
        """The arguments' names, for operands whose own will not do."""
        self.lines: list[str] = []
        self._unaligned: set[str] = set()

    def declare(self, name: str, shape: Sequence[object], unit: int | None = -1) -> str:
        """Makes an operand an argument, and returns its type."""
        element = ELEMENTS[self.operands.values[name].dtype]
        kind = self.arguments[name] = buffer_type(shape, element, unit)
        return kind

    def typed(self, name: str, shape: Sequence[object], unit: int | None = None) -> str:
        return f"%{name} : {self.declare(name, shape, unit)}"

    def int_list(self, name: str) -> str:
        self.arguments[name] = INT_LIST
        return f"%{name}"

    def heads(self, name: str, *, written: bool = False) -> str:
        """Declares a [tokens, heads, size] operand, or one whose tokens have two dimensions."""
        tensor = self.operands.values[name]
        heads, size = tensor.shape[-2:]
        if heads == 0 or not 0 < size <= _WIDEST_HEAD or size % 8:
            expected = f"heads whose size is a multiple of 8 up to {_WIDEST_HEAD}"
            refuse(name, expected, f"shape {list(tensor.shape)}")
        self.operands.token_rows(name, batched=tensor.ndim == 4, heads=True, written=written)
        self.words.append(f"{size}{ELEMENTS[tensor.dtype]}")
        return self.declare(name, ["?", heads, size])

    def allow_any_alignment(self, name: str, unit: int) -> None:
        """For an operand that is too large to be copied into line."""
        tensor = self.operands.values[name]
        if kernels.target_for(tensor.device) != "cpu" and not is_aligned(tensor, unit):
            self._unaligned.add(name)
            self.words.append("unaligned")

    @property
    def name(self) -> str:
        return "_".join(self.words)

    def text(self) -> str:
        types = {
            self.aliases.get(name, name): kind + " {attn.unaligned}" * (name in self._unaligned)
            for name, kind in self.arguments.items()
        }
        return function_text(self.name, types, self.lines)


Binder = Callable[[Operands], Sequence[Program]]
"""Checks a call's operands, notes their conversions, and gives the programs to run."""


class _Plan:
    """All that is the same for calls that differ only in their tensors' contents."""

    def __init__(self, bind: Binder, names: Sequence[str], values: Sequence[Any]) -> None:
        operands = Operands(dict(zip(names, values, strict=True)), model=names[0])
        places = {name: place for place, name in enumerate(names)}
        self.device = operands.device
        self.launches = []
        for program in bind(operands):
            function = kernels.provide(program.name, program.text, operands.device)
            pick = operator.itemgetter(*(places[name] for name in program.arguments))
            self.launches.append((function, function.load(operands.device).address, pick))
        self.launch = _native.binding().run
        self.conversions = [(places[name], convert) for name, convert in operands.conversions]
        self.staged = [places[name] for name in operands.staged]

    def run(self, given: Sequence[Any]) -> None:
        values = list(given)
        for place, convert in self.conversions:
            values[place] = convert(values[place])
        for function, code, pick in self.launches:
            arguments = pick(values)
            # None of these programs has a workspace.
            if status := self.launch(code, 0, 0, *arguments):
                retry_apart(function, status, (code, 0, 0), arguments)
            if (recorded := _replay.recording.launches) is not None:
                recorded.append(_replay.Launch(function, code, 0, arguments, None))
        for place in self.staged:
            given[place].copy_(values[place].view_as(given[place]))


_plans: dict[tuple[Binder, str, int], _Plan] = kernels.memo()


def launch(
    bind: Binder,
    names: Sequence[str],
    values: Sequence[Any],
    check: Callable[[dict[str, Any]], None] | None = None,
) -> None:
    """The first operand decides the device. `check` reads the indices, if that is due."""
    fingerprint = _native.fingerprint(values)
    # A copy and a swap have one binder, and may have like operands under other names.
    key = (bind, names[0], fingerprint)
    if (plan := _plans.get(key)) is None:
        plan = _Plan(bind, names, values)
        if len(_plans) >= _MOST_PLANS:
            _plans.clear()
        if fingerprint:
            _plans[key] = plan
    if check and is_checked(plan.device):
        run_check(check, dict(zip(names, values, strict=True)), plan.device)
    plan.run(values)


def define(
    name: str, schema: str, bind: Binder, check: Callable[[dict[str, Any]], None] | None = None
) -> Callable[..., None]:
    """A custom op whose operands are its arguments, by the names in `schema`."""
    names = [argument.split()[-1] for argument in schema.split(",")]
    return Op(name, schema, lambda *values: launch(bind, names, values, check))
