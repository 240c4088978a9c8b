"""What `attnc.attention` refuses from its arguments alone."""

import re

import pytest
import torch
from calls import small_call

import attnc


def half(*shape):
    return torch.zeros(shape, dtype=torch.float16)


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


REFUSALS = [
    ({"q": half(2, 64)}, "'q': expected [tokens, heads, size] or"),
    ({"q": half(3, 4, 64)}, "'q': expected 2 sequences, like the keys, or else 'q_starts', but"),
    ({"q": half(2, 3, 64)}, "'q': expected a multiple of the 2 heads of 'k', but got 3 heads"),
    ({"q": half(2, 4, 64).double()}, "torch.float8_e5m2, but got torch.float64"),
    ({"q": half(2, 4, 64).requires_grad_()}, "attnc computes no gradients"),
    ({"k": half(5, 16, 2, 32)}, "'k': expected shape [5, 16, 2, 64], but got [5, 16, 2, 32]"),
    ({"k": half(5, 16, 2, 64).to("meta")}, "'k': expected a tensor on cpu, like 'q', but got one"),
    ({"v": half(4, 16, 2, 64)}, "'v': expected shape [5, 16, 2, ?], but got [4, 16, 2, 64]"),
    ({"v": half(5, 16, 2, 580)}, "'v': expected a head size that is a multiple of 8"),
    ({"v": half(5, 16, 2, 64).char()}, "'v': expected elements of type torch.float16, like 'k'"),
    ({"v": None}, "'v': expected a tensor, but got None"),
    ({"v_head_size": 32}, "'v': expected None with 'v_head_size', but got a value"),
    (
        {"q": torch.zeros(2, 4, 64), "k": torch.zeros(5, 16, 2, 64), "v": None, "v_head_size": 32},
        "'v_head_size': expected None, as MLA takes no float32 queries, but got 32",
    ),
    ({"lengths": ints(1, 2, 3)}, "'lengths': expected shape [2], but got [3]"),
    ({"lengths": [17, 40]}, "'lengths': expected a tensor, but got list"),
    ({"k_starts": ints(0, 1, 2)}, "'k_starts': expected None with 'page_table'"),
    ({"k_scale": 0.5}, "'k_scale': expected None as 'k' is not of an 8-bit type"),
    ({"out": half(1, 4, 64).expand(2, 4, 64)}, "'out': expected distinct elements"),
    ({"lse": half(2, 4)}, "'lse': expected elements of type torch.float32, but got torch.float16"),
    ({"scale": float("nan")}, "'scale': expected a finite number, but got nan"),
    ({"softcap": -1.0}, "'softcap': expected a positive number"),
    ({"chunk": 0}, "'chunk': expected a number from 1"),
    ({"window": 5}, "'window': expected two integers, but got 5"),
    ({"window": (1.5, 0)}, "'window': expected an int, but got float"),
    ({"causal": "yes"}, "'causal': expected a bool or a tensor, but got str"),
    ({"alibi_slopes": torch.ones(3)}, "'alibi_slopes': expected a shape that broadcasts to [2, 4]"),
    ({"mask_mod": lambda b, h, i, j: i - j}, "'mask_mod': expected it to return a bool"),
    ({"mask_mod": lambda b, h, i, j: i > 0 and j > 0}, "a traced value has no truth value"),
]


@pytest.mark.parametrize(("changes", "message"), REFUSALS, ids=[m[:30] for _, m in REFUSALS])
def test_error_names_the_argument(changes, message):
    call = small_call() | {"k": half(5, 16, 2, 64), "v": half(5, 16, 2, 64)}
    attnc.attention(**call)
    with pytest.raises((attnc.ArgumentError, TypeError), match=re.escape(message)):
        attnc.attention(**call | changes)


LEARNED = torch.ones(4, requires_grad=True)


@pytest.mark.parametrize(
    "learned",
    [
        {"sinks": LEARNED},
        {"alibi_slopes": LEARNED},
        {"bias": torch.zeros(1, 40, requires_grad=True)},
        {"score_mod": lambda score, b, h, i, j: score * LEARNED[h]},
    ],
    ids=lambda learned: next(iter(learned)),
)
def test_learned_argument_is_refused_only_under_autograd(learned):
    call = small_call() | learned
    with torch.no_grad():
        assert attnc.attention(**call).isfinite().all()
    with pytest.raises(attnc.ArgumentError, match="no gradients"):
        attnc.attention(**call)
