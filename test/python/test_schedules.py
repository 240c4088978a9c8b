"""The first schedule that the compiler tries for a benchmarked shape is one that ptxas likes."""

from cases import programs

import attnc
from attnc.testing import Program, compile_bundle
from attnc.testing.compiler import diagnostics
from bench.workloads import load_suite

WORKLOADS = [w for w in load_suite("table") if not w.features]


@programs(*dict.fromkeys(workload.program() for workload in WORKLOADS))
def test_default_schedule_neither_spills_nor_serializes(program):
    bundle = compile_bundle(program.text(), "sm_90a")
    kernels = attnc.load(bundle).kernels
    assert all(kernel.registers for kernel in kernels), "ptxas did not run"
    assert not any(kernel.spill_bytes for kernel in kernels)
    assert "another schedule" not in diagnostics(bundle)
    assert "warning" not in diagnostics(bundle)


def test_a_spill_is_reported():
    program = Program("prefill", head_size=256, schedule="tile = [32, 16]")
    bundle = compile_bundle(program.text(), "sm_80")
    assert any(kernel.spill_bytes for kernel in attnc.load(bundle).kernels)
    assert "warning" in diagnostics(bundle)
