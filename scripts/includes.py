"""Checks that C++ includes follow the order of the layers, and form no cycle."""

import graphlib
import os
import re
import sys
from collections import defaultdict
from pathlib import Path

TILING = "lib/Conversion/AttnToTile"
# A file includes only its own layer and those on earlier lines. The first match counts.
LAYERS = [
    ["runtime/"],
    ["lib/Support/"],
    [r"lib/Dialect/\w+/IR/"],
    ["lib/Analysis/"],
    ["lib/Scheduling/"],
    [r"lib/Dialect/\w+/Transforms/"],
    [f"{TILING}/Common/"],
    [f"{TILING}/Masks/", f"{TILING}/Prefixes/"],
    [f"{TILING}/Attention/", f"{TILING}/Cache/"],
    ["lib/Conversion/"],
    ["lib/Pipelines/"],
    ["lib/Target/"],
    ["lib/Model/"],
    ["tools/"],
]
SEARCHED = ["include", "runtime", "runtime/include", "runtime/bundle"]


def unit(path: Path) -> str:
    """A header and its source are one."""
    return os.path.normpath(path.with_suffix("")).replace("include/attn/", "lib/", 1)


def layer(name: str) -> tuple[int, str]:
    return next((n, p) for n, line in enumerate(LAYERS) for p in line if re.match(p, name))


errors, needs = [], defaultdict(set)
for folder in ("include/attn/*", "lib/*", "runtime", "tools"):
    for path in sorted(Path().glob(f"{folder}/**/*.[ch]*")):
        for name in re.findall(r'^#include "(.*)"', path.read_text(), re.MULTILINE):
            places = (Path(root, name) for root in (path.parent, *SEARCHED))
            if not (header := next(filter(Path.exists, places), None)):
                continue
            user, used = unit(path), unit(header)
            if layer(used) != layer(user) and layer(used)[0] >= layer(user)[0]:
                errors.append(f"{path}: its layer may not include {name}")
            if user != used and not user.startswith("runtime/emulator/"):
                needs[user].add(used)
try:
    graphlib.TopologicalSorter(needs).prepare()
except graphlib.CycleError as cycle:
    errors.append("a cycle: " + " includes ".join(reversed(cycle.args[1])))
sys.exit("\n".join(errors) or None)
