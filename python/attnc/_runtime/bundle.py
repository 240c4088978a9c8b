"""Opening bundles."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch

from attnc._runtime import native
from attnc._runtime.function import Function


@dataclass(frozen=True)
class Kernel:
    name: str
    target: str
    schedule: str
    threads: int
    smem_bytes: int
    registers: int
    """0 without a cubin."""
    spill_bytes: int
    ptx: str
    """Empty for the CPU."""


class Bundle(Mapping[str, Function]):
    """The functions of a compiled program, by name. Made by `load`."""

    def __init__(self, handle: native.Handle, device: str | None, target: str | None) -> None:
        runtime = native.runtime()
        info = native.read(runtime.attn_bundle_describe(handle.pointer))
        self.producer: str = info.producer
        self.source: str = info.source
        self.kernels: tuple[Kernel, ...] = tuple(
            Kernel(**vars(native.read(runtime.attn_bundle_kernel(handle.pointer, index))))
            for index in range(info.kernel_count)
        )
        functions = (Function(handle, i, device, target) for i in range(info.function_count))
        self._functions = {function.name: function for function in functions}

    def __getitem__(self, name: str) -> Function:
        if name not in self._functions:
            raise KeyError(f"the bundle has no function '{name}'; it has {', '.join(self)}")
        return self._functions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __len__(self) -> int:
        return len(self._functions)


def load(
    bundle: str | os.PathLike[str] | bytes,
    *,
    device: str | torch.device | None = None,
    target: str | None = None,
) -> Bundle:
    """Opens a bundle, given its path or its bytes.

    Each call runs where its tensors are, unless `device` names one: 'cpu',
    'cuda:N', or 'emulator', which runs GPU code on CPU tensors. `target`, such
    as 'sm_80', selects the code; by default it is the best for the device.
    """
    runtime = native.runtime()
    close = runtime.attn_bundle_close
    if isinstance(bundle, bytes):
        handle = native.Handle(runtime.attn_bundle_open_memory, close, bundle, len(bundle))
    else:
        handle = native.Handle(runtime.attn_bundle_open_file, close, os.fsencode(bundle))
    # To torch, plain 'cuda' is whichever GPU is current.
    if str(device) == "cuda" and torch.cuda.is_available():
        device = f"cuda:{torch.cuda.current_device()}"
    return Bundle(handle, None if device is None else str(device), target)
