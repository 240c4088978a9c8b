"""Checks and times attnc on each workload, beside each peer that imports.

Exits with 1 if a result is outside the tolerance, a kernel spills, or attnc
cannot run a workload.
"""

import argparse
import json
import logging
import sys
from dataclasses import replace
from pathlib import Path

import torch

import attnc
from bench.contenders import PEERS
from bench.options import add_workload_options, chosen_workloads, compiler_flags
from bench.report import Results, find_faults, format_line, format_markdown, read_results
from bench.runner import Runner
from bench.workloads import YARDSTICKS, load_suite, load_targets
from harness import Backend
from harness.backend import native_target


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add_workload_options(parser)
    add = parser.add_argument
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--target", help="default: the device's own")
    add("--peers", help=f"'none', or some of {','.join(PEERS)}; default: all that import")
    add("--schedule", action="append", default=[], help="a column more: 'tile = [128, 64], ...'")
    add("--as-prefill", action="store_true", help="send decode rows through attn.prefill")
    add("--apart", action="store_true", help="put a small kernel before each call")
    add("--no-floor", action="store_true", help="do not measure the read floor")
    add("--json", type=Path, metavar="FILE", help="write the results, after each row")
    add("--markdown", type=Path, metavar="FILE", help="write the table")
    add("--render", type=Path, metavar="JSON", help="only print the table of earlier results")
    return parser


def choose_peers(parser: argparse.ArgumentParser, wanted: str | None, device: str) -> list[str]:
    def runs(name: str) -> bool:
        return name in PEERS and PEERS[name].device == device and PEERS[name].imports()

    if wanted is None:
        return list(filter(runs, PEERS))
    names = [] if wanted == "none" else wanted.split(",")
    for name in names:
        if not runs(name):
            parser.error(f"peer '{name}' is not available on {device}")
    return names


def describe(runner: Runner) -> Results:
    """The results before their first row."""
    backend = runner.backend
    software = f"PyTorch {torch.__version__}"
    if "cudnn" in runner.peers:
        software += f", cuDNN {torch.backends.cudnn.version()}"  # type: ignore[no-untyped-call]
    return Results(
        device=next(d.description for d in attnc.devices() if d.name.startswith(backend.kind)),
        target=backend.target,
        software=software,
        schedules={column: text for column, text in runner.schedules.items() if text},
        peers=list(runner.peers),
        scales=runner.scales,
        rows=[],
    )


def main(argv: list[str] | None = None) -> int:
    parser = make_parser()
    options = parser.parse_args(argv)
    if options.render:
        try:
            print(format_markdown(read_results(options.render)))
        except (OSError, ValueError) as error:
            parser.error(str(error))
        return 0
    on_gpu = options.device == "cuda"
    workloads = chosen_workloads(parser, options, on_gpu)
    if on_gpu and not torch.cuda.is_available():
        parser.error("there is no GPU; try --device=cpu")

    if options.as_prefill:
        workloads = [replace(workload, as_prefill=True) for workload in workloads]
    if options.apart:
        workloads = [replace(workload, apart=True) for workload in workloads]
    targets = load_targets() if on_gpu and not options.apart else {}

    runner = Runner(
        Backend(options.device, options.target or (native_target() if on_gpu else "cpu")),
        schedules={"attnc": None} | {f"s{i}": s for i, s in enumerate(options.schedule, 1)},
        flags=compiler_flags(options),
        peers=choose_peers(parser, options.peers, options.device),
        floor=on_gpu and not options.no_floor,
        pause=options.pause,
    )
    results = describe(runner)
    print(f"Microseconds a call on {results['device']}", flush=True)
    for column, schedule in results["schedules"].items():
        print(f"{column}: {schedule}")
    runner.compile(workloads)
    if "cudnn" in runner.peers:
        needed = {targets[w.name].yardstick for w in workloads if w.name in targets}
        for workload in load_suite("table"):
            if workload.name in needed & YARDSTICKS.keys():
                runner.calibrate(workload)

    for workload in workloads:
        results["rows"].append(runner.run(workload, targets.get(workload.name)))
        print(format_line(results, results["rows"][-1]), flush=True)
        if options.json:
            options.json.write_text(json.dumps(results, indent=1) + "\n")
    if options.markdown:
        options.markdown.write_text(format_markdown(results) + "\n")

    faults = find_faults(results)
    for fault in faults:
        print(f"error: {fault}", file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    logging.getLogger("attnc").setLevel(logging.ERROR)
    sys.exit(main())
