"""Runs attn-compile, through a cache that any number of processes may share."""

import fcntl
import functools
import hashlib
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from attnc._native import build_directory


class CompileError(RuntimeError):
    """Holds the compiler's diagnostics."""


def compiler_path() -> Path:
    return Path(os.environ.get("ATTN_COMPILE") or build_directory() / "bin" / "attn-compile")


@functools.cache
def _toolchain_digest() -> str:
    code = hashlib.sha256(compiler_path().read_bytes()).hexdigest()
    return f"{code} {shutil.which('ptxas')}"


def compile_bundle(text: str, target: str, flags: Sequence[str] = ()) -> Path:
    """The path of the bundle for program `text`; its source lies beside it."""
    key = hashlib.sha256(repr((_toolchain_digest(), text, target, *flags)).encode()).hexdigest()
    cache = Path(os.environ.get("ATTN_BUNDLE_CACHE") or build_directory() / "bundle-cache")
    bundle = cache / f"{key[:32]}.attn"
    if bundle.exists():
        return bundle

    cache.mkdir(parents=True, exist_ok=True)
    source, unfinished = bundle.with_suffix(".mlir"), bundle.with_suffix(f".{os.getpid()}.tmp")
    with source.open("a") as file:
        # The lock only saves work; the rename is what keeps a bundle whole.
        fcntl.flock(file, fcntl.LOCK_EX)
        if bundle.exists():
            return bundle
        source.write_text(text)
        command = [str(compiler_path()), str(source), f"--target={target}", *flags]
        result = subprocess.run([*command, "-o", unfinished], capture_output=True, text=True)
        if result.returncode:
            # Leave out the remarks that come before the first error.
            first = result.stderr.rfind("\n", 0, max(0, result.stderr.find("error:"))) + 1
            outcome = f"{' '.join(command)} gave {result.returncode}"
            raise CompileError(result.stderr[first:] + outcome)
        bundle.with_suffix(".log").write_text(result.stderr)
        unfinished.replace(bundle)
    return bundle


def diagnostics(bundle: Path) -> str:
    """The remarks and warnings from compiling a result of `compile_bundle`."""
    return bundle.with_suffix(".log").read_text()
