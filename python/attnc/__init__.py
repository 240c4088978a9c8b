"""Attention kernels for torch tensors, compiled on demand or ahead of time."""

from attnc import cache, kernels, records
from attnc._attention.api import attention
from attnc._attention.explain import Explanation, explain
from attnc._attention.listing import list_blocks
from attnc._attention.prefixes import plan_prefixes
from attnc._mods.trace import Traced, trace_mask_mod, trace_score_mod
from attnc._runtime.bundle import Bundle, Kernel, load
from attnc._runtime.devices import Device, devices
from attnc._runtime.errors import (
    ArgumentError,
    BundleError,
    CompileError,
    DeviceError,
    Error,
    NoKernelError,
)
from attnc._runtime.function import Argument, Function

__version__ = "0.2.0"

__all__ = [
    "Argument",
    "ArgumentError",
    "Bundle",
    "BundleError",
    "CompileError",
    "Device",
    "DeviceError",
    "Error",
    "Explanation",
    "Function",
    "Kernel",
    "NoKernelError",
    "Traced",
    "attention",
    "cache",
    "devices",
    "explain",
    "kernels",
    "list_blocks",
    "load",
    "plan_prefixes",
    "records",
    "trace_mask_mod",
    "trace_score_mod",
]

# They are printed and pickled under the names that users know.
for _public in map(globals().get, __all__):
    if isinstance(_public, type):
        _public.__module__ = __name__
