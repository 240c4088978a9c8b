"""attnc is a compiler, not a kernel template with parameters.

That random legal schedules are right, also without the optional passes, is test_properties.py.
"""

import re
import subprocess
from pathlib import Path

import pytest
import torch

from harness import Partitions, Program, compile_bundle
from harness.compiler import compiler_path
from harness.emulator import counting

ROOT = Path(__file__).resolve().parents[2]
LAST_PASS_THAT_KNOWS_ATTENTION = "attn-fold-scales"


def passes(target):
    command = [compiler_path(), "--list-passes", f"--target={target}"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


def ir_after(name, text, target):
    return compile_bundle(text, target, [f"--stop-after={name}"]).read_text()


@pytest.mark.parametrize(
    "emulator", [pytest.param("sm_80", marks=pytest.mark.slow), "sm_90a"], indirect=True
)
@pytest.mark.parametrize(
    "program",
    [
        Program(),
        pytest.param(Program(partitions=Partitions(64, "max_sum")), marks=pytest.mark.slow),
        Program("prefill", causal=True, window=True, score="softcap"),
    ],
    ids=str,
)
def test_the_ir_after_any_pass_compiles_to_the_same_results(emulator, program):
    queries = 1 if program.op == "decode" else 37
    window = (100, 0) if program.window else (-1, -1)
    problem = emulator.problem(program, [(queries, 17), (queries, 300)], window=window)
    flags = ["--ptxas=none"]
    emulator.check(problem, flags)
    want = {name: problem.arguments[name].clone() for name in problem.outputs}

    for name in passes(emulator.target):
        text = ir_after(name, program.text(), emulator.target)
        function = emulator.load(text, [*flags, f"--start-after={name}"])["attention"]
        problem.clear_outputs()
        emulator.call(function, problem.arguments)
        got = {output: problem.arguments[output] for output in want}
        torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True, msg=f"after {name}")


def late_sources():
    """The late passes' files, and the helpers that lie beside them."""
    classes = {
        name: cls.upper()
        for table in ROOT.glob("include/**/Passes.td")
        for cls, name in re.findall(r'def (\w+)\s*:\s*Pass<"([\w-]+)"', table.read_text())
    }
    homes = {
        cls: source
        for source in ROOT.glob("lib/**/*.cpp")
        for cls in re.findall(r"#define GEN_PASS_DEF_(\w+)", source.read_text())
    }
    early, late = set(), set()
    for target in ("cpu", "sm_80", "sm_90a"):
        names = passes(target)
        boundary = names.index(LAST_PASS_THAT_KNOWS_ATTENTION) + 1
        early |= {homes[classes[name]] for name in names[:boundary]}
        # A name that no table defines stands for upstream passes.
        late |= {homes[classes[name]] for name in names[boundary:] if name in classes}
    beside = {file for source in late for file in source.parent.iterdir() if file.is_file()}
    return sorted(beside - early)


def test_late_passes_know_nothing_of_causal_decode_or_mla():
    sources = late_sources()
    assert {"Pipeline.cpp", "AllocateSmem.cpp", "TileToCPU.cpp"} <= {file.name for file in sources}
    # A function named just `decode` is the inverse of an `encode`.
    concepts = re.compile(
        r"(?!\bdecode\()(?i:causal|decode|prefill)|MLA|\b[Mm]la"
        r"|AttentionOp|(PagedKV|RaggedKV|Partial|Merge)Op"
    )
    mentions = [
        f"{source.relative_to(ROOT)}: {line.strip()}"
        for source in sources
        for line in source.read_text().splitlines()
        if concepts.search(line)
    ]
    assert mentions == []


@pytest.mark.parametrize("op", ["decode", "prefill"])
def test_late_passes_are_not_told_of_causal_or_decode(op):
    text = ir_after(LAST_PASS_THAT_KNOWS_ATTENTION, Program(op, causal=True).text(), "sm_90a")
    assert "attn_tile.dot" in text
    # Symbols are named for the profiler's sake.
    text = re.sub(r"@\w+", "", text)
    assert not re.findall(r"causal|decode|prefill|attn\.(?:\w+_kv|partial|merge)", text)


def test_a_matrix_product_becomes_pipelined_tensor_core_code(emulator):
    random = torch.Generator().manual_seed(0)
    a, b = (torch.randn(size, generator=random).bfloat16() for size in [(150, 256), (256, 128)])
    c = torch.full((150, 128), torch.nan)
    bundle = emulator.load((ROOT / "examples" / "matmul.mlir").read_text())
    with counting() as counters:
        bundle["matmul"](a, b, c)

    torch.testing.assert_close(c.double(), a.double() @ b.double(), rtol=1e-5, atol=1e-4)
    opcodes = {line.opcode for line in counters.lines.values() if line.executions}
    assert any(re.match("(wg)?mma", opcode) for opcode in opcodes)
    assert not any(opcode.startswith("fma") for opcode in opcodes)
    # Products go on while later copies are in flight.
    (kernel,) = bundle.kernels
    assert re.search(r"cp\.async\.wait_group\s+[1-9]", kernel.ptx)
