"""Tells how attnc is set up here, looks after its cache of kernels, and tunes schedules."""

import argparse
import dataclasses
import sys
from pathlib import Path

import torch

import attnc
from attnc import kernels
from attnc._runtime import disk_cache
from attnc._runtime.compiler import compiler_path, find_ptxas
from attnc._tuning import command as tune


def _describe_cache(folder: Path) -> str:
    entries, size = disk_cache.measure(folder)
    limit = kernels.settings().cache_bytes
    return f"{folder}: {entries} programs, {size / 2**20:.1f} of {limit / 2**20:.0f} MiB"


def _describe_device(device: attnc.Device) -> str:
    if device.name == "emulator":
        return device.description
    try:
        target = kernels.target_for(torch.device(device.name))
    except (attnc.DeviceError, AssertionError) as error:  # torch may lack CUDA.
        return f"{device.description}; unusable: {error}"
    assembler = "" if target == "cpu" else f"; ptxas {find_ptxas(target)}"
    return f"{device.description}; target {target}{assembler}"


def _show_info(folder: Path) -> None:
    facts = {
        "attnc": f"{attnc.__version__} in {Path(attnc.__file__).parent}",
        "torch": torch.__version__,
        "attn-compile": compiler_path(),
        "ptxas": find_ptxas(),
        **{device.name: _describe_device(device) for device in attnc.devices()},
        "cache": _describe_cache(folder),
    }
    for name, value in dataclasses.asdict(kernels.settings()).items():
        if value and not name.startswith("cache_"):
            facts[name] = value
    for name, fact in facts.items():
        print(f"{name:<14}{fact}")


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m attnc", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="versions, tools, devices and settings")
    cache = commands.add_parser("cache", help="the cache's place and size")
    cache.add_argument("--clear", action="store_true", help="first delete its programs")
    job = "time schedules on a GPU, and write a tuning table"
    tune.add_options(commands.add_parser("tune", help=job, description=job))
    options = parser.parse_args(argv)

    folder = Path(kernels.settings().cache_dir).expanduser()
    try:
        if options.command == "info":
            _show_info(folder)
            return 0
        if options.command == "tune":
            return tune.run(options)
        if options.clear and folder.exists():
            disk_cache.trim(folder, 0)
        print(_describe_cache(folder))
    except (OSError, ValueError, attnc.Error) as error:
        parser.exit(1, f"error: {error}\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
