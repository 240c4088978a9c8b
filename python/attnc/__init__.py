"""Attention kernels for torch tensors, compiled on demand or ahead of time."""

from attnc import cache, kernels
from attnc._attention import attention
from attnc._bundle import Bundle, Kernel, load
from attnc._devices import Device, devices
from attnc._errors import (
    ArgumentError,
    BundleError,
    CompileError,
    DeviceError,
    Error,
    NoKernelError,
)
from attnc._function import Argument, Function
from attnc._trace import Traced, trace_mask_mod, trace_score_mod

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
    "Function",
    "Kernel",
    "NoKernelError",
    "Traced",
    "attention",
    "cache",
    "devices",
    "kernels",
    "load",
    "trace_mask_mod",
    "trace_score_mod",
]
