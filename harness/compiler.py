"""Compiles through a cache of the tests' own."""

import os
from collections.abc import Sequence
from pathlib import Path

from attnc._runtime.compiler import compiler_path
from attnc._runtime.disk_cache import Entry
from attnc._runtime.errors import CompileError
from attnc._runtime.native import build_directory

__all__ = ["CompileError", "cache_directory", "compile_bundle", "compiler_path"]


def cache_directory() -> Path:
    return Path(os.environ.get("ATTN_BUNDLE_CACHE") or build_directory() / "bundle-cache")


def compile_bundle(text: str, target: str, flags: Sequence[str] = ()) -> Path:
    """The path of the bundle for program `text`; its source lies beside it."""
    entry = Entry(cache_directory(), text, target, flags)
    if entry.read() is None:
        entry.fill(entry.path.with_suffix(".mlir").name)
    return entry.path
