"""Times every candidate schedule of some workloads on this GPU, and writes a tuning table.

Entries of an existing table stay, unless their key was swept again.
"""

import argparse
import hashlib
import json
import logging
import math
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import torch

import attnc
from bench.case import Case
from bench.files import read_json, write_whole
from bench.options import add_workload_options, chosen_workloads, compiler_flags, positive
from bench.runner import compilers, time_bundle
from bench.workloads import Workload
from harness import Backend, CompileError, Mismatch, Program, check_output
from harness.backend import native_target
from harness.compiler import cache_directory, compiler_path

Entry = dict[str, Any]

VERSION = 1

# Smaller differences are noise.
_MIN_GAIN = 0.01
_MAX_LOSS = 0.02


def format_table(entries: Sequence[Entry]) -> str:
    lines = ",".join(f"\n {json.dumps(entry)}" for entry in entries)
    return f'{{"version": {VERSION}, "entries": [{lines}\n]}}\n'


def key_of(entry: Entry) -> Entry:
    return {name: value for name, value in entry.items() if name not in ("schedule", "note")}


def widen(key: Entry) -> Entry:
    """Takes in the ops that get the same inner loop: rows pad to 8, and pages hold whole tiles."""
    rows, page = key["rows"][0], key["page"][0]
    padded = math.ceil(rows / 8) * 8
    wider = {"target": key["target"]} | key | {"rows": [padded - 7, padded]}
    if "ragged" in key["features"]:
        del wider["rows"]
    return wider | ({"page": [16, 256]} if 16 <= page <= 256 else {})


@dataclass
class Contest:
    """The schedules for one key, on all the workloads that have it."""

    key: Entry
    schedules: list[str]
    workloads: list[Workload] = field(default_factory=list)
    times: dict[str, list[float]] = field(default_factory=dict)
    """On each workload so far, of the schedules that have done nothing wrong."""

    def winner(self) -> Entry | None:
        """None unless a schedule beats the compiler's choice, and nowhere falls behind it."""
        usual = next(iter(self.times.values()), [])
        ratios = {
            schedule: [time / base for time, base in zip(times, usual, strict=True)]
            for schedule, times in self.times.items()
        }
        means = {s: geometric_mean(r) for s, r in ratios.items() if max(r) <= 1 + _MAX_LOSS}
        best = min(means, key=means.__getitem__, default=None)
        if not best or means[best] > 1 - _MIN_GAIN:
            return None
        results = zip(self.workloads, self.times[best], usual, strict=True)
        note = ", ".join(f"{w.name} {time:.1f} us from {base:.1f}" for w, time, base in results)
        return self.key | {"schedule": best, "note": note}


