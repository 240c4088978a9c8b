"""Runs attn-compile, through a disk cache that any number of processes may share."""

import fcntl
import functools
import hashlib
import logging
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from attnc._errors import CompileError
from attnc._native import build_directory

logger = logging.getLogger("attnc")


def compiler_path() -> Path:
    return Path(os.environ.get("ATTN_COMPILE") or build_directory() / "bin" / "attn-compile")


def find_ptxas() -> str:
    """The assembler's path, or 'none'."""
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
    return shutil.which("ptxas", path=os.pathsep.join(folders)) or "none"


@functools.cache
def _hash_file(path: Path, changed: int) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _digest(tool: str) -> str:
    path = Path(tool)
    return _hash_file(path, path.stat().st_ctime_ns) if path.is_file() else "absent"


def _explain(result: subprocess.CompletedProcess[str]) -> str:
    """The diagnostics, less the remarks that come before the first error."""
    first = result.stderr.rfind("\n", 0, max(0, result.stderr.find("error:"))) + 1
    return result.stderr[first:].rstrip() or f"attn-compile ended with status {result.returncode}"


class Entry:
    """Where the cache keeps one program's bundle, whether or not it is there yet."""

    def __init__(self, folder: Path, text: str, target: str, flags: Sequence[str] = ()) -> None:
        ptxas = "none" if target == "cpu" else find_ptxas()
        compiler = str(compiler_path())
        key = repr((_digest(compiler), _digest(ptxas), text, target, *flags))
        self.path = folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.attn"
        self._text, self._target = text, target
        self._command = [compiler, f"--target={target}", f"--ptxas={ptxas}", *flags]

    def fill(self, name: str) -> None:
        """Compiles, unless another process does so first."""
        self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        source = self.path.with_suffix(".mlir").absolute()
        with source.open("a") as file:
            # The lock dies with its process, and only saves work: attn-compile
            # keeps a bundle whole by renaming it into place.
            fcntl.flock(file, fcntl.LOCK_EX)
            if self.path.exists():
                return
            source.write_text(self._text)
            start = time.monotonic()
            # The compiler inherits the lock, so its source stays put even if it is orphaned.
            self._run(name, [*self._command, str(source), "-o", str(self.path)], file.fileno())
        seconds = time.monotonic() - start
        logger.warning("attnc: compiled %s for %s in %.1f s", name, self._target, seconds)

    def _run(self, name: str, command: list[str], lock: int) -> None:
        try:
            result = subprocess.run(
                command, capture_output=True, text=True, errors="replace", pass_fds=[lock]
            )
        except OSError as error:
            raise CompileError(f"cannot compile {name}: {error}") from None
        if result.returncode:
            raise CompileError(f"cannot compile {name} for {self._target}:\n{_explain(result)}")
