"""A hint changes no result, whatever its value."""

from dataclasses import replace

import pytest
from calls import keywords
from cases import PREFILL, programs, same_bits

import attnc
from harness import Program, check_output

pytestmark = pytest.mark.sweep

HINTED = replace(PREFILL, longest=True)
MLA = {"q_heads": 64, "head_size": 576, "v_head_size": 512, "kv_slice": True, "page_size": 64}

# So many sequences are empty that the shapes cannot show a hint to be too low.
IDLE = [(0, 0)] * 60
BATCHES = {
    "split evenly": [(1, 900), (7, 300), (2, 17), (3, 0), *IDLE[:8]],
    "dealt": [(1, 9000), (11, 40), (5, 2100), (1, 3), *IDLE],
    "a prompt": [(1, 50), (70, 150), *IDLE],
}


@programs(
    HINTED,
    replace(HINTED, q_heads=5, kv_heads=1, sinks=True, window=True, dtype="bf16"),
    replace(HINTED, page_size=None),
    replace(HINTED, head_size=128, kv_dtype="f8E4M3FN", scales="token"),
)
@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.sanitizer
def test_sequences_longer_than_the_hint(backend, program, batch):
    window = (200, 0) if program.window else (-1, -1)
    problem = backend.problem(program, BATCHES[batch], window=window)
    for hint in (-1, 1, 6, 20, 2**31 - 1):
        backend.check(problem, longest=hint)


@programs(replace(HINTED, kv_heads=1, **MLA), replace(HINTED, q_heads=32, kv_heads=1))
def test_short_sequences_of_many_rows(backend, program):
    backend.check(backend.problem(program, [(1, 300), (4, 70), (0, 0), (0, 0)]), longest=1)


@programs(HINTED, replace(HINTED, page_size=None))
def test_a_sequence_of_many_more_tiles_than_the_others(backend, program):
    problem = backend.problem(program, [(3, 3)] * 20 + [(330, 330)] + [(3, 9)] * 20)
    backend.check(problem, longest=10)


def test_invariant_bits_do_not_depend_on_the_hint(backend):
    program = Program("prefill", invariant=True, causal=True, longest=True, dtype="bf16")
    problem = backend.problem(program, BATCHES["dealt"])
    rows = slice(problem.q_starts[0], problem.q_starts[-1])
    want = backend.run(problem)[rows].clone()
    for hint in (0, 1, 1000):
        assert same_bits(backend.run(problem, longest=hint)[rows], want)


@pytest.mark.parametrize("hint", [-5, 0, 2, 2**40])
def test_max_queries(backend, device, hint):
    problem = backend.problem(PREFILL, BATCHES["a prompt"])
    attnc.attention(**keywords(problem), max_queries=hint)
    check_output(problem)
