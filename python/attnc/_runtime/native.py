"""The runtime's libraries. The declarations mirror attn/runtime.h."""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from attnc._runtime.errors import ArgumentError, BundleError, DeviceError, Error, NoKernelError

MEMORY_CUDA = 2
DEVICE_ERROR = 5

no_fork = threading.RLock()
"""Held for the short steps that a forked child must not inherit half done. A fork waits for it."""
os.register_at_fork(
    before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=no_fork.release
)


def _info(*fields: tuple[Any, str]) -> Any:
    """The type of a pointer to a structure, given the type and the names of each run of fields."""
    members = [(name, kind) for kind, names in fields for name in names.split()]
    return POINTER(type("Info", (ctypes.Structure,), {"_fields_": members}))


_BUNDLE = _info((c_char_p, "producer source"), (c_size_t, "function_count kernel_count"))
_FUNCTION = _info((c_char_p, "name"), (c_size_t, "argument_count"))
_ARGUMENT = _info(
    (c_char_p, "name"),
    (ctypes.c_uint8, "code bits"),
    (ctypes.c_uint16, "lanes"),
    (c_int32, "is_tensor is_written rank"),
    (POINTER(c_int64), "shape strides"),
)
_KERNEL = _info(
    (c_char_p, "name target schedule ptx"),
    (c_size_t, "_binary_bytes"),
    (c_uint32, "threads smem_bytes registers spill_bytes"),
)
_DEVICE = _info((c_char_p, "name description"), (c_int32, "memory_type memory_index processors"))

# Each function's result type, then its parameter types.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "attn_last_error": (c_char_p,),
    "attn_bundle_open_file": (c_int, c_char_p, POINTER(c_void_p)),
    "attn_bundle_open_memory": (c_int, c_char_p, c_size_t, POINTER(c_void_p)),
    "attn_bundle_close": (None, c_void_p),
    "attn_bundle_describe": (_BUNDLE, c_void_p),
    "attn_bundle_function": (_FUNCTION, c_void_p, c_size_t),
    "attn_bundle_argument": (_ARGUMENT, c_void_p, c_size_t, c_size_t),
    "attn_bundle_kernel": (_KERNEL, c_void_p, c_size_t),
    "attn_device_at": (_DEVICE, c_size_t),
    "attn_function_load": (c_int, c_void_p, c_char_p, c_char_p, c_char_p, POINTER(c_void_p)),
    "attn_function_release": (None, c_void_p),
    "attn_function_device": (_DEVICE, c_void_p),
}

_EXCEPTIONS = {1: ArgumentError, 2: BundleError, 4: NoKernelError, DEVICE_ERROR: DeviceError}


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


def _may_keep_on_side_stream() -> bool:
    """torch.compile warms a CUDA graph up on a side stream, where nothing is captured yet.

    But what is allocated there comes from the graph's pool, in which only outputs may stay alive.
    """
    return "torch._inductor.cudagraph_trees" not in sys.modules


@functools.cache
def binding() -> Any:
    """The functions of Binding.cpp."""
    with no_fork:
        # Its import starts CUDA, after which a process cannot fork workers that use it.
        import tvm_ffi

        tvm_ffi.register_global_func(
            "attnc.may_keep_on_side_stream", _may_keep_on_side_stream, override=True
        )
        return tvm_ffi.load_module(_find_library("libattn_python.so"))


def fingerprint(values: Sequence[object]) -> int:
    """Hashes all but the contents of tensors. Gives 0 if a value is of an unknown kind."""
    try:
        return int(binding().fingerprint(*values))
    except (BufferError, OverflowError, RuntimeError, TypeError, ValueError):
        return 0


def read(pointer: Any) -> SimpleNamespace:
    """The fields of a structure, with its strings decoded. Those named with a _ are left out."""
    names = [name for name, _ in pointer.contents._fields_ if not name.startswith("_")]
    return SimpleNamespace(**{name: _decode(getattr(pointer.contents, name)) for name in names})


def _decode(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def last_error(status: int) -> Error:
    """The exception for the call that just failed on this thread."""
    return _EXCEPTIONS.get(status, Error)(_decode(runtime().attn_last_error()))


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
