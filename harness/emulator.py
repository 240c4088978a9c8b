"""Reaches into the PTX emulator. Both hooks affect only the calling thread.

The seed and the number of SMs are part of the device's name, as in
'emulator:seed=7,processors=132'.
"""

import contextlib
import ctypes
import functools
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from attnc._runtime.native import build_directory


class Line(NamedTuple):
    """What one line of a kernel's PTX did."""

    opcode: str
    executions: int
    """By a warp, or by a divergent part of one."""
    bank_conflicts: int
    """Passes through the banks beyond the fewest that the size of the access allows."""


class Traffic(NamedTuple):
    bytes_read: int
    bytes_reread: int
    """The part of `bytes_read` that had been read before."""


@dataclass
class Counters:
    lines: dict[tuple[str, int], Line] = field(default_factory=dict)
    """By kernel name and line number."""
    traffic: dict[str, Traffic] = field(default_factory=dict)
    """By the name of the argument; only those that were read."""


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(build_directory() / "lib" / "libattn_emulator.so"))
    library.attnEmulatorStopCounting.restype = ctypes.c_char_p
    return library


@contextlib.contextmanager
def counting() -> Iterator[Counters]:
    """Counts the launches in the block. The result is filled when the block ends."""
    counters = Counters()
    _library().attnEmulatorStartCounting()
    try:
        yield counters
    finally:
        counts = json.loads(_library().attnEmulatorStopCounting())
    counters.lines = {(kernel, number): Line(*rest) for kernel, number, *rest in counts["lines"]}
    counters.traffic = {name: Traffic(*sizes) for name, sizes in counts["traffic"].items()}


@contextlib.contextmanager
def replacing_ptx(replacements: Mapping[str, str]) -> Iterator[None]:
    """A kernel that is loaded in the block runs `replacements[ptx]` instead of its `ptx`."""
    texts = {
        old.encode(): ctypes.create_string_buffer(new.encode()) for old, new in replacements.items()
    }

    def patch(ptx: bytes) -> int | None:
        return ctypes.addressof(texts[ptx]) if ptx in texts else None

    callback = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(patch)
    _library().attnEmulatorSetPatch(callback)
    try:
        yield
    finally:
        _library().attnEmulatorSetPatch(None)
