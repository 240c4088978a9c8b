"""Checks and times masks and score functions, beside FlexAttention and the call without them.

Exits with 1 if a result of attnc's is wrong, or if attnc cannot run a case.
"""

import argparse
import json
import multiprocessing
import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.exc import TorchDynamoException
from torch.nn.attention.flex_attention import flex_attention

import attnc
from attnc import flex_attention as drop_in
from attnc import kernels
from attnc._tuning.sweep import positive
from bench.mask_cases import CASES, Case
from bench.mask_report import HEADING, MaskResults, MaskRow, format_row
from bench.options import add_case_options
from bench.report import Cell
from bench.timing import count_copies, measure
from harness.tolerance import Mismatch, check_rows

_PAUSE = 0.2


def make_case(name: str, options: argparse.Namespace) -> Case:
    make, keys = CASES[name]
    torch.manual_seed(0)
    with torch.device(options.device):
        return make(keys // options.shrink)


def list_contenders(case: Case, options: argparse.Namespace) -> list[str]:
    has_mask_mod = case.mask is not None and not case.options
    runs = {
        "flex": not case.is_paged and not options.no_flex,
        "attnc": True,
        "listed": has_mask_mod,
        "drop-in": not case.is_paged,
        "plain": True,
    }
    return [contender for contender, does in runs.items() if does]


def get_options(case: Case, contender: str, device: str) -> dict[str, Any]:
    """Those of `attention`, beside the tensors."""
    if contender == "plain":
        return {"causal": case.is_plain_causal}
    if contender == "listed" and case.mask:
        return {"mask_mod": attnc.list_blocks(case.mask, case.queries, case.keys, device=device)}
    return case.options or {
        "mask_mod": case.mask and attnc.trace_mask_mod(case.mask),
        "score_mod": case.score and attnc.trace_score_mod(case.score),
    }


def prepare(case: Case, contender: str, device: str) -> Callable[[dict[str, Any]], Tensor]:
    """Does what a model does once for all its layers, and gives a layer's call."""
    if contender not in ("flex", "drop-in"):
        options = get_options(case, contender, device)
        return lambda inputs: attnc.attention(**inputs | options)
    lengths = (case.queries, case.keys)
    blocks = case.mask and drop_in.create_block_mask(case.mask, None, None, *lengths, device)
    attend: Callable[..., Any] = drop_in.flex_attention
    if contender == "flex":
        torch.compiler.reset()  # Or later cases would pass the limit on recompiling.
        attend = torch.compile(flex_attention, dynamic=False, fullgraph=True)

    def call(inputs: dict[str, Any]) -> Tensor:
        q, k, v = (inputs[name].transpose(1, 2) for name in "qkv")
        out: Tensor = attend(q, k, v, case.score, blocks, enable_gqa=True)
        return out.transpose(1, 2)

    return call


def configure(options: argparse.Namespace) -> AbstractContextManager[object]:
    return kernels.configure(target=options.target, smem_budget=options.smem_budget)


def describe_failure(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error)[:400]}"


@torch.no_grad()
def compile_one(options: argparse.Namespace, name: str, contender: str) -> str | None:
    """Fills the caches on disk. Gives the cause if FlexAttention does not compile."""
    torch._inductor.config.compile_threads = 1
    case = make_case(name, options)
    with torch.device(options.device):
        inputs = case.draw()
    try:
        with configure(options):
            prepare(case, contender, options.device)(inputs)
    except TorchDynamoException as error:
        return describe_failure(error)
    return None


def compile_all(names: list[str], options: argparse.Namespace) -> dict[tuple[str, str], str]:
    """Gives what is not worth trying again. Any other failure recurs when its call is timed."""
    tasks = [(n, c) for n in names for c in list_contenders(make_case(n, options), options)]
    # The slowest go first.
    tasks.sort(key=lambda task: (task[1] == "plain", task[1] != "flex", "80" not in task[0]))
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        futures = {task: pool.submit(compile_one, options, *task) for task in tasks}
    return {
        task: cause
        for task, future in futures.items()
        if not future.exception() and (cause := future.result())
    }


