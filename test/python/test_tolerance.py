"""The reference agrees with PyTorch, and the tolerance catches wrong answers."""

import math

import pytest
import torch
from cases import PREFILL

from harness import Mismatch, Problem, check_output
from harness.reference import attend


@pytest.fixture
def solved():
    problem = Problem(PREFILL, [(30, 30), (2, 0), (4, 200)])
    for sequence in range(3):
        want, rows = attend(problem, sequence), problem.rows(sequence)
        problem.arguments["out"][rows], problem.arguments["lse"][rows] = want.out, want.lse
    return problem


def test_reference_agrees_with_pytorch(solved):
    pages = solved.arguments["table"][0, :2]
    q = solved.arguments["q"][solved.rows(0)]
    k, v = (solved.arguments[name][pages].flatten(0, 1)[:30] for name in ("keys", "values"))
    want = torch.nn.functional.scaled_dot_product_attention(
        *(x.double().transpose(0, 1) for x in (q, k, v)), is_causal=True, enable_gqa=True
    )
    torch.testing.assert_close(attend(solved, 0).out, want.transpose(0, 1), rtol=0, atol=1e-12)


def test_rounded_reference_passes(solved):
    assert 0 < check_output(solved) < 5e-4


@pytest.mark.parametrize(
    ("name", "row", "change", "message"),
    [
        ("out", 35, lambda x: x * 1.002, "sequence 2 .* relative error of a row"),
        ("out", 5, lambda x: math.nan, "sequence 0 .* is inf"),
        ("out", 32, lambda x: 1e-7, "sequence 1 .* is inf"),
        ("out", 0, lambda x: 0, "no sequence owns"),
        ("lse", 5, lambda x: x + 0.002, "LSE of sequence 0"),
        ("lse", 32, lambda x: math.inf, "LSE of sequence 1"),
    ],
)
def test_wrong_answer_fails(solved, name, row, change, message):
    tensor = solved.arguments[name]
    tensor[row, 1] = change(tensor[row, 1])
    with pytest.raises(Mismatch, match=message):
        check_output(solved)


def test_unused_memory_is_poisoned(solved):
    assert (~solved.arguments["values"][:, :, 0, 0].isnan()).sum() == 230
    table = solved.arguments["table"]
    assert ((table >= 0) & (table < len(solved.arguments["keys"]))).sum() == 2 + 13
