"""Results that follow by arithmetic, with no reference to trust.

With q = 0 and V[j] = j, the output is the mean position of the visible keys.
"""

import math
from dataclasses import replace

import pytest
import torch
from cases import DECODE, PARTITIONED, PREFILL, SPLIT, each_kernel, each_paged_kernel, programs

from harness import Program


def mean_positions(backend, problem):
    """For each query of each sequence."""
    problem.arguments["q"].zero_()
    values = problem.arguments["values"]
    for sequence, (_, length) in enumerate(problem.sequences):
        positions = problem.positions(problem.first_key(sequence), length)
        values[problem.slots(sequence, positions)] = positions[:, None, None].to(values.dtype)
    out = backend.run(problem)[problem.q_starts[0] : problem.q_starts[-1]]
    assert (out == out[:, :1, :1]).all()
    return out[:, 0, 0].tolist()


@each_kernel
def test_lengths(backend, program):
    problem = backend.problem(program, [(1, 3), (1, 0), (1, 1), (1, 17), (1, 2048)])
    assert mean_positions(backend, problem) == [1, 0, 0, 8, 1023.5]
    lse = problem.arguments["lse"][problem.q_starts[0] : problem.q_starts[-1], 0].tolist()
    assert lse == pytest.approx([math.log(3), -math.inf, 0, math.log(17), math.log(2048)], abs=1e-3)


@programs(Program(window=True), Program("prefill", window=True))
@pytest.mark.parametrize(("length", "left", "mean"), [(8, 3, 5.5), (40, 19, 29.5), (40, 0, 39)])
def test_window_is_inclusive(backend, program, length, left, mean):
    problem = backend.problem(program, [(1, length)], window=(left, 0))
    assert mean_positions(backend, problem) == [mean]


def test_right_bound_is_inclusive(backend):
    problem = backend.problem(Program("prefill", window=True), [(4, 4)], window=(0, 2))
    assert mean_positions(backend, problem) == [1, 2, 2.5, 3]


@programs(PREFILL, Program(tokens=5, causal=True, q_heads=14))
def test_queries_are_the_last_positions(backend, program):
    problem = backend.problem(program, [(5, 2), (5, 9)])
    assert mean_positions(backend, problem) == [0, 0, 0, 0, 0.5, 2, 2.5, 3, 3.5, 4]


@each_paged_kernel
def test_table_with_no_spare_column(backend, program):
    assert mean_positions(backend, backend.problem(program, [(1, 17)], poison=False)) == [8]


@programs(replace(SPLIT, tokens=6, causal=True))
def test_equal_requests_get_equal_answers(backend, program):
    problem = backend.problem(program, [(6, 1024)] * 4)
    assert mean_positions(backend, problem) == [509, 509.5, 510, 510.5, 511, 511.5] * 4


@programs(
    DECODE,
    PREFILL,
    PARTITIONED,
    replace(SPLIT, schedule="tile = [16, 32], row_warps = 1, splits = 1"),
)
@pytest.mark.devices("cpu", "cuda")
def test_long_context_does_not_drift(backend, program):
    problem = backend.problem(program, [(1, 131072)], poison=False)
    problem.arguments["q"].zero_()
    problem.arguments["values"].fill_(1)
    out = backend.run(problem)
    assert torch.equal(out, torch.ones_like(out))
