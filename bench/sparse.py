"""Checks and times sparse attention and the indexer, beside their limits and FlashMLA.

Exits with 1 if a result of attnc's is wrong.
"""

import argparse
import functools
import importlib
import sys
from collections.abc import Callable
from types import ModuleType

import torch

from attnc import kernels
from bench.options import add_case_options
from bench.sparse_cases import FLASH_MLA_ROWS, ROWS, Case
from bench.timing import count_copies, measure
from harness.tolerance import check_rows

_PAUSE = 0.2


def find_flash_mla() -> ModuleType | None:
    for name in ("flash_mla", "vllm.third_party.flashmla.flash_mla_interface"):
        try:
            return importlib.import_module(name)
        except ImportError:
            continue
    return None


def time_case(
    draw: Callable[[], Case], device: torch.device, *, is_checked: bool = True
) -> tuple[float, Case]:
    torch.manual_seed(0)
    with device:
        cases = [draw()]
        cases += [draw() for _ in range(count_copies(cases[0].traffic, device) - 1)]
    # FlashMLA plans its work at the first call on each copy.
    for case in cases:
        case.run()
    time, out = measure(lambda copy: cases[copy].run(), len(cases), device, _PAUSE)
    if is_checked:
        got, want = cases[-1].compare(out)
        check_rows(got, want, cases[-1].precision or got.dtype, "the last query")
    return time, cases[-1]


@functools.cache
def product_rate(device: torch.device) -> float:
    """The operations in a microsecond of a large product in bfloat16."""
    size = 8192
    x = torch.randn(size, size, dtype=torch.bfloat16, device=device)
    return 2 * size**3 / measure(lambda _: x @ x.T, 1, device, _PAUSE)[0]


def run_row(name: str, device: torch.device, peer: ModuleType | None, has_limits: bool) -> None:
    time, case = time_case(ROWS[name], device)
    cells = [name, f"{time:.1f}", f"{case.operations / time / 1e6:.0f}", "-", "-", "-", "-"]
    if peer and name in FLASH_MLA_ROWS:
        # It rounds the scales to bfloat16, which puts some rows outside the tolerance.
        other = time_case(functools.partial(ROWS[name], mla=peer), device, is_checked=False)[0]
        cells[3:5] = f"{other:.1f}", f"{other / time:.2f}"
    if has_limits:
        from bench.floor import read_floor  # Triton needs a GPU.

        limits = read_floor(case.traffic, device), case.operations / product_rate(device)
        cells[5:] = (f"{limit:.1f}" for limit in limits)
    print(f"| {' | '.join(cells)} |", flush=True)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.sparse", description=__doc__)
    add_case_options(parser)
    parser.add_argument("--alone", action="store_true", help="leave out FlashMLA and the limits")
    options = parser.parse_args(argv)
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("there is no GPU; try --device=cpu")
    if not (names := list(filter(options.pattern.search, ROWS))):
        parser.error(f"no row matches '{options.pattern.pattern}'")

    is_compared = options.device == "cuda" and not options.alone
    peer, wrong = find_flash_mla() if is_compared else None, 0
    print("| Workload | attnc | TFLOP/s | FlashMLA | speed-up | read floor | arithmetic limit |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with kernels.configure(target=options.target, smem_budget=options.smem_budget):
        for name in names:
            try:
                run_row(name, torch.device(options.device), peer, is_compared)
            except AssertionError as mismatch:
                print(f"| {name} | WRONG: {mismatch} |")
                wrong += 1
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
