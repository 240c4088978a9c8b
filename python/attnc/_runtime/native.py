"""The runtime's libraries. The declarations mirror attn/runtime.h."""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

from attnc._runtime.errors import ArgumentError, BundleError, DeviceError, Error, NoKernelError

MEMORY_CUDA = 2

no_fork = threading.RLock()
"""Held for the short steps that a forked child must not inherit half done. A fork waits for it."""
os.register_at_fork(
    before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=no_fork.release
)


class BundleInfo(ctypes.Structure):
    _fields_ = (
        ("producer", c_char_p),
        ("source", c_char_p),
        ("function_count", c_size_t),
        ("kernel_count", c_size_t),
    )


class FunctionInfo(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("argument_count", c_size_t))


class ArgumentInfo(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("is_tensor", c_int32),
        ("is_written", c_int32),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
    )


class KernelInfo(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("target", c_char_p),
        ("schedule", c_char_p),
        ("ptx", c_char_p),
        ("binary_bytes", c_size_t),
        ("threads", c_uint32),
        ("smem_bytes", c_uint32),
        ("registers", c_uint32),
        ("spill_bytes", c_uint32),
    )


class DeviceInfo(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("description", c_char_p),
        ("memory_type", c_int32),
        ("memory_index", c_int32),
        ("processors", c_int32),
    )


# Each function's result type, then its parameter types.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "attn_last_error": (c_char_p,),
    "attn_bundle_open_file": (c_int, c_char_p, POINTER(c_void_p)),
    "attn_bundle_open_memory": (c_int, c_char_p, c_size_t, POINTER(c_void_p)),
    "attn_bundle_close": (None, c_void_p),
    "attn_bundle_describe": (POINTER(BundleInfo), c_void_p),
    "attn_bundle_function": (POINTER(FunctionInfo), c_void_p, c_size_t),
    "attn_bundle_argument": (POINTER(ArgumentInfo), c_void_p, c_size_t, c_size_t),
    "attn_bundle_kernel": (POINTER(KernelInfo), c_void_p, c_size_t),
    "attn_device_at": (POINTER(DeviceInfo), c_size_t),
    "attn_function_load": (c_int, c_void_p, c_char_p, c_char_p, c_char_p, POINTER(c_void_p)),
    "attn_function_release": (None, c_void_p),
    "attn_function_device": (POINTER(DeviceInfo), c_void_p),
}

_EXCEPTIONS = {1: ArgumentError, 2: BundleError, 4: NoKernelError, 5: DeviceError}


def build_directory() -> Path:
    """Where CMake put `bin` and `lib`: inside an installed package, or in a checkout's build."""
    if chosen := os.environ.get("ATTN_BUILD_DIR"):
        return Path(chosen)
    package = Path(__file__).resolve().parents[1]
    return package if (package / "lib").is_dir() else package.parents[1] / "build"


def _find_library(name: str) -> str:
    path = build_directory() / "lib" / name
    if not path.exists():
        raise Error(
            f"{path} does not exist: build attnc with apache-tvm-ffi installed, "
            "or set ATTN_BUILD_DIR to such a build"
        )
    return str(path.resolve())


@functools.cache
def runtime() -> ctypes.CDLL:
    library = ctypes.CDLL(_find_library("libattn_runtime.so"))
    for name, (result, *parameters) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, parameters
    return library


class Binding(NamedTuple):
    """The functions of Binding.cpp."""

    workspace_bytes: Callable[..., int]
    run: Callable[..., int]
    fingerprint: Callable[..., int]
    record: Callable[..., Callable[..., int]]


def _may_keep_on_side_stream() -> bool:
    """torch.compile warms a CUDA graph up on a side stream, where nothing is captured yet.

    But what is allocated there comes from the graph's pool, in which only outputs may stay alive.
    """
    return "torch._inductor.cudagraph_trees" not in sys.modules


@functools.cache
def binding() -> Binding:
    with no_fork:
        # Its import starts CUDA, after which a process cannot fork workers that use it.
        import tvm_ffi

        tvm_ffi.register_global_func(
            "attnc.may_keep_on_side_stream", _may_keep_on_side_stream, override=True
        )
        module = tvm_ffi.load_module(_find_library("libattn_python.so"))
        return Binding(*(module[name] for name in Binding._fields))


def fingerprint(values: Sequence[object]) -> int:
    """Hashes all but the contents of tensors. Gives 0 if a value is of an unknown kind."""
    try:
        return binding().fingerprint(*values)
    except (BufferError, OverflowError, RuntimeError, TypeError, ValueError):
        return 0


def text(value: bytes) -> str:
    return value.decode(errors="replace")


def last_error(status: int) -> Error:
    """The exception for the call that just failed on this thread."""
    return _EXCEPTIONS.get(status, Error)(text(runtime().attn_last_error()))


class Handle:
    """Owns what `create(*arguments, &pointer)` makes."""

    def __init__(
        self, create: Callable[..., int], destroy: Callable[[c_void_p], None], *arguments: object
    ) -> None:
        self.pointer = c_void_p()
        self._destroy = destroy
        with no_fork:
            status = create(*arguments, ctypes.byref(self.pointer))
        if status:
            raise last_error(status)

    def __del__(self) -> None:
        self._destroy(self.pointer)
