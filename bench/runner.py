"""Measures the rows of the table."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field

import torch

import attnc
from attnc.testing import Backend, Mismatch, Program
from bench.case import Case
from bench.contenders import PEERS, run_attnc
from bench.report import Cell, Row
from bench.timing import Call, measure
from bench.workloads import YARDSTICKS, Target, Workload


@dataclass
class Runner:
    backend: Backend
    schedules: dict[str, str | None]
    """By column; None lets the compiler choose."""
    flags: Sequence[str]
    peers: Sequence[str]
    floor: bool
    pause: float
    scales: dict[str, float] = field(default_factory=dict)
    _bundles: dict[Program, attnc.Bundle | RuntimeError] = field(default_factory=dict)

    def compile(self, workloads: Sequence[Workload]) -> None:
        def attempt(program: Program) -> attnc.Bundle | RuntimeError:
            try:
                return self.backend.load(program, self.flags)
            except RuntimeError as error:
                return error

        programs = {w.program(s) for w in workloads for s in self.schedules.values()}
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            self._bundles = dict(zip(programs, pool.map(attempt, programs), strict=True))

    def calibrate(self, yardstick: Workload) -> None:
        cell = self._time(Case(yardstick, self.backend.memory), PEERS["cudnn"].prepare)
        if "us" in cell:
            self.scales[yardstick.name] = cell["us"] / YARDSTICKS[yardstick.name]

    def run(self, workload: Workload, target: Target | None) -> Row:
        row = Row(name=workload.name)
        row["bytes"], row["flops"] = workload.traffic, workload.flops
        if target:
            scale = self.scales.get(target.yardstick, 1)
            row["required_us"], row["goal_us"] = target.required_us * scale, target.goal_us * scale

        case = Case(workload, self.backend.memory)
        row["cells"] = {name: self._time_attnc(case, s) for name, s in self.schedules.items()}
        if workload.is_plain:
            row["cells"] |= {name: self._time(case, PEERS[name].prepare) for name in self.peers}
        del case
        if self.floor:
            self._add_floor(row)
        torch.cuda.empty_cache()
        return row

    def _time_attnc(self, case: Case, schedule: str | None) -> Cell:
        bundle = self._bundles[case.workload.program(schedule)]
        if isinstance(bundle, RuntimeError):
            return Cell(failed=str(bundle))
        cell = self._time(case, functools.partial(run_attnc, bundle["attention"]))
        cell["spill_bytes"] = sum(kernel.spill_bytes for kernel in bundle.kernels)
        cell["kernels"] = [
            {key: value for key, value in asdict(kernel).items() if key != "ptx"}
            for kernel in bundle.kernels
        ]
        return cell

    def _time(self, case: Case, prepare: Callable[[Case], Call | None]) -> Cell:
        cell = Cell()
        try:
            if call := prepare(case):
                cell["us"], out = measure(call, case.copies, case.device, self.pause)
                cell["error"] = case.check(out)
        except Mismatch as mismatch:
            cell["wrong"] = str(mismatch)
        except Exception as error:  # Peers refuse shapes in every way there is.
            return Cell(failed=f"{type(error).__name__}: {error}")
        return cell

    def _add_floor(self, row: Row) -> None:
        try:
            from bench.floor import read_floor

            row["floor_us"] = read_floor(row["bytes"], self.backend.memory)
        except Exception as error:  # Triton may be absent, or lack a C compiler.
            print(f"The read floor cannot be measured: {type(error).__name__}: {error}")
            self.floor = False
