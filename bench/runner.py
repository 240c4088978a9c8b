"""Measures the rows of the table."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import asdict, dataclass, field

import attnc
from attnc._tuning.sweep import compilers
from bench.case import Case
from bench.contenders import PEERS, run_attnc
from bench.report import Baseline, Cell, Row
from bench.timing import Call, after_small_kernel, measure
from bench.workloads import YARDSTICKS, Target, Workload
from harness import Backend, Mismatch, Program

# With fewer operations for each byte a GPU stays under its power cap, and needs no rest.
_HOT_INTENSITY = 64


def time_call(case: Case, prepare: Callable[[Case], Call | None], pause: float) -> Cell:
    cell, workload = Cell(), case.workload
    rest = pause if workload.flops > _HOT_INTENSITY * workload.traffic else 0
    try:
        if call := prepare(case):
            if workload.apart:
                call = after_small_kernel(call, case.device)
            cell["us"], out = measure(call, case.copies, case.device, rest)
            cell["error"] = case.check(out)
    except Mismatch as mismatch:
        cell["wrong"] = str(mismatch)
    except Exception as error:  # Peers refuse shapes in every way there is.
        return Cell(failed=f"{type(error).__name__}: {error}")
    return cell


def time_bundle(case: Case, compiled: Future[attnc.Bundle], pause: float) -> Cell:
    if error := compiled.exception():
        return Cell(failed=str(error))
    bundle = compiled.result()
    cell = time_call(case, functools.partial(run_attnc, bundle["attention"]), pause)
    if "us" in cell:
        cell["workspace_bytes"] = bundle["attention"].workspace_bytes(**case.problem.arguments)
    cell["spill_bytes"] = sum(kernel.spill_bytes for kernel in bundle.kernels)
    cell["kernels"] = [
        {key: value for key, value in asdict(kernel).items() if key != "ptx"}
        for kernel in bundle.kernels
    ]
    return cell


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
    _bundles: dict[Program, Future[attnc.Bundle]] = field(default_factory=dict)
    _times: dict[str, Cell] = field(default_factory=dict)
    """attnc's own, by workload."""

    def compile(self, workloads: Sequence[Workload]) -> None:
        """Returns at once on a GPU, whose timings a busy host does not disturb."""
        for workload in workloads:
            programs = [workload.program(schedule) for schedule in self.schedules.values()]
            for program in programs + ([workload.baseline.program()] if workload.baseline else []):
                if program not in self._bundles:
                    bundle = compilers().submit(self.backend.load, program, self.flags)
                    self._bundles[program] = bundle
        if self.backend.kind == "cpu":
            wait(self._bundles.values())

    def calibrate(self, yardstick: Workload) -> None:
        cell = time_call(Case(yardstick, self.backend.memory), PEERS["cudnn"].prepare, self.pause)
        if "us" in cell:
            self.scales[yardstick.name] = cell["us"] / YARDSTICKS[yardstick.name]

    def run(self, workload: Workload, target: Target | None) -> Row:
        row = Row(name=workload.name, group=workload.group, seqs=workload.seqs)
        row["bytes"], row["flops"] = workload.traffic, workload.flops
        if target:
            scale = self.scales.get(target.yardstick, 1)
            row["required_us"], row["goal_us"] = target.required_us * scale, target.goal_us * scale
        if workload.baseline:
            self._add_baseline(row, workload, workload.baseline)

        row["cells"] = self._time_all(workload)
        self._times[workload.name] = row["cells"]["attnc"]
        if self.floor and not workload.baseline:
            self._add_floor(row)
        return row

    def _time_all(self, workload: Workload) -> dict[str, Cell]:
        case = Case(workload, self.backend.memory)
        cells = {
            name: time_bundle(case, self._bundles[workload.program(schedule)], self.pause)
            for name, schedule in self.schedules.items()
        }
        able = (name for name in self.peers if PEERS[name].features >= set(workload.features))
        peers = [] if workload.baseline else list(able)
        return cells | {name: time_call(case, PEERS[name].prepare, self.pause) for name in peers}

    def _add_baseline(self, row: Row, workload: Workload, baseline: Workload) -> None:
        if baseline.name not in self._times:
            case, bundle = Case(baseline, self.backend.memory), self._bundles[baseline.program()]
            self._times[baseline.name] = time_bundle(case, bundle, self.pause)
        cell = self._times[baseline.name]
        if "us" not in cell:
            return
        row["baseline"] = Baseline(
            name=baseline.name,
            us=cell["us"],
            flops=baseline.flops,
            workspace_bytes=cell["workspace_bytes"],
        )
        if workload.max_ratio or workload.max_extra_us:
            ratio, extra = workload.max_ratio or 1, workload.max_extra_us or 0
            row["required_us"] = cell["us"] * ratio + extra

    def _add_floor(self, row: Row) -> None:
        try:
            from bench.floor import read_floor

            row["floor_us"] = read_floor(row["bytes"], self.backend.memory)
        except Exception as error:  # Triton may be absent, or lack a C compiler.
            print(f"The read floor cannot be measured: {type(error).__name__}: {error}")
            self.floor = False
