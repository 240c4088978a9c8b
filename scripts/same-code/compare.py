"""Compiles two builds' programs and names what differs. scripts/same-code.sh runs it."""

import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
RESULTS = Path(os.environ["ATTN_RESULTS"])
TARGETS = ("sm_90a", "sm_80", "cpu")
HEADER_BYTES = 32
LEAVES = ("Constant", "Scalar", "Address", "Size", "Stride", "Workspace", "Processors", "Alarm")

Facts = dict[str, Any]
"""What must stay the same about a bundle, by the words that a difference is reported in."""


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def keep_code(kernel: Any) -> str:
    """Saves a kernel's code for a disassembler, with its PTX beside it, and returns the path."""
    code = bytes(kernel["binary"])
    path = RESULTS / "code" / f"{digest(code)}.elf"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(code)
    if ptx := kernel.get("ptx"):
        path.with_suffix(".ptx").write_text(ptx)
    return str(path.relative_to(RESULTS))


def describe_function(function: Any, kernels: Any) -> Facts:
    (variant,) = function["variants"]
    # A value stands for its whole expression, so the order of the host's steps does not count.
    values: list[str] = []
    for value in variant["values"]:
        opcode, operands = value["opcode"], [value[name] for name in "abc"]
        if opcode not in LEAVES:
            operands = [values[at] for at in operands[: 3 if opcode == "Select" else 2]]
        values.append(digest(opcode, operands))

    def spell(tables: list[Any], *fields: str) -> str:
        def expand(at: Any) -> object:
            return [values[each] for each in at] if isinstance(at, list) else values[at]

        return digest([table | {f: expand(table.get(f, [])) for f in fields} for table in tables])

    facts = {
        "arguments": digest(function["arguments"]),
        "requirements": spell(variant.get("requirements", []), "value", "details"),
        "workspace": values[variant["workspace_bytes"]],
    }
    for number, launch in enumerate(variant["launches"]):
        kernel = kernels[launch["kernel"]]
        own = {name: value for name, value in kernel.items() if name not in ("ptx", "binary")} | {
            "machine code": keep_code(kernel),
            "blocks": values[launch["blocks"]],
            "parameters": spell(launch.get("parameters", []), "value"),
            "tensor maps": spell(launch.get("tensor_maps", []), "address", "sizes", "strides"),
        }
        facts |= {f"launch {number}, {name}": value for name, value in own.items()}
    return facts


def read_bundle(path: Path) -> Any:
    path.write_bytes(path.read_bytes()[HEADER_BYTES:])
    schema = HERE.parents[1] / "runtime/bundle/bundle.fbs"
    flags = ["--json", "--raw-binary", "--strict-json", "--defaults-json", "-o", str(path.parent)]
    subprocess.run(["flatc", *flags, schema, "--", path], check=True)
    return json.loads(path.with_suffix(".json").read_text())


class Build:
    def __init__(self, folder: str, programs: str) -> None:
        self.compiler = Path(folder, "bin", "attn-compile")
        self.programs: dict[str, str] = json.loads(Path(programs).read_text())
        ptxas = subprocess.check_output([os.environ["ATTN_PTXAS"], "--version"])
        tools = self.compiler.read_bytes() + ptxas + Path(__file__).read_bytes()
        self.results = RESULTS / "facts" / hashlib.sha256(tools).hexdigest()[:16]
        self.results.mkdir(parents=True, exist_ok=True)

    def describe(self, program: str, target: str) -> dict[str, Facts]:
        """The facts of each function."""
        if (text := self.programs.get(program)) is None:
            return {}
        known = self.results / f"{digest(text, target)}.json"
        if not known.exists():
            with tempfile.TemporaryDirectory(dir=RESULTS) as scratch:
                source, path = Path(scratch, "program.mlir"), Path(scratch, "bundle.attn")
                source.write_text(text)
                flags = [f"--target={target}", f"--ptxas={HERE / 'ptxas'}", "-o", str(path)]
                result = subprocess.run([self.compiler, source, *flags], capture_output=True)
                if result.returncode:
                    sys.exit(f"{self.compiler}: {target}/{program}:\n{result.stderr.decode()}")
                bundle = read_bundle(path)
                kernels, functions = bundle["kernels"], bundle["functions"]
                facts = {each["name"]: describe_function(each, kernels) for each in functions}
                path.write_text(json.dumps(facts))
                path.replace(known)
        return dict(json.loads(known.read_text()))


def find_differences(old: dict[str, Facts], new: dict[str, Facts]) -> list[str]:
    if list(old) != list(new):
        return [f"functions: {list(old)} -> {list(new)}"]
    return [
        f"@{function}, {fact}: {old[function].get(fact)} -> {new[function].get(fact)}"
        for function in old
        for fact in old[function] | new[function]
        if old[function].get(fact) != new[function].get(fact)
    ]


def main(old: Build, new: Build, pattern: str) -> int:
    # Rows that differ only in their lengths have one program, which is reported once.
    chosen: dict[object, tuple[str, str]] = {}
    for target in TARGETS:
        for name in old.programs | new.programs:
            if re.search(pattern, f"{target}/{name}"):
                texts = old.programs.get(name), new.programs.get(name)
                chosen.setdefault((target, texts), (target, name))
    if not chosen:
        sys.exit(f"no program matches '{pattern}'")
    changed = 0
    for target, name in chosen.values():
        if lines := find_differences(old.describe(name, target), new.describe(name, target)):
            changed += 1
            print(f"{target}/{name}", *lines, sep="\n  ", flush=True)
    print(f"{changed} of {len(chosen)} programs differ. Their code is in {RESULTS}.")
    return 1 if changed else 0


if __name__ == "__main__":
    sys.exit(main(Build(*sys.argv[1:3]), Build(*sys.argv[3:5]), sys.argv[5]))
