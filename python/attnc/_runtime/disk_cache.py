"""A folder of compiled programs, which any number of processes may share.

An entry is KEY.mlir, KEY.attn, and whatever a killed compiler left of the latter. Whoever writes or
deletes these holds a lock on the first. Reading needs none: a bundle is renamed into place.
"""

import fcntl
import hashlib
import logging
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from attnc._runtime.compiler import Compiler
from attnc._runtime.native import no_fork

logger = logging.getLogger("attnc")

_FILE_NAME = re.compile(r"([0-9a-f]{32})\.(mlir|attn|attn\.tmp\d+)")

_locks: set[int] = set()
"""The descriptors that hold a lock, or wait for one."""


def _close_locks() -> None:
    """A child's copy of a descriptor would keep the lock for as long as the child lives."""
    while _locks:
        os.close(_locks.pop())


os.register_at_fork(after_in_child=_close_locks)


@contextmanager
def _locked(source: Path, *, create: bool) -> Iterator[int]:
    """Waits for the lock only if it may `create` the file. The lock dies with its process."""
    while True:
        with no_fork:
            lock = os.open(source, os.O_WRONLY | (os.O_CREAT if create else 0), 0o666)
            _locks.add(lock)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | (0 if create else fcntl.LOCK_NB))
            # The last holder may have deleted the file.
            if source.exists() and os.path.samestat(os.fstat(lock), source.stat()):
                yield lock
                return
        finally:
            with no_fork:
                _locks.remove(lock)
                os.close(lock)


class Entry:
    """Where the cache keeps one program's bundle, whether or not it is there yet."""

    def __init__(self, folder: Path, text: str, target: str, flags: Sequence[str] = ()) -> None:
        self._text, self._compiler = text, Compiler(target, flags)
        key = repr((*self._compiler.digests, text, target, *flags))
        self.path = folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.attn"

    def read(self) -> bytes | None:
        """The bundle, if it is there; it then counts as used."""
        # The cache may be read-only.
        with suppress(OSError):
            os.utime(self.path)
        with suppress(OSError):
            return self.path.read_bytes()
        return None

    def fill(self, name: str) -> bytes:
        """Compiles the bundle, unless another process does so first."""
        self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        source = self.path.with_suffix(".mlir").absolute()
        with _locked(source, create=True) as lock:
            if not self.path.exists():
                source.write_text(self._text)
                start = time.monotonic()
                self._compiler.run(name, source, self.path, lock)
                target, seconds = self._compiler.target, time.monotonic() - start
                logger.warning("attnc: compiled %s for %s in %.1f s", name, target, seconds)
            return self.path.read_bytes()


def _list_entries(folder: Path) -> list[tuple[int, int, Path, list[Path]]]:
    """When each was last used, its bytes, its source and its other files."""
    found: defaultdict[Path, dict[Path, os.stat_result]] = defaultdict(dict)
    with os.scandir(folder) as files:
        for file in files:
            if (match := _FILE_NAME.fullmatch(file.name)) and file.is_file(follow_symlinks=False):
                with suppress(FileNotFoundError):
                    found[folder / f"{match[1]}.mlir"][folder / file.name] = file.stat()
    return [
        (
            max(status.st_mtime_ns for status in parts.values()),
            sum(status.st_size for status in parts.values()),
            source,
            [path for path in parts if path != source],
        )
        for source, parts in found.items()
        if source in parts
    ]


def measure(folder: Path) -> tuple[int, int]:
    """The number of entries, and their bytes."""
    entries = _list_entries(folder) if folder.exists() else []
    return len(entries), sum(size for _, size, _, _ in entries)


def trim(folder: Path, most_bytes: int) -> None:
    """Deletes the entries that were used longest ago, until the rest fit."""
    entries = sorted(_list_entries(folder))
    excess = sum(size for _, size, _, _ in entries) - most_bytes
    for _, size, source, others in entries:
        if excess <= 0:
            return
        # An entry that cannot be locked is being compiled, or another process is deleting it.
        with suppress(OSError), _locked(source, create=False):
            # Other tools name their files by hashes too.
            if re.search(rb"^ +(%\w+ = )?attn\.", source.read_bytes(), re.MULTILINE):
                for path in (*others, source.with_suffix(".attn"), source):
                    path.unlink(missing_ok=True)
        excess -= size
