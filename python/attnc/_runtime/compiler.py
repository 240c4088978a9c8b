"""Finds attn-compile and ptxas, and runs them."""

import functools
import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from attnc._runtime.errors import CompileError
from attnc._runtime.native import build_directory, no_fork

_OLDEST_PTXAS = (12, 4)
"""The release of CUDA that brought PTX 8.1."""


def compiler_path() -> Path:
    return Path(os.environ.get("ATTN_COMPILE") or build_directory() / "bin" / "attn-compile")


def _run(command: Sequence[str], inherited: Sequence[int] = ()) -> subprocess.CompletedProcess[str]:
    # A child that was forked just now would hold the pipes open, and this would wait for it.
    with no_fork:
        process = subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
            pass_fds=inherited,
        )
    with process:
        try:
            output, errors = process.communicate()
        finally:
            process.kill()
    return subprocess.CompletedProcess(command, process.returncode, output, errors)


@functools.cache
def _is_usable(ptxas: str, target: str, changed: int) -> bool:
    try:
        # It gives no version for a GPU that it does not know.
        release = re.search(
            r"release (\d+)\.(\d+)", _run([ptxas, "--version", "-arch", target]).stdout
        )
    except OSError:
        return False
    return release is not None and tuple(map(int, release.groups())) >= _OLDEST_PTXAS


def find_ptxas(target: str = "sm_80") -> str:
    """The assembler that was chosen, or else the first that knows `target`, or else 'none'."""
    if chosen := os.environ.get("ATTN_PTXAS"):
        return chosen
    toolkits = filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH")))
    # The last comes with torch.
    wheels = ("nvidia/cu13/bin", "triton/backends/nvidia/bin")
    folders = [
        *(f"{toolkit}/bin" for toolkit in toolkits),
        *os.get_exec_path(),
        "/usr/local/cuda/bin",
        *(f"{packages}/{wheel}" for wheel in wheels for packages in sys.path if packages),
    ]
    found = filter(None, (shutil.which("ptxas", path=folder) for folder in folders))
    return next((path for path in found if _is_usable(path, target, _changed(path))), "none")


def _changed(path: str) -> int:
    return Path(path).stat().st_ctime_ns


@functools.cache
def _hash_file(path: str, changed: int) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def _digest(tool: str) -> str:
    path = None if tool == "none" else shutil.which(tool)
    return _hash_file(path, _changed(path)) if path else "absent"


def _explain(result: subprocess.CompletedProcess[str]) -> str:
    """The diagnostics, less the remarks that come before the first error."""
    first = result.stderr.rfind("\n", 0, max(0, result.stderr.find("error:"))) + 1
    return result.stderr[first:].rstrip() or f"attn-compile ended with status {result.returncode}"


class Compiler:
    """attn-compile, for one target and with given flags."""

    def __init__(self, target: str, flags: Sequence[str]) -> None:
        tool, ptxas = str(compiler_path()), "none" if target == "cpu" else find_ptxas(target)
        self.target = target
        self.digests = (_digest(tool), _digest(ptxas))
        self._command = [tool, f"--target={target}", f"--ptxas={ptxas}", *flags]

    def run(self, name: str, source: Path, bundle: Path, *locks: int) -> str:
        """Returns its remarks. It inherits `locks`, so its source stays put if it is orphaned."""
        try:
            result = _run([*self._command, str(source), "-o", str(bundle)], locks)
        except OSError as error:
            raise CompileError(f"cannot compile {name}: {error}") from None
        if result.returncode:
            raise CompileError(f"cannot compile {name} for {self.target}:\n{_explain(result)}")
        return result.stderr
