"""The command-line options that the benchmark's commands share."""

import argparse
import re
from pathlib import Path

from attnc._tuning.sweep import positive
from bench.workloads import HERE, SUITES, Workload, load_suite, load_workloads


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"'{text}' is no regular expression: {error}") from None


def add_case_options(parser: argparse.ArgumentParser) -> None:
    """Which calls of the package run, and where."""
    add = parser.add_argument
    add("pattern", nargs="?", default="", type=pattern, help="a regex on names")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--target", help="default: the device's own")
    add("--smem-budget", type=positive, metavar="BYTES")


def add_workload_options(parser: argparse.ArgumentParser) -> None:
    """Which workloads run, and how."""
    add = parser.add_argument
    add("pattern", nargs="?", default="", type=pattern, help="a regex on names, or a group")
    add("--suite", action="append", choices=SUITES, help="repeatable; default: table")
    add("--workloads", type=Path, metavar="JSON", help="your own shapes and lengths")
    add("--smem-budget", type=positive, metavar="BYTES")
    add("--pause", type=float, default=0.2, metavar="SECONDS", help="rest before a hot timing")


def chosen_workloads(
    parser: argparse.ArgumentParser, options: argparse.Namespace, on_gpu: bool
) -> list[Workload]:
    """Those of a file, or else of some suites, that match. Exits with the cause if none do."""
    try:
        if options.workloads or not (on_gpu or options.suite):
            known = load_workloads(options.workloads or HERE / "workloads-cpu.json")
        else:
            known = [w for suite in options.suite or ["table"] for w in load_suite(suite)]
    except (OSError, ValueError) as error:
        parser.error(str(error))
    wanted = options.pattern
    workloads = [w for w in known if wanted.search(w.name) or wanted.fullmatch(w.group)]
    return workloads or parser.error(f"no workload matches '{wanted.pattern}'")


def compiler_flags(options: argparse.Namespace) -> list[str]:
    return [f"--smem-budget={options.smem_budget}"] if options.smem_budget else []
