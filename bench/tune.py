"""Times every candidate schedule of some workloads on this GPU, and writes a tuning table.

Unlike `python -m attnc tune`, it times the benchmark's rows, by the benchmark's method.
"""

import argparse
import functools
import logging
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

import attnc
from attnc._tuning.sweep import LeftOutError, Sweep, WrongResultError, add_sweep_options
from attnc._tuning.table import Entry, require_updatable
from bench.case import Case
from bench.contenders import run_attnc
from bench.options import add_workload_options, chosen_workloads, compiler_flags
from bench.runner import time_call
from bench.workloads import Workload
from harness import Backend, CompileError, Mismatch, check_output
from harness.backend import native_target


@dataclass(frozen=True)
class Row:
    """A trial of one workload."""

    workload: Workload
    backend: Backend
    pause: float

    @property
    def name(self) -> str:
        return self.workload.name

    @property
    def text(self) -> str:
        return self.workload.program().text()

    def choose_key(self, keys: Sequence[Entry]) -> Entry:
        return keys[0]

    def prepare(self) -> Callable[[Path], float]:
        return functools.partial(self._measure, Case(self.workload, self.backend.memory))

    def _measure(self, case: Case, bundle: Path) -> float:
        backend = self.backend
        function = attnc.load(bundle, device=backend.device, target=backend.target)["attention"]
        cell = time_call(case, functools.partial(run_attnc, function), self.pause)
        if "failed" in cell:
            raise LeftOutError(cell["failed"])
        if "wrong" in cell:
            raise WrongResultError(cell["wrong"])
        self._check_edges(function)
        return cell["us"]

    def _check_edges(self, function: attnc.Function) -> None:
        """Broken tiles and poisoned slots, which a workload's round lengths miss."""
        program = self.workload.program()
        queries = (37, 1, 2) if program.op == "prefill" else (program.tokens,) * 3
        batch = list(zip(queries, (333, 17, 0), strict=True))
        problem = self.backend.problem(program, batch, window=self.workload.window, peak=3)
        self.backend.call(function, problem.arguments)
        try:
            check_output(problem)
        except Mismatch as mismatch:
            raise WrongResultError(mismatch) from None


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.tune", description=__doc__)
    add_workload_options(parser)
    add_sweep_options(parser)
    options = parser.parse_args(argv)
    try:
        require_updatable(options.output)
        workloads = chosen_workloads(parser, options, on_gpu=True)
        if not torch.cuda.is_available():
            parser.error("there is no GPU to tune for")
        backend = Backend("cuda", native_target())
        sweep = Sweep(backend.target, compiler_flags(options))
        rows = [Row(workload, backend, options.pause) for workload in workloads]
        contests = sweep.plan(rows, options.limit, options.schedule)
    except (ValueError, CompileError) as error:
        parser.error(str(error))
    return sweep.write(contests, options.output)


if __name__ == "__main__":
    logging.getLogger("attnc").setLevel(logging.ERROR)
    sys.exit(main())
