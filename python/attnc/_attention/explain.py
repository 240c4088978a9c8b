"""Tells what a call of `attention` would run."""

import functools
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from attnc import kernels
from attnc._attention.api import attention
from attnc._attention.binder import Binder
from attnc._attention.op import as_operands
from attnc._attention.program import Program
from attnc._attention.visits import count_tiles
from attnc._launch.operands import Operands
from attnc._runtime.bundle import Kernel, load
from attnc._runtime.compiler import Compiler

_ATTENDS = re.compile(r"(_partial)?(_\d+)?")
"""What follows the function's name in that of a kernel that visits tiles."""
_DIAGNOSTIC = re.compile(r"^\S.*?:(\d+):\d+: (remark|warning): (.*)$", re.MULTILINE)


class Tiles(NamedTuple):
    """Of `rows` pairs of a token and a head, by `columns` keys."""

    rows: int
    columns: int
    visited: int
    """Those in which some query sees a key."""
    total: int

    @property
    def share(self) -> float:
        return self.visited / self.total if self.total else 0.0


@dataclass(frozen=True)
class Explanation:
    """What `explain` finds. Print it for a report."""

    function: str
    target: str
    kernels: tuple[Kernel, ...]
    """All of the function. Where several attend, a call chooses among them by its sizes."""
    tiles: dict[str, Tiles]
    """By the name of each kernel that attends, unless the call lists its keys."""
    remarks: tuple[str, ...]
    program: str
    """The MLIR, to whose lines the remarks refer."""

    def __str__(self) -> str:
        lines = [f"{self.function} for {self.target}"]
        for kernel in self.kernels:
            lines += self._describe(kernel)
        return "\n".join([*lines, "Remarks:", *(f"  {remark}" for remark in self.remarks)])

    def _describe(self, kernel: Kernel) -> Iterator[str]:
        yield f"Kernel {kernel.name.replace(self.function, '...')}"
        yield f"  {kernel.schedule.removeprefix('#attn.schedule<').removesuffix('>')}"
        if self.target != "cpu":
            usage = f"{kernel.registers} registers, {kernel.spill_bytes} bytes spilled"
            usage = usage if kernel.registers else "registers unknown without ptxas"
            yield f"  {kernel.threads} threads, {kernel.smem_bytes} bytes of shared memory, {usage}"
        if tiles := self.tiles.get(kernel.name):
            yield f"  visits {tiles.visited} of {tiles.total} tiles ({tiles.share:.1%})"


class _Interception(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Takes the arguments of attention's op, which then does not run."""

    values: Sequence[Any]

    def __torch_dispatch__(
        self, op: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if op is not torch.ops.attnc.attention.default:
            return op(*args, **(kwargs or {}))
        self.values = args
        return None


def explain(*args: Any, **kwargs: Any) -> Explanation:
    """Takes the arguments of `attention`, and tells what that call would run. It writes none.

    It compiles the call's program anew, for the remarks, and it synchronises.
    """
    return explain_call(lambda: attention(*args, **kwargs))


def explain_call(call: Callable[[], object]) -> Explanation:
    """`call` comes down to one of `attention`."""
    with _Interception() as intercepted:  # type: ignore[no-untyped-call]
        call()
    names, fixed, changing = as_operands(*intercepted.values)
    operands = Operands(dict(zip(names, fixed + changing, strict=True)))
    program, target = Program(Binder(operands).bind()), kernels.target_for(operands.device)
    name, text = program.name, program.text()
    with tempfile.TemporaryDirectory() as folder:
        source, bundle = Path(folder, "call.mlir"), Path(folder, "call.attn")
        source.write_text(text)
        log = Compiler(target, kernels.flags_for(operands.device)).run(name, source, bundle)
        found = load(bundle.read_bytes()).kernels

    remarks = [f"line {line}: {words}" for line, _, words in _DIAGNOSTIC.findall(log)]
    for path in kernels.settings().bundles:
        if name in load(path):
            remarks.append(f"a call first tries the kernels of {path}, which may differ from these")
    count = functools.cache(functools.partial(count_tiles, names, fixed + changing))
    tiles = {}
    for kernel in found if program.variant.key_list is None else ():
        shape = re.search(r"tile = \[(\d+), (\d+)\]", kernel.schedule)
        if shape and _ATTENDS.fullmatch(kernel.name.partition(name)[2]):
            rows, columns = map(int, shape.groups())
            tiles[kernel.name] = Tiles(rows, columns, *count(rows, columns))
    return Explanation(name, target, found, tiles, tuple(dict.fromkeys(remarks)), text)
