"""Runs attention kernels compiled by attnc on torch tensors."""

from attnc._bundle import Bundle, Kernel, load
from attnc._devices import Device, devices
from attnc._errors import ArgumentError, BundleError, DeviceError, Error, NoKernelError
from attnc._function import Argument, Function

__all__ = [
    "Argument",
    "ArgumentError",
    "Bundle",
    "BundleError",
    "Device",
    "DeviceError",
    "Error",
    "Function",
    "Kernel",
    "NoKernelError",
    "devices",
    "load",
]
