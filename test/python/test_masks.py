"""Windows, and score and mask regions."""

from dataclasses import replace

import pytest
from cases import DECODE, PREFILL, programs, sequences

from harness import Partitions, Program
from harness.regions import MASKS, SCORES


@programs(
    Program(window=True),
    Program(window=True, tokens=4, causal=True),
    Program("prefill", window=True),
    Program("prefill", window=True, causal=True, page_size=None),
    Program(window=True, partitions=Partitions(64, "max_sum")),
)
@pytest.mark.parametrize(
    "window",
    [(0, 0), (19, 0), (63, 7), (128, -1), (-1, 3), (-5, -5), (2**31 - 1, 2**31 - 1)],
    ids=str,
)
def test_window(backend, program, window):
    backend.check(backend.problem(program, sequences(program, brief=True), window=window))


@programs(DECODE, PREFILL)
@pytest.mark.parametrize("score", SCORES)
def test_score_region(backend, program, score):
    program = replace(program, score=score)
    backend.check(backend.problem(program, sequences(program, brief=True), peak=3))


@programs(Program(tokens=3), Program("prefill"))
@pytest.mark.parametrize("mask", MASKS)
def test_mask_region(backend, program, mask):
    program = replace(program, mask=mask)
    backend.check(backend.problem(program, sequences(program, brief=True)))


@programs(Program(tokens=2), Program("prefill"))
@pytest.mark.sanitizer
def test_everything_at_once(backend, program):
    program = replace(program, causal=True, window=True, score="relative_bias", mask="lookup")
    problem = backend.problem(program, sequences(program, brief=True), window=(140, 9), scale=-0.2)
    backend.check(problem)


@pytest.mark.parametrize(
    "batch",
    [[(70, 70), (1, 1), (133, 133)], [(9, 200), (140, 3), (1, 77)]],
    ids=["encoder", "cross"],
)
def test_attention_without_a_mask(backend, batch):
    backend.check(backend.problem(Program("prefill", page_size=None, q_heads=2), batch))
