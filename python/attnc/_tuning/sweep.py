"""Lets the schedules for each key of a table compete, on whatever can time a bundle."""

import argparse
import functools
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean
from typing import Protocol

from attnc._runtime.bundle import load
from attnc._runtime.compiler import Compiler, compiler_path
from attnc._runtime.errors import CompileError
from attnc._tuning.table import Entry, format_table, key_of, update_table, widen

# Smaller differences are noise.
_MIN_GAIN = 0.01
_MAX_LOSS = 0.02


class WrongResultError(Exception):
    pass


class LeftOutError(Exception):
    pass


class Trial(Protocol):
    """A program, and the lengths to time it on."""

    @property
    def name(self) -> str: ...

    @property
    def text(self) -> str: ...

    def choose_key(self, keys: Sequence[Entry]) -> Entry | None:
        """That of the op which takes its time, among those of the program's ops."""

    def prepare(self) -> Callable[[Path], float]:
        """Gives what checks a bundle and returns its microseconds, or raises one of the above."""


@dataclass
class Contest:
    """The schedules for one key, on all the trials that have it."""

    key: Entry
    schedules: list[str]
    trials: list[Trial] = field(default_factory=list)
    times: dict[str, list[float]] = field(default_factory=dict)
    """On each trial so far, of the schedules that have done nothing wrong."""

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
        results = zip(self.trials, self.times[best], usual, strict=True)
        note = ", ".join(f"{t.name} {time:.1f} us from {base:.1f}" for t, time, base in results)
        return self.key | {"schedule": best, "note": note}


@functools.cache
def compilers() -> ThreadPoolExecutor:
    """One core is left for the timings, which go on meanwhile."""
    return ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) - 1))


def ask_compiler(*arguments: str | Path, text: str | None = None) -> str:
    """What attn-compile prints."""
    command = [compiler_path(), *arguments]
    result = subprocess.run(command, input=text, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise CompileError(result.stderr)
    return result.stdout


def _fields(schedule: str) -> set[str]:
    return {text.replace(" ", "") for text in re.findall(r"\w+ *= *(?:\[.*?\]|\w+)", schedule)}


@dataclass
class Sweep:
    target: str
    flags: Sequence[str] = ()
    wrong: int = 0
    """How many schedules gave a wrong result."""

    def plan(self, trials: Sequence[Trial], limit: int | None, extra: list[str]) -> list[Contest]:
        texts = list(dict.fromkeys(trial.text for trial in trials))
        candidates = dict(zip(texts, compilers().map(self._list_candidates, texts), strict=True))
        contests: dict[str, Contest] = {}
        for trial in trials:
            entries = candidates[trial.text]
            if key := trial.choose_key([key_of(entry) for entry in entries]):
                schedules = [entry["schedule"] for entry in entries if key_of(entry) == key]
                contest = Contest(widen(key), list(dict.fromkeys(schedules[:limit] + extra)))
                contests.setdefault(json.dumps(contest.key), contest).trials.append(trial)
        return list(contests.values())

    def run(self, contests: Sequence[Contest]) -> Iterator[Contest]:
        """Yields each contest when it is over."""
        jobs = [(c, t.text, s) for c in contests for t in c.trials for s in c.schedules]
        with tempfile.TemporaryDirectory() as folder:
            bundles: dict[tuple[int, str, str], Future[Path]] = {}
            for contest, text, schedule in jobs:
                if (job := (id(contest), text, schedule)) not in bundles:
                    stem = Path(folder, str(len(bundles)))
                    # With no entry, the ranking also has its schedules for some calls.
                    is_usual = schedule == contest.schedules[0]
                    entry = None if is_usual else contest.key | {"schedule": schedule}
                    bundles[job] = compilers().submit(self._compile, stem, text, entry)
            try:
                done = iter(range(1, len(jobs) + 1))
                for contest in contests:
                    contest.times = {schedule: [] for schedule in contest.schedules}
                    for trial in contest.trials:
                        measure = trial.prepare()
                        for schedule, number in zip(contest.schedules, done, strict=False):
                            if schedule in contest.times:
                                bundle = bundles[id(contest), trial.text, schedule]
                                outcome = self._enter(contest, schedule, measure, bundle)
                                progress = f"[{number}/{len(jobs)}] {trial.name}"
                                print(f"{progress}: {outcome}: {schedule}", flush=True)
                        del measure
                    yield contest
            finally:
                for bundle in bundles.values():
                    bundle.cancel()

    def write(self, contests: Sequence[Contest], path: Path) -> int:
        """Runs them, and returns the command's status."""
        status = 0
        for contest in self.run(contests):
            if not contest.times:
                print(f"{json.dumps(contest.key)}: nothing could be timed, so its entry stays")
                status = 1
                continue
            update_table(path, contest.key, winner := contest.winner())
            outcome = f"{winner['schedule']} ({winner['note']})" if winner else "the ranking stands"
            print(f"{json.dumps(contest.key)}: {outcome}")
        return 1 if self.wrong else status

    def _list_candidates(self, text: str) -> list[Entry]:
        """For each op, the compiler's choice comes first."""
        flags = [f"--target={self.target}", "--tuning=none", "--list-schedules", *self.flags]
        entries: list[Entry] = json.loads(ask_compiler("-", *flags, text=text))["entries"]
        return entries

    def _compile(self, stem: Path, text: str, entry: Entry | None) -> Path:
        """Through a table, as users will: in a mixed batch only one of the ops takes it."""
        source, table, bundle = (stem.with_suffix(kind) for kind in (".mlir", ".json", ".attn"))
        source.write_text(text)
        if entry is None:
            Compiler(self.target, [*self.flags, "--tuning=none"]).run("it", source, bundle)
            return bundle
        table.write_text(format_table([entry]))
        Compiler(self.target, [*self.flags, f"--tuning={table}"]).run("it", source, bundle)
        kernels = load(bundle).kernels
        is_taken = any(_fields(entry["schedule"]) <= _fields(k.schedule) for k in kernels)
        if not is_taken or any(kernel.spill_bytes for kernel in kernels):
            raise CompileError("it spills, or does not fit")
        return bundle

    def _enter(
        self,
        contest: Contest,
        schedule: str,
        measure: Callable[[Path], float],
        bundle: Future[Path],
    ) -> str:
        try:
            contest.times[schedule].append(time := measure(bundle.result()))
            return f"{time:.2f} us"
        except (CompileError, LeftOutError) as error:
            outcome = f"left out, as {str(error).splitlines()[-1]}"
        except WrongResultError as error:
            self.wrong += 1
            outcome = f"WRONG, {error}"
        del contest.times[schedule]
        return outcome


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a positive whole number, but got '{text}'")
    return int(text)


def add_sweep_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, metavar="TABLE", help="to write or update")
    add("--limit", type=positive, metavar="N", help="only the N best-ranked schedules of each key")
    add("--schedule", action="append", default=[], help="one more to try; repeatable")
