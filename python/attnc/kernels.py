"""Where kernels come from: the bundles added, then the disk cache, then the compiler."""

import dataclasses
import functools
import logging
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any, TypedDict

import torch
from typing_extensions import Unpack

from attnc._runtime import native
from attnc._runtime.bundle import Bundle, load
from attnc._runtime.disk_cache import Entry, trim
from attnc._runtime.errors import (
    ArgumentError,
    BundleError,
    CompileError,
    DeviceError,
    NoKernelError,
)
from attnc._runtime.function import Function
from attnc._runtime.usage import record_program

__all__ = ["Settings", "add_bundle", "configure", "settings"]


@dataclasses.dataclass(frozen=True)
class Settings:
    """Holds for the whole process. Each field starts from the variable that it names."""

    strict: bool
    """Never compile; raise NoKernelError instead. ATTN_STRICT=1."""
    checked: bool
    """Raise for bad indices on a GPU too, which synchronises. ATTN_CHECKED=1."""
    bundles: tuple[str | os.PathLike[str], ...]
    """Searched first, in order. ATTN_BUNDLES, separated by colons."""
    record: str | os.PathLike[str] | None
    """A file that collects the programs that calls need, for `attn-compile`. ATTN_RECORD."""
    cache_dir: str | os.PathLike[str]
    """ATTN_CACHE_DIR; by default attnc in the user's cache directory."""
    cache_bytes: int
    """What the cache may hold before it drops the kernels used longest ago. ATTN_CACHE_BYTES."""
    smem_budget: int | None
    """The most shared memory that a kernel may take, in bytes. ATTN_SMEM_BUDGET."""
    target: str | None
    """What to compile for on a GPU, instead of its own target. ATTN_TARGET."""
    emulate: str | None
    """A GPU target whose code then runs CPU tensors, in the emulator. ATTN_EMULATE."""


class _Changes(TypedDict, total=False):
    strict: bool
    checked: bool
    bundles: tuple[str | os.PathLike[str], ...]
    record: str | os.PathLike[str] | None
    cache_dir: str | os.PathLike[str]
    cache_bytes: int
    smem_budget: int | None
    target: str | None
    emulate: str | None


def _read_environment() -> Settings:
    def get(name: str) -> str:
        return os.environ.get(name, "")

    def is_on(name: str) -> bool:
        return get(name).lower() not in ("", "0", "false", "no", "off")

    def get_bytes(name: str) -> int | None:
        if (text := get(name)) and not text.isdecimal():
            raise ArgumentError(f"{name}: expected a number of bytes, but got '{text}'")
        return int(text) if text else None

    cache_bytes = get_bytes("ATTN_CACHE_BYTES")
    return Settings(
        strict=is_on("ATTN_STRICT"),
        checked=is_on("ATTN_CHECKED"),
        bundles=tuple(filter(None, get("ATTN_BUNDLES").split(os.pathsep))),
        record=get("ATTN_RECORD") or None,
        cache_dir=get("ATTN_CACHE_DIR") or Path(get("XDG_CACHE_HOME") or "~/.cache", "attnc"),
        cache_bytes=2**30 if cache_bytes is None else cache_bytes,
        smem_budget=get_bytes("ATTN_SMEM_BUDGET"),
        target=get("ATTN_TARGET") or None,
        emulate=get("ATTN_EMULATE") or None,
    )


_settings = _read_environment()
_memos: list[dict[Any, Any]] = []
_lock = threading.RLock()
# A child lacks the thread that may have been compiling.
os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


def memo() -> dict[Any, Any]:
    """Internal: a dictionary that is emptied whenever the settings change."""
    _memos.append({})
    return _memos[-1]


_functions: dict[tuple[str, torch.device], Function] = memo()
_bundles: dict[tuple[str | os.PathLike[str], str], Bundle] = memo()


def settings() -> Settings:
    """The settings in force."""
    return _settings


def _apply(new: Settings) -> None:
    global _settings
    with _lock:
        _settings = new
        for remembered in _memos:
            remembered.clear()


