"""Times calls whose inputs are not in the cache.

A round makes one call on each copy of the inputs, and there are enough copies to
exceed the last-level cache several times. On a GPU the round is a CUDA graph, so
the host's time is left out. The result is the median over rounds.
"""

import functools
import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Call = Callable[[int], Any]
"""Runs on the given copy of the inputs, and returns the output if that is to be checked."""

_ROTATED_BYTES = 300e6
# No cache holds a noticeable part of this much.
_UNROTATED_BYTES = 2e9
_WARM_UP_ROUNDS = 3
_TIMED_ROUNDS = 9


def count_copies(traffic: int, device: torch.device) -> int:
    if device.type == "cpu":
        return 3  # Calls there are long, and its workloads large beside its caches.
    if traffic > _UNROTATED_BYTES:
        return 1
    return min(max(math.ceil(_ROTATED_BYTES / traffic), 3), 256)


def after_small_kernel(call: Call, device: torch.device) -> Call:
    """As in a model, where the kernel before attention may not let it start early."""
    scratch = torch.zeros(4096, device=device)

    def both(copy: int) -> Any:
        scratch.add_(1)
        return call(copy)

    return both


def measure(call: Call, copies: int, device: torch.device, pause: float) -> tuple[float, Tensor]:
    """Microseconds for a call, and the output of the last call timed.

    The device first rests for `pause` seconds, so that every contender finds it as cool.
    """
    call(0)
    rounds = _graph_rounds if device.type == "cuda" else _host_rounds
    seconds, out = rounds(call, copies, pause)
    return statistics.median(seconds[_WARM_UP_ROUNDS:]) / copies * 1e6, out


def _run_round(call: Call, copies: int) -> Any:
    for copy in range(copies - 1):
        call(copy)
    return call(copies - 1)


def _host_rounds(call: Call, copies: int, pause: float) -> tuple[list[float], Tensor]:
    time.sleep(pause)
    seconds = []
    for _ in range(_WARM_UP_ROUNDS + _TIMED_ROUNDS):
        start = time.perf_counter()
        out = _run_round(call, copies)
        seconds.append(time.perf_counter() - start)
    return seconds, out


@functools.cache
def _capture_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()  # type: ignore[no-untyped-call]


def _graph_rounds(call: Call, copies: int, pause: float) -> tuple[list[float], Tensor]:
    # torch.cuda.graph() would empty the allocator's cache, which takes longer than most rows.
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(_capture_stream()):
        graph.capture_begin()
        try:
            out = _run_round(call, copies)
        finally:
            graph.capture_end()
    time.sleep(pause)

    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
    seconds = []
    for _ in range(_WARM_UP_ROUNDS + _TIMED_ROUNDS):
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        seconds.append(start.elapsed_time(end) / 1e3)
    return seconds, out
