"""Programs, inputs and a float64 reference for attnc's own tests and benchmarks.

Internal: none of this is a stable interface.

    program = Program(head_size=64, causal=True)
    problem = Problem(program, [(1, 17), (1, 300)])  # (query tokens, keys)
    Backend("emulator", "sm_80").check(problem)
"""

from attnc.testing.backend import Backend
from attnc.testing.compiler import CompileError, compile_bundle
from attnc.testing.problem import Problem
from attnc.testing.program import LEGACY, Partitions, Program
from attnc.testing.tolerance import Mismatch, check_output, check_partitions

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