def configure(**changes: Unpack[_Changes]) -> AbstractContextManager[object]:
    """Changes fields of `Settings` at once. In a `with` statement, only for its block."""
    undo, new = ExitStack(), dataclasses.replace(_settings, **changes)
    if isinstance(new.bundles, str | os.PathLike):
        raise TypeError("argument 'bundles': expected a tuple of paths, but got one path")
    if not isinstance(new.cache_bytes, int) or new.cache_bytes < 0:
        got = repr(new.cache_bytes)
        raise ArgumentError(f"argument 'cache_bytes': expected a number of bytes, but got {got}")
    undo.callback(_apply, _settings)
    _apply(new)
    return undo


def add_bundle(path: str | os.PathLike[str]) -> AbstractContextManager[object]:
    """Has calls look in a bundle of a model, or of a record. Returns what `configure` does."""
    load(path)  # A bad file is reported here, not at some later call.
    return configure(bundles=(*_settings.bundles, Path(path).absolute()))


@functools.cache
def _own_targets() -> dict[tuple[int, int], str]:
    """By compute capability."""
    names = native.binding().targets().split()
    return {divmod(int(name[3:].rstrip("a")), 10): name for name in names}


@functools.cache
def _gpu_target(device: torch.device) -> str:
    capability = torch.cuda.get_device_capability(device)
    if capability < (8, 0):
        raise DeviceError(f"{device} has compute capability {capability}; attnc needs (8, 0)")
    # A cubin also runs on later GPUs of its generation, and PTX on any later one.
    targets = _own_targets()
    return targets.get(capability) or targets.get((capability[0], 0), "sm_80")


def _smem_budget(device: torch.device) -> int | None:
    """None for all that the target has."""
    budget = _settings.smem_budget
    if device.type != "cuda" or torch.cuda.get_device_capability(device) in _own_targets():
        return budget
    properties: Any = torch.cuda.get_device_properties(device)
    limit: int = properties.shared_memory_per_block_optin
    return limit if budget is None else min(budget, limit)


def target_for(device: torch.device) -> str:
    """Internal: the target that tensors on `device` are compiled for."""
    if device.type == "cuda":
        return _settings.target or _gpu_target(device)
    if device.type != "cpu":
        raise ArgumentError(f"expected tensors on a CUDA device or the CPU, but got {device}")
    return _settings.emulate or "cpu"


def flags_for(device: torch.device) -> list[str]:
    """Internal: the compiler's flags for tensors on `device`, beside the target."""
    budget = _smem_budget(device)
    return [] if budget is None or target_for(device) == "cpu" else [f"--smem-budget={budget}"]


def provide(name: str, text: Callable[[], str], device: torch.device) -> Function:
    """Internal: the function `name` of the program `text()`, for tensors on `device`.

    Bundles are searched by name alone, so the name must tell the program from every other.
    """
    if (function := _functions.get((name, device))) is None:
        with _lock:
            function = _find(name, text, device)
            if (path := _settings.record) is not None:
                _record(path, name, text())
            _functions[name, device] = function
    return function


def _record(path: str | os.PathLike[str], name: str, text: str) -> None:
    try:
        record_program(path, name, text)
    except OSError as error:
        raise CompileError(f"cannot record {name} in {path}: {error}") from None


def _find(name: str, text: Callable[[], str], device: torch.device) -> Function:
    target = target_for(device)
    runner = "emulator" if device.type == "cpu" and _settings.emulate else str(device)
    reasons = []
    for path in _settings.bundles:
        if (path, runner) not in _bundles:
            _bundles[path, runner] = load(path, device=runner)
        if function := _bundles[path, runner].get(name):
            try:
                function.load(device)
                return function
            except NoKernelError as error:
                reasons.append(f"; in {path}, {error}")

    folder = Path(_settings.cache_dir).expanduser()
    entry = Entry(folder, text(), target, flags_for(device))
    if (bundle := entry.read()) is not None:
        try:
            return load(bundle, device=runner)[name]
        except BundleError as error:
            logging.getLogger("attnc").warning("attnc: dropping %s: %s", entry.path, error)
            entry.path.unlink(missing_ok=True)
    if _settings.strict:
        raise NoKernelError(
            f"strict mode is on, and neither a bundle nor the cache has {name} for {target}"
            + "".join(reasons)
        )
    try:
        bundle = entry.fill(name)
        trim(folder, _settings.cache_bytes)
    except OSError as error:
        raise CompileError(f"cannot cache {name}: {error}; set ATTN_CACHE_DIR") from None
    return load(bundle, device=runner)[name]
