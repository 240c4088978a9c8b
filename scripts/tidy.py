#!/usr/bin/env python3
"""Runs clang-tidy on the given files, or on all that build/ compiles.

A file that passed is skipped until it, a header that it read, its command, the checks or
clang-tidy itself changes. What passed is recorded in build/tidy-cache/.
"""

import functools
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
CACHE = BUILD / "tidy-cache"
FOLDERS = ("examples", "include", "lib", "python", "runtime", "test", "tools")
HEADERS = f"^{re.escape(str(ROOT))}/({'|'.join(FOLDERS)})/"
PLUGIN_SOURCE = ROOT / "scripts/TidyScope.cpp"
TIDY = ["clang-tidy-22", "--quiet", f"-p={BUILD}", f"--header-filter={HEADERS}"]


@functools.cache
def digest(path: str) -> str:
    try:
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    except FileNotFoundError:
        return ""


def read_dependencies(makefile: Path) -> list[str]:
    """The files that a rule in Make's syntax depends on."""
    _target, *words = re.findall(r"(?:\\.|[^\s\\])+", makefile.read_text())
    return [str(BUILD / re.sub(r"\\(.)", r"\1", word)) for word in words]


def build_plugin(version: str) -> Path:
    name = hashlib.sha256(PLUGIN_SOURCE.read_bytes() + version.encode()).hexdigest()
    plugin = CACHE / f"{name}.so"
    if not plugin.exists():
        headers = subprocess.check_output(["llvm-config-22", "--includedir"], text=True).strip()
        flags = ["-std=c++20", "-shared", "-fPIC", "-isystem", headers]
        subprocess.run(["clang++-22", *flags, PLUGIN_SOURCE, "-o", plugin], check=True)
    return plugin


def check(source: Path, command: list[str], settings: str) -> bool:
    record = CACHE / hashlib.sha256(f"{source}{command}{settings}".encode()).hexdigest()
    if record.exists() and all(
        digest(path) == known for path, known in json.loads(record.read_text()).items()
    ):
        return True

    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        makefile, fresh = Path(folder, "dependencies"), Path(folder, "record")
        started = Path(folder).stat().st_mtime
        result = subprocess.run(
            [*command, f"--extra-arg=-Wp,-MD,{makefile}", source], capture_output=True, text=True
        )
        if result.returncode != 0:
            print(result.stdout or result.stderr, flush=True)
            return False
        paths = read_dependencies(makefile)
        # A file that was edited meanwhile has not been checked as it is now.
        if all(Path(path).stat().st_mtime < started for path in paths):
            fresh.write_text(json.dumps({path: digest(path) for path in paths}))
            fresh.replace(record)
    return True


def main() -> int:
    commands = {
        Path(entry["file"]): entry["command"]
        for entry in json.loads((BUILD / "compile_commands.json").read_text())
    }
    sources = [Path(name).resolve() for name in sys.argv[1:]] or [
        source for source in commands if not source.is_relative_to(BUILD)
    ]
    if unknown := [str(source) for source in sources if source not in commands]:
        sys.exit(f"error: build/ does not compile {', '.join(unknown)}")

    CACHE.mkdir(exist_ok=True)
    version = subprocess.check_output([*TIDY, "--version"], text=True)
    command = [*TIDY, f"--load={build_plugin(version)}"]
    checks = digest(str(ROOT / ".clang-tidy"))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(lambda file: check(file, command, checks + commands[file]), sources))
    print(f"{sum(passed)} of {len(passed)} files pass clang-tidy")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