def time_call(
    case: Case, contender: str, copies: list[dict[str, Any]], device: torch.device
) -> tuple[Cell, Tensor]:
    call = prepare(case, contender, device.type)
    time, out = measure(lambda copy: call(copies[copy]), len(copies), device, _PAUSE)
    cell, is_plain = Cell(us=round(time, 1)), contender == "plain"
    with device:
        got, want = case.compare(copies[-1] | ({} if is_plain else case.options), out, is_plain)
    try:
        if not out.isfinite().all():
            raise Mismatch("the output is not finite")
        cell["error"] = check_rows(got, want, got.dtype, "the last sequence")
    except Mismatch as mismatch:
        cell["wrong"] = str(mismatch)
    return cell, out


@torch.no_grad()
def run_case(name: str, options: argparse.Namespace, failed: dict[tuple[str, str], str]) -> MaskRow:
    case, device = make_case(name, options), torch.device(options.device)
    with device:
        copies = [case.draw() for _ in range(count_copies(case.traffic, device))]
        row = MaskRow(kept=case.count_kept(), cells={}, difference=None)
    peer = None
    for contender in list_contenders(case, options):
        if cause := failed.get((name, contender)):
            row["cells"][contender] = Cell(failed=cause)
            continue
        try:
            row["cells"][contender], out = time_call(case, contender, copies, device)
        except Exception as error:
            # FlexAttention fails in many ways, and none should cost the other rows.
            if contender != "flex" and not isinstance(error, attnc.Error):
                raise
            row["cells"][contender] = Cell(failed=describe_failure(error))
            continue
        if contender == "flex":
            peer = out.float()
        elif peer is not None and contender != "plain":
            difference = float((out - peer).norm() / peer.norm())
            row["difference"] = max(difference, row["difference"] or 0)
    return row


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench.masks", description=__doc__)
    add_case_options(parser)
    add = parser.add_argument
    add("--no-flex", action="store_true", help="leave out FlexAttention")
    jobs = min(len(os.sched_getaffinity(0)), 16)
    add("--jobs", type=positive, default=jobs, help="processes that compile first; 1 for none")
    add("--shrink", type=int, choices=[1, 4, 16, 64], default=1, help="divides the lengths")
    add("--json", type=Path, metavar="FILE", help="write the results, after each case")
    return parser


def main(argv: list[str] | None = None) -> int:
    parser = make_parser()
    options = parser.parse_args(argv)
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("there is no GPU; try --device=cpu --shrink=16")
    if not (names := list(filter(options.pattern.search, CASES))):
        parser.error(f"no case matches '{options.pattern.pattern}'")
    failed = compile_all(names, options) if options.jobs > 1 else {}

    faults = 0
    with configure(options):
        results = MaskResults(
            device=next(
                d.description for d in attnc.devices() if d.name.startswith(options.device)
            ),
            target=kernels.target_for(torch.empty(0, device=options.device).device),
            software=f"PyTorch {torch.__version__}",
            cases={},
        )
        print(HEADING)
        for name in names:
            row = results["cases"][name] = run_case(name, options, failed)
            print(format_row(name, row), flush=True)
            for contender, cell in row["cells"].items():
                if cause := cell.get("wrong") or cell.get("failed"):
                    print(f"{name}, {contender}: {cause}", file=sys.stderr)
                    faults += contender != "flex"
            if options.json:
                options.json.write_text(json.dumps(results, indent=1))
    differences = {n: d for n, row in results["cases"].items() if (d := row["difference"])}
    if differences:
        worst = max(differences, key=differences.__getitem__)
        print(
            f"\nThe greatest difference to FlexAttention is {differences[worst]:.4f}, in {worst}."
        )
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
