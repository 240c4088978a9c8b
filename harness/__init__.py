"""Programs, inputs and a float64 reference for attnc's own tests and benchmarks.

It is no part of the package: import it from the top of the checkout.

    program = Program(head_size=64, causal=True)
    problem = Problem(program, [(1, 17), (1, 300)])  # (query tokens, keys)
    Backend("emulator", "sm_80").check(problem)
"""

from harness.backend import Backend
from harness.compiler import CompileError, compile_bundle
from harness.problem import Problem
from harness.program import LEGACY, Partitions, Program
from harness.tolerance import Mismatch, check_output, check_partitions

__all__ = [
    "LEGACY",
    "Backend",
    "CompileError",
    "Mismatch",
    "Partitions",
    "Problem",
    "Program",
    "check_output",
    "check_partitions",
    "compile_bundle",
]
