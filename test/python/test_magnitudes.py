"""Any finite bias, scale, soft cap or sink gives what attention in float32 gives."""

import math
from dataclasses import replace

import pytest
import torch
from cases import programs

from harness import Program
from harness.tolerance import check_rows

LEAST, MOST = torch.finfo(torch.float32).min, torch.finfo(torch.float32).max

PREFILL = Program("prefill", q_heads=2, kv_heads=1, sinks=True)
DECODE = replace(PREFILL, op="decode")
MLA = {"q_heads": 64, "head_size": 576, "v_head_size": 512, "kv_slice": True, "page_size": 64}
# Every policy of rescaling, and every way of dividing the keys.
FAMILIES = [
    DECODE,
    PREFILL,
    replace(PREFILL, page_size=3, dtype="bf16"),
    replace(DECODE, kv_dtype="i8", scales="token"),
    replace(DECODE, dtype="f32"),
    replace(DECODE, **MLA),
]
BIASED = [replace(program, score="key_bias") for program in FAMILIES]
KEYS = 600


def draw(backend, program, **options):
    batch = [(20 if program.op == "prefill" else 1, KEYS), (1, KEYS - 90)]
    problem = backend.problem(program, batch, poison=False, **options)
    problem.arguments["sinks"].fill_(-math.inf)
    return problem


def check(backend, problem, change=lambda scores: scores):
    """Unlike the usual reference, this rounds the scores to float32."""
    program, arguments = problem.program, problem.arguments
    backend.run(problem)
    for sequence, (queries, keys) in enumerate(problem.sequences):
        rows, at = problem.rows(sequence), (problem.positions(0, keys), problem.positions(0, 1))
        k, v = (problem.read(name, sequence, *at)[:, 0] for name in ("keys", "values"))
        scores = change((arguments["q"][rows].double() @ k.T).float() * problem.scale)
        sinks = arguments["sinks"][:, None].expand(queries, -1, 1)
        scores = torch.cat([scores, sinks], -1).double()
        want = scores.softmax(-1)[..., :-1] @ v
        check_rows(arguments["out"][rows], want, arguments["out"].dtype, f"{program}")
        lse = arguments["lse"][rows].double()
        torch.testing.assert_close(lse, scores.logsumexp(-1), atol=1e-3, rtol=1e-5)


@programs(*BIASED)
def test_large_biases(backend, program):
    problem = draw(backend, program)
    bias = problem.arguments["key_biases"]
    spans = [slice(0, 450), slice(100, None), slice(None)]
    for value, span in [(-1e4, spans[0]), (1e30, spans[1]), (MOST, spans[1])] + [
        (value, span) for value in (-1e9, LEAST) for span in spans
    ]:
        bias.zero_()[span] = value
        check(backend, problem, lambda scores: scores + bias[: scores.shape[-1]])


@programs(*BIASED[:2])
def test_a_sink_counts_among_the_lowest_and_the_highest_scores(backend, program):
    problem = draw(backend, program)
    for value in (LEAST, MOST):
        problem.arguments["sinks"].fill_(value)
        problem.arguments["key_biases"].fill_(value)
        check(backend, problem, lambda scores, value=value: scores + value)


@programs(*FAMILIES)
def test_any_scale(backend, program):
    for scale in (1e10, -1e20, 1e33, 1e-36, 0.0):
        check(backend, draw(backend, program, scale=scale))


@programs(*FAMILIES[:2])
def test_equal_keys_share_a_huge_score(backend, program):
    problem = draw(backend, program, scale=1e9)
    keys = problem.arguments["keys"]
    keys[:] = keys[:1].clone()
    check(backend, problem)


@pytest.mark.parametrize("op", ["decode", "prefill"])
def test_any_soft_cap(backend, op):
    problem = draw(backend, replace(PREFILL, op=op, score="any_softcap"), peak=3)
    for cap in (1e-30, 0.5, 20.0, 1e3, 1e6, 1e30, MOST):
        problem.arguments["cap"].fill_(cap)
        check(backend, problem, lambda scores, cap=cap: torch.tanh(scores / cap) * cap)
