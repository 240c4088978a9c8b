"""The first schedule that the compiler tries for a benchmarked shape is one that ptxas likes."""

import subprocess

from cases import programs

import attnc
from bench.workloads import load_suite
from harness import Program
from harness.compiler import compiler_path

WORKLOADS = load_suite("table")


def compile_aloud(program, folder):
    """The kernels, and the compiler's remarks and warnings."""
    bundle = folder / "bundle.attn"
    command = [compiler_path(), "-", "--target=sm_90a", "-o", bundle]
    result = subprocess.run(command, input=program.text(), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return attnc.load(bundle).kernels, result.stderr


@programs(*dict.fromkeys(workload.program() for workload in WORKLOADS))
def test_default_schedule_neither_spills_nor_serializes(program, tmp_path):
    kernels, diagnostics = compile_aloud(program, tmp_path)
    assert all(kernel.registers for kernel in kernels), "ptxas did not run"
    assert not any(kernel.spill_bytes for kernel in kernels)
    assert "another schedule" not in diagnostics
    assert "warning" not in diagnostics
    assert "has no effect" not in diagnostics


def test_a_spill_is_reported(tmp_path):
    program = Program("prefill", head_size=256, schedule="tile = [32, 16]")
    kernels, diagnostics = compile_aloud(program, tmp_path)
    assert any(kernel.spill_bytes for kernel in kernels)
    assert "warning" in diagnostics
