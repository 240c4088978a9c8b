"""`python -m attnc tune`: sweeps the functions of a program or a model through attn-run."""

import argparse
import re
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch

from attnc import kernels
from attnc._runtime.errors import CompileError
from attnc._runtime.native import build_directory
from attnc._tuning.sweep import (
    LeftOutError,
    Sweep,
    WrongResultError,
    add_sweep_options,
    ask_compiler,
    positive,
)
from attnc._tuning.table import Entry, require_updatable

_FUNCTION = re.compile(r"^  func\.func @(\S+?)\(.*?^  }\n", re.MULTILINE | re.DOTALL)
_MODEL_FLAGS = ("dtype", "kv-cache-dtype", "page-size", "tensor-parallel")


class Batch(NamedTuple):
    sequences: int
    queries: int
    keys: int

    @staticmethod
    def parse(text: str) -> "Batch":
        if text.count("x") != 2:
            raise argparse.ArgumentTypeError(f"expected SEQUENCESxQUERIESxKEYS, but got '{text}'")
        return Batch(*map(positive, text.split("x")))

    def __str__(self) -> str:
        return "x".join(map(str, self))


# attn-run times with warm caches, so these decodes are too large for any.
_BATCHES = (Batch(2, 1, 32768), Batch(64, 1, 2048), Batch(2, 2048, 2048))


@dataclass(frozen=True)
class Function:
    """A trial of one function on one batch."""

    function: str
    text: str
    batch: Batch
    device: str

    @property
    def name(self) -> str:
        return f"{self.function} {self.batch}"

    def choose_key(self, keys: Sequence[Entry]) -> Entry | None:
        """Prompts have one op, and of those for few queries the last is for decodes."""
        is_prompt = self.batch.queries > 1
        return next((k for k in reversed(keys) if ("ragged" in k["features"]) == is_prompt), None)

    def prepare(self) -> Callable[[Path], float]:
        return self._measure

    def _measure(self, bundle: Path) -> float:
        self._run(bundle, "--check")
        sequences, queries, keys = self.batch
        lengths = [f"--lengths={sequences}x{keys}"]
        if re.search(r"attn\.(prefill|partial) .* starts\(", self.text):
            lengths.append(f"--query-lengths={sequences}x{queries}")
        time = re.search(r"([\d.]+) us$", self._run(bundle, "--bench", *lengths), re.MULTILINE)
        assert time
        return float(time[1])

    def _run(self, bundle: Path, *flags: str) -> str:
        tool = build_directory() / "bin" / "attn-run"
        command = [str(tool), str(bundle), f"--device={self.device}", *flags]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if result.returncode:
            cause = (result.stderr.strip() or result.stdout.strip()).splitlines()[-1:]
            error = WrongResultError if result.returncode == 1 else LeftOutError
            raise error("".join(cause) or f"attn-run ended with status {result.returncode}")
        return result.stdout


def add_options(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("program", nargs="?", type=Path, help="attn functions, such as a record")
    source.add_argument("--model", type=Path, metavar="CONFIG", help="a config.json, or its folder")
    add_sweep_options(parser)
    add = parser.add_argument
    batches = " ".join(map(str, _BATCHES))
    add("--batch", action="append", type=Batch.parse, metavar="SEQUENCESxQUERIESxKEYS",
        help=f"repeatable; default: {batches}")  # fmt: skip
    add("--function", default="", metavar="TEXT", help="only those whose names contain this")
    add("--gpu", type=int, default=0, metavar="N", help="default: 0")
    add("--target", help="default: the GPU's own")
    add("--smem-budget", type=positive, metavar="BYTES", help="default: the GPU's own")
    for flag in _MODEL_FLAGS:
        add(f"--{flag}", help="with --model, as for attn-compile")


def _read_functions(options: argparse.Namespace, target: str) -> dict[str, str]:
    """Each as a program of its own. As the compiler prints them, they are easy to tell apart."""
    values = {flag: getattr(options, flag.replace("-", "_")) for flag in _MODEL_FLAGS}
    flags = [f"--{flag}={value}" for flag, value in values.items() if value]
    source = f"--model={options.model}" if options.model else options.program.absolute()
    module = ask_compiler(
        source, *flags, f"--target={target}", "--stop-after=attn-expand-math",
        "--mlir-print-local-scope", "-o", "-",
    )  # fmt: skip
    return {f[1]: f[0] for f in _FUNCTION.finditer(module) if options.function in f[1]}


def _find_gpu(number: int) -> tuple[str, str, list[str]]:
    """Its name, its target and the compiler's flags for it."""
    if not 0 <= number < torch.cuda.device_count():
        raise ValueError(f"there is no GPU {number} to tune for")
    device = torch.device("cuda", number)
    return str(device), kernels.target_for(device), kernels.flags_for(device)


def run(options: argparse.Namespace) -> int:
    """Raises ValueError or CompileError if the options are at fault."""
    require_updatable(options.output)
    device, target, flags = _find_gpu(options.gpu)
    target = options.target or target
    if options.smem_budget:
        flags = [f"--smem-budget={options.smem_budget}"]
    trials = [
        Function(name, text, batch, device)
        for name, text in _read_functions(options, target).items()
        for batch in options.batch or _BATCHES
    ]
    sweep = Sweep(target, flags)
    if not (contests := sweep.plan(trials, options.limit, options.schedule)):
        raise CompileError(
            "no function has attention without a schedule that these batches would run"
        )
    return sweep.write(contests, options.output)