@dataclass
class Sweep:
    backend: Backend
    flags: Sequence[str] = ()
    pause: float = 0.2
    wrong: int = 0
    """How many schedules gave a wrong result."""

    def plan(
        self, workloads: Sequence[Workload], limit: int | None, extra: list[str]
    ) -> list[Contest]:
        programs = list(dict.fromkeys(workload.program() for workload in workloads))
        candidates = dict(
            zip(programs, compilers().map(self._list_candidates, programs), strict=True)
        )
        contests: dict[str, Contest] = {}
        for workload in workloads:
            key, schedules = candidates[workload.program()]
            contest = Contest(key, list(dict.fromkeys(schedules[:limit] + extra)))
            contests.setdefault(json.dumps(key), contest).workloads.append(workload)
        return list(contests.values())

    def run(self, contests: Sequence[Contest]) -> Iterator[Contest]:
        """Yields each contest when it is over."""
        wanted = {
            (w.program(), s): c.key for c in contests for w in c.workloads for s in c.schedules
        }
        bundles = {job: compilers().submit(self._compile, *job, key) for job, key in wanted.items()}
        done, total = 0, sum(len(c.workloads) * len(c.schedules) for c in contests)
        for contest in contests:
            contest.times = {schedule: [] for schedule in contest.schedules}
            for workload in contest.workloads:
                case = Case(workload, self.backend.memory)
                for schedule in contest.schedules:
                    done += 1
                    if schedule not in contest.times:
                        continue
                    outcome = self._measure(case, bundles[workload.program(), schedule])
                    if isinstance(outcome, float):
                        contest.times[schedule].append(outcome)
                        outcome = f"{outcome:.2f} us"
                    else:
                        del contest.times[schedule]
                    print(f"[{done}/{total}] {workload.name}: {outcome}: {schedule}", flush=True)
                del case
            yield contest

    def _list_candidates(self, program: Program) -> tuple[Entry, list[str]]:
        """The key of the program's main op, and the schedules that fit it, the compiler's first."""
        flags = [f"--target={self.backend.target}", "--tuning=none", "--list-schedules"]
        command = [str(compiler_path()), "-", *flags, *self.flags]
        result = subprocess.run(command, input=program.text(), capture_output=True, text=True)
        if result.returncode:
            raise CompileError(result.stderr)
        entries = json.loads(result.stdout)["entries"]
        key = key_of(entries[0])
        return widen(key), [entry["schedule"] for entry in entries if key_of(entry) == key]

    def _compile(self, program: Program, schedule: str, key: Entry) -> attnc.Bundle:
        """Through a table, as users will: in a mixed batch only one of the ops takes it."""
        table = format_table([key | {"schedule": schedule}])
        # Named by its contents, since bundles are cached by their flags.
        path = cache_directory() / f"{hashlib.sha256(table.encode()).hexdigest()[:32]}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, table)
        bundle = self.backend.load(program, [*self.flags, f"--tuning={path}"])
        if not any(_fields(schedule) <= _fields(kernel.schedule) for kernel in bundle.kernels):
            raise CompileError("it spills, or does not fit")
        return bundle

    def _measure(self, case: Case, bundle: Future[attnc.Bundle]) -> float | str:
        """Microseconds, or why the schedule is out."""
        cell = time_bundle(case, bundle, self.pause)
        if "failed" in cell or cell["spill_bytes"]:
            return "left out, as " + cell.get("failed", "it spills").splitlines()[-1]
        if wrong := cell.get("wrong") or self._check_edges(case.workload, bundle.result()):
            self.wrong += 1
            return f"WRONG, {wrong}"
        return cell["us"]

    def _check_edges(self, workload: Workload, bundle: attnc.Bundle) -> str | None:
        """Broken tiles and poisoned slots, which a workload's round lengths miss."""
        program = workload.program()
        queries = (37, 1, 2) if program.op == "prefill" else (program.tokens,) * 3
        batch = list(zip(queries, (333, 17, 0), strict=True))
        problem = self.backend.problem(program, batch, window=workload.window, peak=3)
        self.backend.call(bundle["attention"], problem.arguments)
        try:
            check_output(problem)
        except Mismatch as mismatch:
            return str(mismatch)
        return None


def _fields(schedule: str) -> set[str]:
    return {text.replace(" ", "") for text in re.findall(r"\w+ *= *(?:\[.*?\]|\w+)", schedule)}


def read_table(path: Path) -> list[Entry]:
    if not path.exists():
        return []
    match read_json(path):
        case {"version": version, "entries": list(entries)} if version == VERSION:
            if all(isinstance(entry, dict) for entry in entries):
                return entries
    raise ValueError(f"{path}: it is no tuning table of version {VERSION}")


def update_table(path: Path, contest: Contest) -> None:
    others = [entry for entry in read_table(path) if key_of(entry) != contest.key]
    winner = contest.winner()
    write_whole(path, format_table([winner, *others] if winner else others))


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.tune", description=__doc__)
    add_workload_options(parser)
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, metavar="TABLE")
    add("--limit", type=positive, metavar="N", help="only the N best-ranked schedules of each key")
    add("--schedule", action="append", default=[], help="one more to try; repeatable")
    options = parser.parse_args(argv)
    try:
        read_table(options.output)
        tempfile.TemporaryFile(dir=options.output.parent).close()
    except OSError as error:
        parser.error(f"cannot update {options.output}: {error}")
    except ValueError as error:
        parser.error(str(error))
    workloads = chosen_workloads(parser, options, on_gpu=True)
    if not torch.cuda.is_available():
        parser.error("there is no GPU to tune for")

    sweep = Sweep(Backend("cuda", native_target()), compiler_flags(options), options.pause)
    try:
        contests = sweep.plan(workloads, options.limit, options.schedule)
    except CompileError as error:
        parser.error(str(error))
    for contest in sweep.run(contests):
        update_table(options.output, contest)
        winner = contest.winner()
        outcome = f"{winner['schedule']} ({winner['note']})" if winner else "the ranking stands"
        print(f"{json.dumps(contest.key)}: {outcome}")
    return 1 if sweep.wrong else 0


if __name__ == "__main__":
    logging.getLogger("attnc").setLevel(logging.ERROR)
    sys.exit(main())
