"""A file that collects the programs of any number of runs, for `attn-compile`."""

import fcntl
import os
from pathlib import Path

from attnc._runtime.native import no_fork


def record_program(path: str | os.PathLike[str], name: str, text: str) -> None:
    """Appends the function `name`, unless the file has it."""
    # A child that was forked just now would keep the lock.
    with no_fork, Path(path).expanduser().open("a+b", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        old = file.read()
        if f"func.func @{name}(".encode() in old:
            return
        if old.strip() and b"func.func @" not in old:
            raise FileExistsError("it holds something else")
        new = f"\n{text}".encode()
        if file.write(new) != len(new):
            file.truncate(len(old))
            raise OSError("there is no room")
